/* The table of groups.
 *
 * A slot is `cells` words of 8 bytes, and then its key. A small table is kept in local memory, where
 * cell c of slot s is at (s * cells + c) * replicas + r, so that neighbouring work-items update
 * neighbouring words; each work-group adds its copy to the table when it ends.
 *
 * A large table is updated in place, where atomics on one address run one after another. So each
 * work-group caches the first slots that it meets, among which the frequent keys are likely to be.
 * The cache is the cells of `cached` slots, and then for each its slot's number plus 1.
 */

/* A plain read ahead of an atomic saves most of the atomics. A stale value only leads on to the
 * atomic, but a simulator would report the read as a race. A read of 64 bits may also be torn, so it
 * serves only as a guess for a compare-and-swap. */
#ifdef CHECKED_RACES
#define PEEK32(p) atomic_add(p, 0)
#define GUESS64(p) atom_add(p, 0)
#else
#define PEEK32(p) (*(p))
#define GUESS64(p) (*(p))
#endif

/* Adds to a number of 2 or 4 words with 32-bit atomics alone. Whoever wraps a word carries into the
 * next, so the total is right once all have finished. `stride` is the distance between cells. */
#define DEFINE_ADD(name, space)                                                     \
    INLINE void name(space ulong *cell, uint stride, uint word, uint words, long x) \
    {                                                                               \
        for (; x != 0 && word < words; word++) {                                    \
            uint part = (uint)x;                                                    \
            space uint *at = (space uint *)(cell + word / 2 * stride) + word % 2;   \
            x = (x >> 32) + (atomic_add(at, part) + part < part);                   \
        }                                                                           \
    }

#ifdef DOUBLES
#define FLOAT_SUM(a, b) as_ulong(as_double(a) + as_double(b))
#else
#define FLOAT_SUM(a, b) 0
#endif

#define DEFINE_NARROW_MAX(name, space)                   \
    INLINE void name(space ulong *cell, ulong x)         \
    {                                                    \
        if (PEEK32((space uint *)cell) < (uint)x)        \
            atomic_max((space uint *)cell, (uint)x);     \
    }

DEFINE_ADD(add_global, __global)
DEFINE_NARROW_MAX(narrow_max_global, __global)
DEFINE_MAX(max_global, __global, CLK_GLOBAL_MEM_FENCE)

#ifdef WIDE_ATOMICS
INLINE void narrow_global(__global ulong *cell, ulong x) { atom_add(cell, x); }
#else
INLINE void narrow_global(__global ulong *cell, ulong x) { add_global(cell, 1, 0, 2, x); }
#endif

#if defined(NVIDIA) && defined(DOUBLES)
INLINE void float_add_global(__global ulong *cell, ulong x)
{
    asm volatile("red.global.add.f64 [%0], %1;" ::"l"(cell), "d"(as_double(x)) : "memory");
}
#else
DEFINE_FLOAT_ADD(float_add_global, __global)
#endif

#if GROUP_SIZE > 1
DEFINE_ADD(add_local, __local)
DEFINE_NARROW_MAX(narrow_max_local, __local)
DEFINE_MAX(max_local, __local, CLK_LOCAL_MEM_FENCE)
DEFINE_FLOAT_ADD(float_add_local, __local)
/* A work-group sees fewer than 2^32 rows. */
INLINE void count_local(__local ulong *cell, ulong x) { atomic_add((__local uint *)cell, (uint)x); }
INLINE void narrow_local(__local ulong *cell, ulong x) { add_local(cell, 1, 0, 2, x); }
INLINE void sum_local(__local ulong *cell, uint stride, ulong x) { add_local(cell, stride, 0, 4, x); }
/* Adds low + high * 2^32. */
INLINE void sum_halves_local(__local ulong *cell, uint stride, ulong low, long high)
{
    add_local(cell, stride, 0, 4, (uint)low);
    add_local(cell, stride, 1, 4, high + (low >> 32));
}
INLINE uint claim_local(__local uint *tag, uint wanted)
{
    const uint found = PEEK32(tag);
    return found != 0 ? found : atomic_cmpxchg(tag, 0, wanted);
}
#else
INLINE void max_local(__local ulong *cell, ulong x) { *cell = max(*cell, x); }
#define narrow_max_local max_local
INLINE void float_add_local(__local ulong *cell, ulong x) { *cell = FLOAT_SUM(*cell, x); }
INLINE void count_local(__local ulong *cell, ulong x) { *cell += x; }
INLINE void narrow_local(__local ulong *cell, ulong x) { *cell += x; }
INLINE uint claim_local(__local uint *tag, uint wanted) { return *tag = *tag != 0 ? *tag : wanted; }
INLINE void sum_local(__local ulong *cell, uint stride, ulong x)
{
    ulong total = *cell + x, carry = (ulong)((long)x >> 63) + (total < x);
    *cell = total;
    if (carry != 0)
        cell[stride] += carry;
}
INLINE void sum_halves_local(__local ulong *cell, uint stride, ulong low, long high)
{
    sum_local(cell, stride, low);
    sum_local(cell, stride, (ulong)high << 32);
    cell[stride] += (high >> 32) + ((int)high < 0);
}
#endif

