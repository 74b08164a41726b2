/* The scan, shaped for a CPU.
 *
 * A work-group is one work-item, which takes a contiguous run of tiles. It prefilters a tile one range
 * at a time, in vectors of the column's own width, keeping a byte for each row. The rows that pass
 * are listed, and go through the row instructions some hundreds at a time.
 */

#define TEST_RANGE(type, type16, narrow)                                            \
    {                                                                               \
        __global const type16 *codes = (__global const type16 *)data_of(m, &in) + first_word; \
        const type low = in.base, span = in.step;                                   \
        if (alone)                                                                  \
            for (size_t w = 0; w < words; w++)                                      \
                passing[w] &= narrow(codes[w] - low <= span);                       \
        else                                                                        \
            for (size_t w = 0; w < words; w++)                                      \
                clause[w] = (opening ? (char16)0 : clause[w]) | narrow(codes[w] - low <= span); \
    }                                                                               \
    break

/* A bit for each of eight bytes that are all zeros or all ones. */
INLINE uint packed(ulong bytes) { return (bytes & 0x8040201008040201ul) * 0x0101010101010101ul >> 56; }

/* Sets the bits of the rows that pass, for each word of a tile. False if it is known that none does. */
INLINE bool prefilter(const Machine *m, const Program *program, uint tile_row, uint words, ushort *bits)
{
    char16 passing[TILE_WORDS], clause[TILE_WORDS];
    const uint first_word = tile_row / WORD_ROWS;
    bool opening = true;

    for (size_t w = 0; w < words; w++)
        passing[w] = (char16)-1;
    for (uint next = program->first; next < program->prefilter_end; next++) {
        const Instruction in = m->instructions[next];
        if (in.op == OP_EXCLUDE || in.op == OP_EXCLUDE_LISTED || in.op == OP_MEMBER)
            continue;
        const bool alone = opening && in.op == OP_RANGE_AND;
        switch (in.source) {
        case SOURCE_CODES1: TEST_RANGE(uchar, uchar16, );
        case SOURCE_CODES2: TEST_RANGE(ushort, ushort16, convert_char16);
        case SOURCE_CODES4: TEST_RANGE(uint, uint16, convert_char16);
        default: TEST_RANGE(ulong, ulong16, convert_char16);
        }
        opening = in.op == OP_RANGE_AND;
        if (opening) {
            char16 left = 0;
            for (size_t w = 0; w < words; w++)
                left |= alone ? passing[w] : (passing[w] &= clause[w]);
            if ((as_ulong2(left).x | as_ulong2(left).y) == 0)
                return false;
        }
    }
    for (size_t w = 0; w < words; w++)
        bits[w] = packed(as_ulong2(passing[w]).x) | packed(as_ulong2(passing[w]).y) << 8;
    bits[words - 1] &= existing(tile_row + (words - 1) * WORD_ROWS, program->rows);
    for (uint next = program->first; next < program->prefilter_end; next++) {
        const Instruction in = m->instructions[next];
        if (in.op == OP_EXCLUDE) {
            __global const ushort *excluded = (__global const ushort *)data_of(m, &in) + first_word;
            for (size_t w = 0; w < words; w++)
                bits[w] &= ~excluded[w];
        } else if (in.op == OP_EXCLUDE_LISTED) {
            __global const uint *list = (__global const uint *)data_of(m, &in);
            const uint end = bucket_end(list, &in, (first_word + words - 1) / LIST_BUCKET_WORDS);
            for (uint at = list[first_word / LIST_BUCKET_WORDS]; at < end; at++)
                if ((list[at] >> 16) - first_word < words)
                    bits[(list[at] >> 16) - first_word] &= ~list[at];
        } else if (in.op == OP_MEMBER) {
            const Bytes codes = data_of(m, &in);
            for (size_t w = 0; w < words; w++)
                if (bits[w] != 0)
                    bits[w] = with_keys(m, codes, &in, first_word + w, bits[w]);
        }
    }
    return true;
}

INLINE uint list_rows(const ushort *bits, uint words, __local ushort *list)
{
    uint count = 0;
    /* Four words at a time, because a branch for each word is mispredicted too often. */
    for (uint w = 0; w < words; w += 4) {
        ulong left = 0;
        for (uint i = 0; i < 4; i++)
            left |= w + i < words ? (ulong)bits[w + i] << WORD_ROWS * i : 0;
        if (left == ULONG_MAX) {
            for (uint i = 0; i < 4 * WORD_ROWS; i++)
                list[(size_t)count + i] = w * WORD_ROWS + i;
            count += 4 * WORD_ROWS;
            continue;
        }
        for (; left != 0; left &= left - 1)
            list[count++] = w * WORD_ROWS + popcount(~left & (left - 1));
    }
    return count;
}

INLINE void write_selection(const Machine *m, uint program, uint tile_row, uint words)
{
    uint count = 0;
    for (size_t w = 0; w < words; w++)
        count += m->reports[w] != 0;
    if (count == 0)
        return;
    uint place = atomic_add(&outcome(m)->selection, count);
    for (uint w = 0; w < words; w++)
        if (m->reports[w] != 0)
            write_word(m, place++, program, tile_row + w * WORD_ROWS, m->reports[w]);
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1))) void scan(PARAMETERS)
{
    Bytes __local slabs[SLABS];
    __local uint reports[TILE_WORDS];
    __local ushort list[TILE_ROWS];
    ushort bits[TILE_WORDS];

    GATHER_SLABS(slabs);
    const Machine m = MACHINE(slabs, reports);
    const ulong tiles = m.launch->tiles, shares = m.launch->work_groups, share = WORK_GROUP / members;
    if (share >= shares)
        return;
    clear_groups(&m);

    uint number = 0;
    for (uint tile = tiles * share / shares; tile < tiles * (share + 1) / shares; tile++) {
        number = program_of(&m, tile, number);
        const Program program = m.programs[number];
        const uint tile_row = (tile - program.first_tile) * TILE_ROWS;
        const uint words = min((program.rows - tile_row + WORD_ROWS - 1) / WORD_ROWS, (uint)TILE_WORDS);
        if (program.approximate) {
            for (uint w = 0; w < words; w++) {
                const uint prefiltered = prefilter_word(&m, &program, tile_row + w * WORD_ROWS);
                bits[w] = prefiltered >> WORD_ROWS;
                reports[w] = to_refine(prefiltered);
            }
        } else if (prefilter(&m, &program, tile_row, words, bits)) {
            for (size_t w = 0; w < words; w++)
                reports[w] = 0;
        } else {
            continue;
        }

        uint count = 0;
        if (only_counts(&m, &program)) {
            uint counted = 0;
            for (size_t w = 0; w < words; w++)
                counted += popcount((uint)bits[w]);
            count_local(groups, counted);
        } else if (only_selects(&m, &program)) {
            for (size_t w = 0; w < words; w++)
                reports[w] |= bits[w];
        } else {
            count = list_rows(bits, words, list);
        }
        for (uint at = 0; at < count; at += LANES)
            run_rows(&m, &program, tile_row, list + at, NOT_FOUND, 1, min(count - at, (uint)LANES), NOT_FOUND);
        write_selection(&m, number, tile_row, words);
    }
    flush_groups(&m);
    flush_sketches(&m);
}
