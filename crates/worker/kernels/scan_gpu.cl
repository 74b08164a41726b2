/* The scan, shaped for a GPU.
 *
 * Work-groups stride over the tiles of all segments. A tile has PARTS parts, and each work-item prefilters
 * one word of each, so that neighbours read neighbouring memory and several loads are under way at
 * once: the scan is bound by their latency. The rows that pass are packed into a list in local memory,
 * as many parts at a time as fit, which the work-items share out evenly for the row instructions. Where
 * most rows pass, packing costs more than it saves, and the list has only a bit for each row.
 *
 * Few tiles would leave most compute units idle. Several work-groups then take each, and only some of each one's
 * work-items prefilter.
 */

#define PARTS (TILE_WORDS / GROUP_SIZE)
#define PART_ROWS (GROUP_SIZE * WORD_ROWS)
#define EACH_PART _Pragma("unroll") for (uint p = 0; p < PARTS; p++)
/* A work-item keeps the bits of all its words in one number. */
#define OF_PART(bits) ((uint)((bits) >> WORD_ROWS * p) & 0xffff)
#define IN_PART(bits) ((ulong)(bits) << WORD_ROWS * p)
/* A word with no row left reads the first instead, which costs nothing and needs no branch. */
#define WORD_TO_READ (OF_PART(passing) ? word + p * GROUP_SIZE : 0)

INLINE ulong prefilter_whole_codes(const Machine *m, const Program *program, uint word, uint rows)
{
    ulong passing = 0, clause = 0;
    EACH_PART passing |= IN_PART(existing((word + p * GROUP_SIZE) * WORD_ROWS, rows));
    for (uint next = program->first; next < program->prefilter_end && passing != 0; next++) {
        const Instruction in = m->instructions[next];
        const Bytes data = data_of(m, &in);
        ulong found = 0;
        if (in.op == OP_EXCLUDE) {
            EACH_PART found |= IN_PART(((__global const ushort *)data)[WORD_TO_READ]);
            passing &= ~found;
            continue;
        }
        if (in.op == OP_EXCLUDE_LISTED) {
#pragma unroll 1
            for (uint p = 0; p < PARTS; p++)
                found |= IN_PART(listed_rows(data, &in, WORD_TO_READ));
            passing &= ~found;
            continue;
        }
        if (in.op == OP_MEMBER) {
#pragma unroll 1
            for (uint p = 0; p < PARTS; p++)
                found |= IN_PART(with_keys(m, data, &in, word + p * GROUP_SIZE, OF_PART(passing)));
            passing = found;
            continue;
        }
        if (in.source == SOURCE_CODES1) {
            EACH_PART found |= IN_PART(bytes_in_range(data, &in, WORD_TO_READ));
        } else if (in.source == SOURCE_CODES2) {
            EACH_PART found |= IN_PART(shorts_in_range(data, &in, WORD_TO_READ));
        } else {
#pragma unroll 1
            for (uint p = 0; p < PARTS; p++)
                found |= OF_PART(passing) ? IN_PART(wide_in_range(data, &in, word + p * GROUP_SIZE)) : 0;
        }
        clause |= found;
        if (in.op == OP_RANGE_AND) {
            passing &= clause;
            clause = 0;
        }
    }
    return passing;
}

/* Runs the row instructions on the rows that the work-items have in `passing`. `listed` counts those of
 * each part, and is zero before and after. The word that follows it is where the listed rows go in the output, if the
 * program appends them all. */
