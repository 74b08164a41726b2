/* The interpreter of row instructions.
 *
 * A work-item runs each instruction over LANES rows, which spreads the cost of decoding it. On a GPU
 * the lanes are a few registers; on a CPU they are arrays long enough for tight loops. All work-items
 * of a work-group run the same instruction, so they do not diverge.
 */

#if GROUP_SIZE > 1
#define LANES 4
#define EACH _Pragma("unroll") for (uint l = 0; l < LANES; l++)
#define REPORT(at, bits) atomic_or(at, bits)
#define ADJACENT false
#else
#define LANES 256
#define EACH for (size_t l = 0; l < count; l++)
#define REPORT(at, bits) (*(at) |= (bits))
/* Rows without a gap are read as whole vectors. */
#define ADJACENT (row[count - 1] - row[0] == count - 1)
#endif

/* The work-items that have rows are the first `stride` of their work-group. */
#define WITH_ROWS warp_below(stride, get_local_id(0))

#define SIGN 0x8000000000000000ul
#define NAN_BITS 0x7ff8000000000000ul

INLINE ulong reflect(ulong x) { return (long)x < 0 ? SIGN - x : x; }

/* With integers, because a device may flush the denormals of single precision. */
INLINE ulong widen(ulong key)
{
    uint magnitude = (uint)abs((long)key);
    ulong bits = (ulong)magnitude << 29;
    if (magnitude >= 0x7f800000u) {
        bits |= 0x7fful << 52;
    } else if (magnitude >= 0x00800000u) {
        bits += (1023ul - 127) << 52;
    } else if (magnitude != 0) {
        uint shift = clz(magnitude) - 8;
        bits = (bits << shift) + ((1023ul - 127 - shift) << 52);
    }
    return bits | (key & SIGN);
}

INLINE ulong search(__global const long *sorted, uint size, long x)
{
    uint low = 0;
    while (size > 0) {
        uint half_size = size / 2;
        bool above = sorted[low + half_size] <= x;
        low = above ? low + half_size + 1 : low;
        size = above ? size - half_size - 1 : half_size;
    }
    return low;
}

INLINE ulong find(__global const long *sorted, uint size, long x)
{
    const uint count = search(sorted, size, x);
    return count > 0 && sorted[count - 1] == x ? count : 0;
}

INLINE uint rank(ulong word, uint bit)
{
    const uint own_and_earlier = (uint)word << (31 - bit);
    return (own_and_earlier >> 31) * ((uint)(word >> 32) + popcount(own_and_earlier));
}

/* Dividing by 0, or the least number by -1, would stop a CPU. */
INLINE ulong quotient(long a, long x) { return x == 0 ? 0 : x == -1 ? -(ulong)a : a / x; }

/* A code that is kept as planes, with all its bits. */
INLINE ulong from_planes(Bytes data, uint bits, uint row, uint rows)
{
    __global const ushort *planes = (__global const ushort *)data + row / WORD_ROWS;
    ulong code = 0;
    for (uint plane = 0; plane < bits; plane++)
        code = code << 1 | (planes[plane * plane_words(rows)] >> row % WORD_ROWS & 1);
    return code;
}

#ifdef DOUBLES
INLINE ulong to_single(double x)
{
    return x != 0 && fabs(x) < FLT_MIN ? NAN_BITS : as_ulong((double)(float)x);
}

INLINE ulong float_product(double a, double b)
{
    return a * b == 0 && a != 0 && b != 0 ? NAN_BITS : as_ulong(a * b);
}
#endif

#define FETCH(value) EACH x[l] = in.base + in.step * (value); break
#define FETCH_CODES(type)                                                    \
    {                                                                        \
        __global const type *codes = (__global const type *)data_of(m, &in); \
        if (ADJACENT) {                                                      \
            codes += row[0];                                                 \
            FETCH(codes[l]);                                                 \
        }                                                                    \
        FETCH(codes[row[l]]);                                                \
    }
