/* The scan, shaped for a GPU.
 *
 * Work-groups stride over the tiles of all segments. Each work-item sieves one word of the tile with
 * loads of 16 bytes, so that neighbours read neighbouring memory. The rows that pass are packed into
 * a list in local memory, which the work-items share out evenly for the row instructions.
 */

#define BYTES_IN_RANGE(v) \
    ((uint)(((v) & 0xff) - low <= span) | (uint)(((v) >> 8 & 0xff) - low <= span) << 1 \
     | (uint)(((v) >> 16 & 0xff) - low <= span) << 2 | (uint)(((v) >> 24) - low <= span) << 3)
#define SHORTS_IN_RANGE(v) ((uint)(((v) & 0xffff) - low <= span) | (uint)(((v) >> 16) - low <= span) << 1)
#define INT_IN_RANGE(v) (uint)((v) - low <= span)
#define FOUR(test, v, bits) (test(v.x) | test(v.y) << bits | test(v.z) << 2 * bits | test(v.w) << 3 * bits)

/* The rows of one word whose code is in the instruction's range. */
INLINE uint in_range(Bytes codes, const Instruction *in, uint word)
{
    __global const uint4 *vectors = (__global const uint4 *)codes;
    uint low = in->base, span = in->step, bits = 0;
    if (in->source == SOURCE_CODES1) {
        uint4 v = vectors[word];
        bits = FOUR(BYTES_IN_RANGE, v, 4);
    } else if (in->source == SOURCE_CODES2) {
        uint4 v = vectors[2 * word], w = vectors[2 * word + 1];
        bits = FOUR(SHORTS_IN_RANGE, v, 2) | FOUR(SHORTS_IN_RANGE, w, 2) << 8;
    } else if (in->source == SOURCE_CODES4) {
#pragma unroll
        for (uint i = 0; i < 4; i++) {
            uint4 v = vectors[4 * word + i];
            bits |= FOUR(INT_IN_RANGE, v, 1) << 4 * i;
        }
    } else {
#pragma unroll 4
        for (uint i = 0; i < 8; i++) {
            ulong2 v = ((__global const ulong2 *)codes)[8 * word + i];
            bits |= ((uint)(v.x - in->base <= in->step) | (uint)(v.y - in->base <= in->step) << 1) << 2 * i;
        }
    }
    return bits;
}

INLINE uint sieve(const Machine *m, const Program *program, uint row)
{
    uint passing = existing(row, program->rows), clause = 0;
    for (uint next = program->first; next < program->sieve_end && passing != 0; next++) {
        const Instruction in = m->instructions[next];
        if (in.op == OP_EXCLUDE) {
            passing &= ~(uint)((__global const ushort *)data_of(m, &in))[row / WORD_ROWS];
            continue;
        }
        clause |= in_range(data_of(m, &in), &in, row / WORD_ROWS);
        if (in.op == OP_RANGE_AND) {
            passing &= clause;
            clause = 0;
        }
    }
    return passing;
}

__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void scan(PARAMETERS)
{
    Bytes __local slabs[SLABS];
    __local uint reports[TILE_WORDS];
    __local ushort list[TILE_ROWS];
    /* Two counters take turns, so that one can be reset while the other is read. */
    __local uint listed[2];

    const uint item = get_local_id(0);
    const Machine m = machine(work, out, groups, slabs, reports);
    if (item == 0) {
        GATHER_SLABS(slabs);
        listed[0] = listed[1] = 0;
    }
    reports[item] = 0;
    clear_groups(&m);
    barrier(CLK_LOCAL_MEM_FENCE);

    uint number = 0, turn = 0, counted = 0;
    for (uint tile = get_group_id(0); tile < m.launch->tiles; tile += get_num_groups(0)) {
        number = program_of(&m, tile, number);
        const Program program = m.programs[number];
        const uint tile_row = (tile - program.first_tile) * TILE_ROWS, row = tile_row + item * WORD_ROWS;
        uint passing = sieve(&m, &program, row), report = 0;

        if (only_selects(&m, &program)) {
            report = passing;
        } else if (only_counts(&m, &program)) {
            counted += popcount(passing);
        } else {
            for (uint at = passing ? atomic_add(listed + turn, popcount(passing)) : 0; passing; passing &= passing - 1)
                list[at++] = item * WORD_ROWS + lowest_bit(passing);
            barrier(CLK_LOCAL_MEM_FENCE);
            const uint count = listed[turn];
            turn ^= 1;
            if (item == 0)
                listed[turn] = 0;
            for (uint at = item; at < count; at += GROUP_SIZE * LANES)
                run_rows(&m, &program, tile_row, list + at, (count - at + GROUP_SIZE - 1) / GROUP_SIZE);
            barrier(CLK_LOCAL_MEM_FENCE);
            report = reports[item];
            reports[item] = 0;
        }
        if (report != 0)
            write_hit(&m, atomic_inc(&outcome(&m)->hits), number, row, report);
    }
    if (counted != 0)
        count_local(groups + item % m.launch->replicas, counted);
    barrier(CLK_LOCAL_MEM_FENCE);
    flush_groups(&m);
}
