/* An atomic maximum of 64 bits, which skips the atomic where the cell is already as great.
 *
 * A device may read 64 bits as two halves, between which another work-item raises the cell. With the
 * low half read first, the result can be greater than any value that the cell has had, and a true
 * maximum would be skipped. The cell only rises, so with the high half read first the result is at
 * most its present value. */

#if defined(CHECKED_RACES)
#define DEFINE_FLOOR(name, space, fence) INLINE ulong name(space ulong *cell) { return atom_add(cell, 0); }
#elif defined(NVIDIA)
/* PTX reads an aligned volatile word of 64 bits in one access, which is much quicker with many groups. */
#define DEFINE_FLOOR(name, space, fence) INLINE ulong name(volatile space const ulong *cell) { return *cell; }
#else
#define DEFINE_FLOOR(name, space, fence)                                        \
    INLINE ulong name(space ulong *cell)                                        \
    {                                                                           \
        volatile space const uint *halves = (volatile space const uint *)cell;  \
        ulong high = halves[1];                                                 \
        read_mem_fence(fence);                                                  \
        return high << 32 | halves[0];                                          \
    }
#endif

#if defined(WIDE_MAXIMUM)
#define DEFINE_MAX(name, space, fence)            \
    DEFINE_FLOOR(floor_of_##name, space, fence)   \
    INLINE void name(space ulong *cell, ulong x)  \
    {                                             \
        if (x > floor_of_##name(cell))            \
            atom_max(cell, x);                    \
    }
#elif defined(WIDE_ATOMICS)
#define DEFINE_MAX(name, space, fence)                                         \
    DEFINE_FLOOR(floor_of_##name, space, fence)                                \
    INLINE void name(space ulong *cell, ulong x)                               \
    {                                                                          \
        ulong seen = floor_of_##name(cell), old;                               \
        while (x > (old = seen) && (seen = atom_cmpxchg(cell, old, x)) != old) \
            ;                                                                  \
    }
#else
#define DEFINE_MAX(name, space, fence) INLINE void name(space ulong *cell, ulong x) {}
#endif
