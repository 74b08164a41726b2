/* Joins, and the other kernels that read and write a query's workspace. See protocol/workspace.rs in the core.
 *
 * A hash table has one slot for each distinct key, with the number of some row that has it: the key's head.
 * Keys are compared in the build side's own columns, so a slot takes one 32-bit atomic however wide they are.
 * Rows are counted from 1 wherever 0 stands for none. Whatever is read from the workspace may be anything,
 * so it is checked before it becomes an address.
 */

typedef struct {
    ulong address, base, step;
    uint width, first_code;
} Numbers;

typedef struct {
    Numbers keys[MAX_JOIN_KEYS];
    uint rows, padding;
} JoinInput;

typedef struct {
    ulong totals, slots_at, duplicates_at, heads_at, first_key;
    uint slots, key_count, is_dense, counts_duplicates;
} JoinTable;

/* A work-group takes `share` rows for each work-item, and neighbours take neighbouring rows. */
#define EACH_ROW(count)                                                \
    for (uint row = WORK_GROUP * GROUP_SIZE * share + get_local_id(0), \
              end = min((uint)(count), (WORK_GROUP + 1) * GROUP_SIZE * share); row < end; row += GROUP_SIZE)
#define EACH_KEY _Pragma("unroll") for (uint k = 0; k < MAX_JOIN_KEYS; k++) if (k < t->key_count)
#define WORDS_AT(address) ((__global uint *)(space + (address)))
#define TOTAL(address, number) ((__global ulong *)(space + (address)) + (number))

/* False for NULL. */
INLINE bool number_at(Bytes space, const Numbers *numbers, uint row, ulong *number)
{
    const ulong code = code_at(space + numbers->address, numbers->width, row);
    *number = numbers->base + numbers->step * code;
    return code >= numbers->first_code;
}

/* Adds up the work-items' numbers in local memory first. All must call it. */
INLINE void add_total(__global ulong *total, __local ulong *partial, ulong number)
{
#if GROUP_SIZE > 1
    if (get_local_id(0) == 0)
        *partial = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    narrow_local(partial, number);
    barrier(CLK_LOCAL_MEM_FENCE);
    number = get_local_id(0) == 0 ? *partial : 0;
#endif
    if (number != 0)
        narrow_global(total, number);
}

/* Gives each work-item the first of `count` positions that are its own. All must call it. */
INLINE uint reserve(__global ulong *total, __local uint *partial, uint count)
{
#if GROUP_SIZE > 1
    if (get_local_id(0) == 0)
        *partial = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint within = atomic_add(partial, count);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0 && *partial != 0)
        *partial = atomic_add((__global uint *)total, *partial);
    barrier(CLK_LOCAL_MEM_FENCE);
    return *partial + within;
#else
    return atomic_add((__global uint *)total, count);
#endif
}

__kernel void clear_space(__global uchar *space, uint share, ulong address, uint vectors)
{
    EACH_ROW(vectors) ((__global uint4 *)(space + address))[row] = 0;
}

/* Sets a bit for each key. The totals are how many bits are set, the complement of the least code, and the greatest. */
__kernel void filter_keys(__global uchar *space, uint share, Numbers keys, uint rows, ulong totals, ulong address,
                          ulong bits, ulong factor, ulong addend, uint shift, uint code_shift)
{
    __local ulong partial;
    uint set = 0, not_least = 0, greatest = 0;
    EACH_ROW(rows) {
        reconverge(warp_below(end, row));
        const ulong code = code_at(space + keys.address, keys.width, row);
        const ulong bit = ((keys.base + keys.step * code) * factor + addend) >> shift;
        if (code < keys.first_code || bit >= bits)
            continue;
        not_least = max(not_least, ~(uint)(code >> code_shift));
        greatest = max(greatest, (uint)(code >> code_shift));
        __global uint *word = WORDS_AT(address) + bit / 32;
        if (!(PEEK32(word) >> bit % 32 & 1))
            set += ~atomic_or(word, 1u << bit % 32) >> bit % 32 & 1;
    }
    narrow_max_global(TOTAL(totals, 1), not_least);
    narrow_max_global(TOTAL(totals, 2), greatest);
    add_total(TOTAL(totals, 0), &partial, set);
}

/* The head of a row's key, or 0. With `inserts` the row is the build side's, and becomes the head of a new key. */
INLINE uint head_of(__global uchar *space, const JoinTable *t, const JoinInput *build, const JoinInput *input,
                      uint row, bool inserts)
{
    ulong key[MAX_JOIN_KEYS] = {0}, hash = 0;
    bool is_present = true;
    EACH_KEY is_present &= number_at(space, input->keys + k, row, key + k);
    if (!is_present || (t->is_dense && key[0] - t->first_key >= t->slots))
        return 0;
    uint slot = key[0] - t->first_key;
    if (!t->is_dense) {
        EACH_KEY hash = (hash ^ hash >> 29 ^ key[k]) * HASH_FACTOR;
        slot = mul_hi(scramble(hash >> 32 ^ hash), t->slots);
    }
    for (uint tries = 0; tries < t->slots; tries++, slot = slot + 1 < t->slots ? slot + 1 : 0) {
        __global uint *held = WORDS_AT(t->slots_at) + slot;
        uint head = inserts ? PEEK32(held) : *held;
        if (head == 0 && inserts && (head = atomic_cmpxchg(held, 0, row + 1)) == 0)
            return row + 1;
        if (head - 1 >= build->rows)
            return 0;
        bool is_equal = true;
        if (!t->is_dense) {
            ulong other;
            EACH_KEY is_equal = is_equal && number_at(space, build->keys + k, head - 1, &other) && other == key[k];
        }
        if (is_equal)
            return head;
    }
    return 0;
}

