/* The scan, shaped for a GPU.
 *
 * Work-groups stride over the tiles of all segments. Each work-item sieves one word of the tile, so
 * that neighbours read neighbouring memory. The rows that pass are packed into
 * a list in local memory, which the work-items share out evenly for the row instructions.
 */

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
        const uint sieved = sieve_word(&m, &program, row);
        uint passing = sieved >> WORD_ROWS, report = to_refine(sieved);

        if (only_selects(&m, &program)) {
            report |= passing;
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
            report |= reports[item];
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