INLINE void run_passing(const Machine *m, const Program *program, uint tile_row, ulong passing,
                        __local uint *listed, __local ushort *list)
{
    const uint item = get_local_id(0);
    const bool appends_all = program->prefilter_end < program->end && m->instructions[program->prefilter_end].op == OP_APPEND;
    ulong places = 0, counts = 0;
    EACH_PART places |= OF_PART(passing) ? IN_PART(atomic_add(listed + p, popcount(OF_PART(passing)))) : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_PART counts |= IN_PART(listed[p]);
    const uint rows = min(program->rows - tile_row, (uint)TILE_ROWS);
    uint p = 0, total = 0;
    EACH_PART total += OF_PART(counts);
    const bool is_dense = !appends_all && total >= rows - rows / 4;
    do {
        uint count = 0;
        if (is_dense) {
            EACH_PART list[item + p * GROUP_SIZE] = OF_PART(passing);
            count = rows, p = PARTS;
        }
        for (; p < PARTS && count + OF_PART(counts) <= PART_ROWS; count += OF_PART(counts), p++)
            for (uint at = count + OF_PART(places), bits = OF_PART(passing); bits; bits &= bits - 1)
                list[at++] = p * PART_ROWS + item * WORD_ROWS + lowest_bit(bits);
        if (item == 0 && appends_all && count > 0)
            listed[PARTS] = atomic_add(&outcome(m)->appended, count);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item == 0) {
            EACH_PART listed[p] = 0;
        }
        /* Few rows go to few work-items, so that their lanes are full. */
        for (uint at = 0; at < count; at += GROUP_SIZE * LANES) {
            const uint left = count - at, items = min((left + LANES - 1) / LANES, (uint)GROUP_SIZE);
            if (item < items)
                run_rows(m, program, tile_row, list + (is_dense ? 0 : at + item), is_dense ? at + item : NOT_FOUND, items, left - item,
                         appends_all ? listed[PARTS] + at + item : NOT_FOUND);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    } while (p < PARTS);
}

/* NVIDIA's compiler ignores a limit on registers for a kernel that names its size. */
#if defined(NVIDIA)
#define SIZED
#elif defined(__AMDGCN__)
/* With more registers, a compute unit of AMD's before RDNA has room for only one work-group. */
#define SIZED __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1), amdgpu_num_vgpr(128)))
#else
#define SIZED __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
#endif

__kernel SIZED void scan(PARAMETERS)
{
    Bytes __local slabs[SLABS];
    __local uint reports[TILE_WORDS], listed[PARTS + 1];
    __local ushort list[PART_ROWS];

    const uint item = get_local_id(0);
    const Machine m = MACHINE(slabs, reports);
    if (item == 0) {
        GATHER_SLABS(slabs);
        EACH_PART listed[p] = 0;
    }
    clear_groups(&m);
    barrier(CLK_LOCAL_MEM_FENCE);

    uint number = 0, counted = 0;
    const uint group = WORK_GROUP / members, sharers = m.launch->sharers, stride = m.launch->work_groups / sharers;
    const bool takes_part = item * sharers / GROUP_SIZE == group % sharers;
    const uint first = group < m.launch->work_groups ? (ulong)(group / sharers) * m.launch->scatter % stride : m.launch->tiles;
    for (uint tile = first; tile < m.launch->tiles; tile += stride) {
        number = program_of(&m, tile, number);
        const Program program = m.programs[number];
        const uint tile_row = (tile - program.first_tile) * TILE_ROWS, row = tile_row + item * WORD_ROWS;
        ulong passing = 0;
        if (program.approximate) {
#pragma unroll 1
            for (uint p = 0; p < PARTS; p++) {
                const uint prefiltered = takes_part ? prefilter_word(&m, &program, row + p * PART_ROWS) : 0;
                passing |= IN_PART(prefiltered >> WORD_ROWS);
                reports[item + p * GROUP_SIZE] = to_refine(prefiltered);
            }
        } else {
            passing = prefilter_whole_codes(&m, &program, row / WORD_ROWS, takes_part ? program.rows : 0);
            EACH_PART reports[item + p * GROUP_SIZE] = 0;
        }

        if (only_selects(&m, &program)) {
            EACH_PART reports[item + p * GROUP_SIZE] |= OF_PART(passing);
        } else if (only_counts(&m, &program)) {
            counted += popcount(passing);
        } else {
            run_passing(&m, &program, tile_row, passing, listed, list);
        }
        EACH_PART {
            const uint report = reports[item + p * GROUP_SIZE];
            if (report != 0)
                write_word(&m, atomic_inc(&outcome(&m)->selection), number, row + p * PART_ROWS, report);
        }
    }
    if (counted != 0)
        count_local(groups + item % m.launch->replicas, counted);
    barrier(CLK_LOCAL_MEM_FENCE);
    flush_groups(&m);
    flush_sketches(&m);
}