#define COMPUTE(value) EACH a[l] = (value); break
#define FETCH_FIELD(type) FETCH(*(__global const type *)(m->records + (size_t)(program->first_record + row[l]) * m->launch->record_bytes + in.address))
#define WRITE(type) EACH if (live[l]) ((__global type *)(m->output + in.address))[in.argument ? slot[l] : row[l]] = a[l]
/* The number of replicas is a power of two. */
#define REPLICA ((uint)get_local_id(0) & (replicas - 1))
#define PLUS(a, b) ((a) + (b))
/* Where there is one group, the lanes are folded in a register first. */
#define ACCUMULATE_LANES(combine, in_local)                                \
    if (lone) {                                                      \
        ulong total = 0;                                             \
        EACH total = combine(total, x[l] & -(ulong)live[l]);         \
        in_local(lone + in.argument * replicas, total);              \
        break;                                                       \
    }
#define ACCUMULATE(in_local, in_global)                                                           \
    if (replicas > 0) {                                                                           \
        __local ulong *cells = m->groups + in.argument * replicas + REPLICA;                      \
        const uint spacing = replicas;                                                            \
        EACH if (live[l]) { __local ulong *cell = cells + slot[l]; in_local; }                    \
    } else {                                                                                      \
        const uint spacing = 1;                                                                   \
        EACH if (live[l] && x[l] != 0) {                                                          \
            if (slot[l] & IN_CACHE) {                                                             \
                __local ulong *cell = m->groups + (slot[l] & ~IN_CACHE) + in.argument;            \
                in_local;                                                                         \
            } else {                                                                              \
                __global ulong *cell = global_cells(m) + slot[l] + in.argument;                   \
                in_global;                                                                        \
            }                                                                                     \
        }                                                                                         \
    }                                                                                             \
    break

/* Runs a program on rows of the tile at `tile_row`: those at list[0], list[stride] and so on, below list[count]. If
 * `unlisted` is not NOT_FOUND, the rows are counted from there instead, and `list` has a bit for each that takes part.
 * `reserved` is where the first goes in the output, or NOT_FOUND if it has no place there yet. */