/* Total 0 counts the duplicates: the rows whose key has another head. */
__kernel void build_table(__global uchar *space, uint share, JoinTable table, JoinInput build)
{
    __local ulong partial;
    uint duplicates = 0;
    EACH_ROW(build.rows) {
        reconverge(warp_below(end, row));
        const uint head = head_of(space, &table, &build, &build, row, true);
        if (table.counts_duplicates) {
            const bool is_duplicate = head != 0 && head != row + 1;
            WORDS_AT(table.heads_at)[row] = is_duplicate ? head : 0;
            if (is_duplicate)
                atomic_inc(WORDS_AT(table.duplicates_at) + head - 1);
            duplicates += is_duplicate;
        }
    }
    add_total(TOTAL(table.totals, 0), &partial, duplicates);
}

/* Writes each row's head. Total 1 counts the rows that have one, and total 2 their further matches. */
__kernel void probe_table(__global uchar *space, uint share, JoinTable table, JoinInput build, JoinInput probe,
                          ulong found)
{
    __local ulong partial[2];
    const bool has_duplicates = table.counts_duplicates && *TOTAL(table.totals, 0) != 0;
    ulong matched = 0, further = 0;
    EACH_ROW(probe.rows) {
        const uint head = head_of(space, &table, &build, &probe, row, false);
        WORDS_AT(found)[row] = head;
        matched += head != 0;
        if (has_duplicates && head != 0)
            further += WORDS_AT(table.duplicates_at)[head - 1];
    }
    add_total(TOTAL(table.totals, 1), partial, matched);
    add_total(TOTAL(table.totals, 2), partial + 1, further);
}

/* This and the next list the duplicates of each head together. Here `starts` gets the end of each list. */
__kernel void place_duplicates(__global uchar *space, uint share, ulong totals, ulong duplicates, ulong starts, uint rows)
{
    __local uint partial;
    uint count = 0;
    EACH_ROW(rows) count += WORDS_AT(duplicates)[row];
    uint at = reserve(TOTAL(totals, 0), &partial, count);
    EACH_ROW(rows) WORDS_AT(starts)[row] = at += WORDS_AT(duplicates)[row];
}

__kernel void list_duplicates(__global uchar *space, uint share, ulong heads, ulong starts, ulong lists, uint rows)
{
    EACH_ROW(rows) {
        const uint head = WORDS_AT(heads)[row];
        if (head - 1 < rows)
            WORDS_AT(lists)[min(atomic_dec(WORDS_AT(starts) + head - 1) - 1, rows - 1)] = row;
    }
}

INLINE uint matches_of(__global uchar *space, ulong duplicates, uint has_duplicates, uint build_rows, uint head)
{
    return head - 1 >= build_rows ? 0 : has_duplicates ? 1 + WORDS_AT(duplicates)[head - 1] : 1;
}

/* Writes the two row numbers of each match, counted from 0. Total 1 counts the matches; those beyond `capacity` are
 * not written, so the kernel's time is bounded too. */
__kernel void write_pairs(__global uchar *space, uint share, ulong totals, ulong found, uint first, uint rows,
                          ulong duplicates, ulong starts, ulong lists, uint has_duplicates, uint build_rows,
                          ulong probe_out, ulong build_out, uint capacity)
{
    __local ulong partial;
    __local uint position;
    ulong count = 0;
    EACH_ROW(rows) count += matches_of(space, duplicates, has_duplicates, build_rows, WORDS_AT(found)[first + row]);
    add_total(TOTAL(totals, 1), &partial, count);
    ulong at = reserve(TOTAL(totals, 0), &position, count);
    if (at + count > capacity)
        return;
    EACH_ROW(rows) {
        const uint head = WORDS_AT(found)[first + row];
        const uint matches = matches_of(space, duplicates, has_duplicates, build_rows, head);
        const uint start = matches > 1 ? WORDS_AT(starts)[head - 1] : 0;
        for (uint i = 0; i < matches && at < capacity; i++, at++) {
            WORDS_AT(probe_out)[at] = first + row;
            WORDS_AT(build_out)[at] = i == 0 ? head - 1 : WORDS_AT(lists)[min(start + i - 1, build_rows - 1)];
        }
    }
}

#define GATHER_AS(type)                                                                    \
    EACH_ROW(rows) {                                                                       \
        ulong at;                                                                          \
        const bool is_present = number_at(space, &positions, row, &at) && at < from_rows;  \
        ((__global type *)(space + to))[row] = is_present ? code_at(space + from, from_width, at) + addend : 0; \
    }                                                                                      \
    break

/* Copies the codes of the rows at some positions, plus `addend`. No position gives 0. */
__kernel void gather_codes(__global uchar *space, uint share, Numbers positions, uint rows, uint from_rows, ulong from,
                           uint from_width, ulong to, uint to_width, uint addend)
{
    switch (to_width) {
    case 1: GATHER_AS(uchar);
    case 2: GATHER_AS(ushort);
    case 4: GATHER_AS(uint);
    default: GATHER_AS(ulong);
    }
}

/* Sets the byte at each position. */
__kernel void flag_rows(__global uchar *space, uint share, Numbers positions, uint rows, ulong flags, uint flag_rows)
{
    EACH_ROW(rows) {
        ulong at;
        if (number_at(space, &positions, row, &at) && at < flag_rows)
            space[flags + at] = 1;
    }
}