INLINE __global ulong *global_cells(const Machine *m) { return m->table + m->launch->groups_at; }

INLINE __local uint *cache_tags(const Machine *m)
{
    return (__local uint *)(m->groups + m->launch->cached * m->launch->cells);
}

#define IN_CACHE 0x80000000u

/* Where a slot's cells are: in words within the local copy, the cache or the table. */
INLINE uint locate_group(const Machine *m, uint slot)
{
    const uint cells = m->launch->cells, replicas = m->launch->replicas, cached = m->launch->cached;
    if (replicas > 0)
        return slot * cells * replicas;
    if (cached > 0) {
        const uint entry = slot & (cached - 1), tag = claim_local(cache_tags(m) + entry, slot + 1);
        if (tag == 0 || tag == slot + 1)
            return IN_CACHE | entry * cells;
    }
    return slot * m->launch->slot_words;
}

INLINE uint local_group_words(const Machine *m)
{
    const uint cached = m->launch->cached;
    return (m->launch->slots * m->launch->replicas + cached) * m->launch->cells + cached / 2;
}

/* Clears the groups in local memory, and the sketches after them. */
INLINE void clear_groups(const Machine *m)
{
    const uint words = local_group_words(m) + m->launch->sketches * SKETCH_REGISTERS / 2;
    for (uint i = get_local_id(0); i < words; i += GROUP_SIZE)
        m->groups[i] = 0;
}

INLINE void flush_groups(const Machine *m)
{
    const uint cells = m->launch->cells, replicas = max(m->launch->replicas, 1u);
    const bool whole = m->launch->replicas > 0;
    Bytes folds = (Bytes)((__global const ulong *)m->launch + m->launch->folds_at);
    for (uint i = get_local_id(0); i < (whole ? m->launch->slots : m->launch->cached) * cells; i += GROUP_SIZE) {
        const uint entry = i / cells, tag = whole ? entry + 1 : cache_tags(m)[entry], fold = folds[i % cells];
        __local const ulong *copies = m->groups + i * replicas;
        ulong low = 0, high = 0;
        for (uint r = 0; r < replicas; r++) {
            if (fold == OP_MAX || fold == OP_NARROW_MAX) {
                low = max(low, copies[r]);
            } else if (fold == OP_FLOAT_SUM) {
                low = FLOAT_SUM(low, copies[r]);
            } else {
                low += copies[r];
                if (fold == OP_SUM)
                    high += copies[replicas + r] + (low < copies[r]);
            }
        }
        if ((low | high) == 0)
            continue;
        __global ulong *cell = global_cells(m) + (tag - 1) * m->launch->slot_words + i % cells;
        if (fold == OP_COUNT || fold == OP_NARROW_SUM) {
            narrow_global(cell, low);
        } else if (fold == OP_SUM) {
            add_global(cell, 1, 0, 4, (uint)low);
            add_global(cell, 1, 1, 4, low >> 32);
            add_global(cell, 1, 2, 4, high);
        } else if (fold == OP_NARROW_MAX) {
            narrow_max_global(cell, low);
        } else if (fold == OP_MAX) {
            max_global(cell, low);
        } else if (fold == OP_FLOAT_SUM) {
            float_add_global(cell, low);
        }
    }
}