INLINE void run_rows(const Machine *m, const Program *program, uint tile_row, __local const ushort *list,
                     uint unlisted, uint stride, uint count, uint reserved)
{
    ulong a[LANES], x[LANES], temporary[TEMPORARIES][LANES];
    uint row[LANES], slot[LANES], key[MAX_KEY_WORDS * LANES];
    bool live[LANES];
    const uint slots = m->launch->slots, replicas = m->launch->replicas;
    __local ulong *const lone = slots == 1 && replicas > 0 ? m->groups + REPLICA : 0;

    EACH {
        live[l] = l * stride < count;
        const uint at = live[l] ? l * stride : 0;
        const uint within = unlisted == NOT_FOUND ? list[at] : unlisted + at;
        live[l] &= unlisted == NOT_FOUND || list[within / WORD_ROWS] >> within % WORD_ROWS & 1;
        row[l] = tile_row + within;
        slot[l] = 0;
        a[l] = 0;
    }
    for (uint next = program->prefilter_end; next < program->end; next++) {
        reconverge(WITH_ROWS);
        const Instruction in = m->instructions[next];
        __global const ulong *table = m->tables + (in.source == SOURCE_TABLE ? in.address : 0);
        uint kept = 0;

        switch (in.source) {
        case SOURCE_ACCUMULATOR: FETCH(a[l]);
        case SOURCE_TEMPORARY: FETCH(temporary[in.address][l]);
        case SOURCE_CODES1: FETCH_CODES(uchar)
        case SOURCE_CODES2: FETCH_CODES(ushort)
        case SOURCE_CODES4: FETCH_CODES(uint)
        case SOURCE_CODES8: FETCH_CODES(ulong)
        case SOURCE_PLANES: FETCH(from_planes(data_of(m, &in), in.bits, row[l], program->rows));
        case SOURCE_FIELD4: FETCH_FIELD(uint);
        case SOURCE_FIELD8: FETCH_FIELD(ulong);
        case SOURCE_RECORD: FETCH(program->first_record + row[l]);
        default: FETCH(0);
        }

        switch (in.op) {
        case OP_LOAD: COMPUTE(x[l]);
        case OP_STORE: EACH temporary[in.argument][l] = x[l]; break;
        case OP_ADD: COMPUTE(a[l] + x[l]);
        case OP_MULTIPLY: COMPUTE(a[l] * x[l]);
        case OP_DIVIDE: COMPUTE(quotient(a[l], x[l]));
        case OP_REMAINDER: COMPUTE(x[l] == 0 ? 0 : a[l] - x[l] * quotient(a[l], x[l]));
        case OP_AND: COMPUTE(a[l] & x[l]);
        case OP_OR: COMPUTE(a[l] | x[l]);
        case OP_GREATEST: COMPUTE(max((long)a[l], (long)x[l]));
        case OP_SHIFT_RIGHT: COMPUTE(a[l] >> x[l]);
        case OP_AT_MOST: COMPUTE(a[l] <= x[l]);
        case OP_LESS: COMPUTE((long)a[l] < (long)x[l]);
        case OP_GREATER: COMPUTE((long)a[l] > (long)x[l]);
        case OP_EQUAL: COMPUTE(a[l] == x[l]);
        case OP_ADD_OVERFLOWS: COMPUTE(((a[l] ^ (a[l] + x[l])) & (x[l] ^ (a[l] + x[l]))) >> 63);
        case OP_MULTIPLY_OVERFLOWS: COMPUTE(mul_hi((long)a[l], (long)x[l]) != (long)(a[l] * x[l]) >> 63);
        case OP_REFLECT: COMPUTE(reflect(x[l]));
        case OP_WIDEN: COMPUTE(widen(x[l]));
        case OP_TEST_BIT: COMPUTE(a[l] / 64 < in.argument ? table[a[l] / 64] >> a[l] % 64 & 1 : 0);
        case OP_SEARCH: COMPUTE(search((__global const long *)table, in.argument, a[l]));
        case OP_MAP: COMPUTE(a[l] / 2 < in.argument ? ((__global const uint *)table)[a[l]] : 0);
        case OP_RANK: COMPUTE(a[l] / 32 < in.argument ? rank(table[a[l] / 32], a[l] % 32) : 0);
        case OP_FIND: COMPUTE(find((__global const long *)table, in.argument, a[l]));
#ifdef DOUBLES
        case OP_TO_FLOAT: COMPUTE(as_ulong((double)(long)x[l]));
        case OP_TO_SINGLE: COMPUTE(to_single(as_double(x[l])));
        case OP_FLOAT_MULTIPLY: COMPUTE(float_product(as_double(a[l]), as_double(x[l])));
        case OP_FLOAT_ADD: COMPUTE(FLOAT_SUM(a[l], x[l]));
        case OP_FLOAT_DIVIDE: COMPUTE(as_ulong(as_double(a[l]) / as_double(x[l])));
#endif

        case OP_KEEP:
#if GROUP_SIZE > 1
            EACH kept += live[l] &= x[l] != 0;
#else
            /* The rows that stay close up. Nothing else is known of a row yet but its accumulator. */
            EACH {
                row[kept] = row[l], a[kept] = a[l];
                kept += x[l] != 0;
            }
            count = kept;
#endif
            if (!any_in_warp(kept != 0, WITH_ROWS))
                return;
            break;
        case OP_DEFER:
        case OP_SELECT:
            EACH if (live[l] && x[l] != 0) {
                uint bit = row[l] % WORD_ROWS + (in.op == OP_DEFER ? WORD_ROWS : 0);
                REPORT(m->reports + (row[l] - tile_row) / WORD_ROWS, 1u << bit);
                live[l] = false;
            }
            break;

        case OP_MARK:
            EACH if (live[l] && x[l] / 64 < slots) {
                __global uint *word = (__global uint *)global_cells(m) + x[l] / 32;
                if (!(PEEK32(word) >> x[l] % 32 & 1))
                    atomic_or(word, 1u << x[l] % 32);
            }
            break;
        case OP_APPEND:
#if GROUP_SIZE > 1
            EACH if (live[l]) x[l] += reserved != NOT_FOUND ? reserved + l * stride : atomic_inc(&outcome(m)->appended);
#else
            EACH kept += live[l];
            kept = atomic_add(&outcome(m)->appended, kept);
            EACH x[l] += kept, kept += live[l];
#endif
            EACH slot[l] = x[l], live[l] &= x[l] < m->launch->output_rows;
            break;
        case OP_WRITE:
            if (in.bits == 8) {
                WRITE(uchar);
            } else if (in.bits == 16) {
                WRITE(ushort);
            } else if (in.bits == 32) {
                WRITE(uint);
            } else {
                WRITE(ulong);
            }
            break;

        case OP_KEY: EACH key[in.argument % KEY_SHIFT * LANES + l] = x[l] >> in.argument / KEY_SHIFT | TAKEN; break;
        case OP_SLOT:
            EACH live[l] &= x[l] < slots;
            if (replicas > 0) {
                const uint spacing = m->launch->cells * replicas;
                EACH slot[l] = (uint)x[l] * spacing;
            } else {
                EACH if (live[l]) TOUCH(global_cells(m) + (uint)x[l] * m->launch->slot_words);
                EACH if (live[l]) slot[l] = locate_group(m, x[l]);
            }
            break;
        case OP_PROBE:
        case OP_DISTINCT: {
            /* Once a table has overflowed, keys only go into its sketch. */
            const bool groups = in.op == OP_PROBE;
            uint hash[LANES];
            const uint number = groups ? 0 : 1 + in.argument;
            const HashTable t = ((__global const HashTable *)((__global const ulong *)m->launch + m->launch->hashed_at))[number];
            __global uint *keys = (groups ? (__global uint *)m->table : (__global uint *)m->output) + t.first;
            __local uint *sketch = local_sketches(m) + number * SKETCH_REGISTERS;
            bool full = any_in_warp(PEEK32((volatile __global uint *)&outcome(m)->overflowed) >> number & 1, WITH_ROWS);
            EACH hash[l] = 0;
            for (uint w = 0; w < t.key_words; w++)
                EACH hash[l] = hash_word(hash[l], key[w * LANES + l]);
            EACH x[l] = live[l] && x[l] != 0 && is_in_partition(&t, hash[l]);
            if (full) {
                EACH if (x[l]) sketch_key(sketch, hash[l]);
                if (groups || number + 1 == m->launch->sketches)
                    return;
                EACH temporary[0][l] = 0;
                break;
            }
            EACH if (x[l]) TOUCH(keys + (size_t)first_slot(&t, hash[l]) * t.stride);
            EACH {
                uint found = t.slots;
                bool is_new = false;
                if (x[l] && !full) {
                    found = insert_key(keys, &t, hash[l], key + l, LANES, &is_new);
                    if (found == t.slots) {
                        atomic_or(&outcome(m)->overflowed, 1u << number);
                        full = true;
                    }
                }
                reconverge(WITH_ROWS);
                if (x[l] && (is_new || full))
                    sketch_key(sketch, hash[l]);
                if (!groups)
                    temporary[0][l] = is_new;
                else if ((live[l] = found < t.slots))
                    slot[l] = locate_group(m, found);
                reconverge(WITH_ROWS);
            }
            break;
        }
        case OP_COUNT:
            ACCUMULATE_LANES(PLUS, count_local);
            ACCUMULATE(count_local(cell, x[l]), narrow_global(cell, x[l]));
        case OP_NARROW_SUM:
            ACCUMULATE_LANES(PLUS, narrow_local);
            ACCUMULATE(narrow_local(cell, x[l]), narrow_global(cell, x[l]));
        case OP_SUM:
            if (lone) {
                ulong low = 0, high = 0;
                EACH low += (uint)x[l] & -(ulong)live[l], high += (long)x[l] >> 32 & -(ulong)live[l];
                sum_halves_local(lone + in.argument * replicas, replicas, low, high);
                break;
            }
            ACCUMULATE(sum_local(cell, spacing, x[l]), add_global(cell, 1, 0, 4, x[l]));
        case OP_NARROW_MAX:
            ACCUMULATE_LANES(max, narrow_max_local);
            ACCUMULATE(narrow_max_local(cell, x[l]), narrow_max_global(cell, x[l]));
        case OP_MAX:
            ACCUMULATE_LANES(max, max_local);
            ACCUMULATE(max_local(cell, x[l]), max_global(cell, x[l]));
        case OP_FLOAT_SUM:
            ACCUMULATE_LANES(FLOAT_SUM, float_add_local);
            ACCUMULATE(float_add_local(cell, x[l]), float_add_global(cell, x[l]));
        }
    }
}

/* Whether the program selects just the rows that pass its prefilter. */
INLINE bool only_selects(const Machine *m, const Program *program)
{
    return program->end == program->prefilter_end + 1 && m->instructions[program->prefilter_end].op == OP_SELECT;
}

/* Whether it just counts them, in a table that is in local memory. */
INLINE bool only_counts(const Machine *m, const Program *program)
{
    __global const Instruction *in = m->instructions + program->prefilter_end;
    return program->end == program->prefilter_end + 1 && in->op == OP_COUNT && in->source == SOURCE_ZERO
        && in->base == 1 && in->argument == 0 && m->launch->replicas > 0;
}
