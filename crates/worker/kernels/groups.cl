/* The table of groups.
 *
 * A slot is `cells` words of 8 bytes. A small table is kept in local memory, where cell c of slot s
 * is at (s * cells + c) * replicas + r, so that neighbouring work-items update neighbouring words;
 * each work-group folds its copy into `out` when it ends. A large table is updated in `out` itself.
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

#if defined(WIDE_ATOMICS) && defined(DOUBLES)
#define DEFINE_FLOAT_ADD(name, space)                                                \
    INLINE void name(space ulong *cell, ulong x)                                     \
    {                                                                                \
        ulong seen = GUESS64(cell), old;                                              \
        do {                                                                         \
            old = seen;                                                              \
            seen = atom_cmpxchg(cell, old, as_ulong(as_double(old) + as_double(x))); \
        } while (seen != old);                                                       \
    }
#else
#define DEFINE_FLOAT_ADD(name, space) INLINE void name(space ulong *cell, ulong x) {}
#endif

#ifdef DOUBLES
#define FLOAT_SUM(a, b) as_ulong(as_double(a) + as_double(b))
#else
#define FLOAT_SUM(a, b) 0
#endif

DEFINE_ADD(add_global, __global)
DEFINE_MAX(max_global, __global, CLK_GLOBAL_MEM_FENCE)

#if defined(NVIDIA) && defined(DOUBLES)
/* A compare-and-swap loop takes quadratic time when one group has most of the rows. */
INLINE void float_add_global(__global ulong *cell, ulong x)
{
    asm volatile("red.global.add.f64 [%0], %1;" ::"l"(cell), "d"(as_double(x)) : "memory");
}
#else
DEFINE_FLOAT_ADD(float_add_global, __global)
#endif

#if GROUP_SIZE > 1
DEFINE_ADD(add_local, __local)
DEFINE_MAX(max_local, __local, CLK_LOCAL_MEM_FENCE)
DEFINE_FLOAT_ADD(float_add_local, __local)
/* A work-group sees fewer than 2^32 rows. */
INLINE void count_local(__local ulong *cell, ulong x) { atomic_add((__local uint *)cell, (uint)x); }
INLINE void sum_local(__local ulong *cell, uint stride, ulong x) { add_local(cell, stride, 0, 4, x); }
#else
INLINE void max_local(__local ulong *cell, ulong x) { *cell = max(*cell, x); }
INLINE void float_add_local(__local ulong *cell, ulong x) { *cell = FLOAT_SUM(*cell, x); }
INLINE void count_local(__local ulong *cell, ulong x) { *cell += x; }
INLINE void sum_local(__local ulong *cell, uint stride, ulong x)
{
    ulong total = *cell + x, carry = (ulong)((long)x >> 63) + (total < x);
    *cell = total;
    if (carry != 0)
        cell[stride] += carry;
}
#endif

INLINE __global ulong *global_cells(const Machine *m) { return (__global ulong *)(outcome(m) + 1); }

INLINE void clear_groups(const Machine *m)
{
    uint words = m->launch->slots * m->launch->cells * m->launch->replicas;
    for (uint i = get_local_id(0); i < words; i += GROUP_SIZE)
        m->groups[i] = 0;
}

INLINE void flush_groups(const Machine *m)
{
    uint replicas = m->launch->replicas, cells = m->launch->cells;
    Bytes folds = (Bytes)((__global const ulong *)m->launch + m->launch->folds_at);
    for (uint i = get_local_id(0); replicas > 0 && i < m->launch->slots * cells; i += GROUP_SIZE) {
        __local const ulong *copies = m->groups + i * replicas;
        __global ulong *cell = global_cells(m) + i;
        uint fold = folds[i % cells];
        ulong low = 0, high = 0;
        for (uint r = 0; r < replicas; r++) {
            if (fold == OP_MAX) {
                low = max(low, copies[r]);
            } else if (fold == OP_FLOAT_SUM) {
                low = FLOAT_SUM(low, copies[r]);
            } else {
                low += copies[r];
                if (fold == OP_SUM)
                    high += copies[replicas + r] + (low < copies[r]);
            }
        }
        if (fold == OP_COUNT) {
            add_global(cell, 1, 0, 2, low);
        } else if (fold == OP_SUM) {
            add_global(cell, 1, 0, 4, (uint)low);
            add_global(cell, 1, 1, 4, low >> 32);
            add_global(cell, 1, 2, 4, high);
        } else if (fold == OP_MAX) {
            max_global(cell, low);
        } else if (fold == OP_FLOAT_SUM && low != 0) {
            float_add_global(cell, low);
        }
    }
}

#define MAX_PROBES 96
#define TAKEN 0x80000000u

/* The slot of a key in the hash table, or `slots` if there is no room. A key is claimed word by
 * word: whoever finds another's word moves on, and whoever gets past a word tries the next, so every
 * slot ends up with some row's whole key and nobody waits. Word w of the key is key[w * stride]. */
INLINE uint probe(const Machine *m, const uint *key, uint stride)
{
    uint words = m->launch->key_words, slots = m->launch->slots, hash = 0;
    for (uint w = 0; w < words; w++) {
        hash = (hash ^ key[w * stride]) * 0x9e3779b1u;
        hash = (hash ^ hash >> 15) * 0x85ebca77u;
        hash ^= hash >> 13;
    }
    for (uint tries = 0; tries < MAX_PROBES; tries++) {
        uint slot = (hash + tries * (tries + 1) / 2) & (slots - 1), w = 0;
        __global uint *held = (__global uint *)(m->out + m->launch->keys_at) + slot * words;
        for (; w < words; w++) {
            uint wanted = key[w * stride] | TAKEN, found = PEEK32(held + w);
            if (found == 0)
                found = atomic_cmpxchg(held + w, 0, wanted);
            if (found != 0 && found != wanted)
                break;
        }
        if (w == words)
            return slot;
    }
    atomic_or(&outcome(m)->overflowed, 1);
    return slots;
}
