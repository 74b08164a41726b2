/* An atomic sum of doubles, whose time is linear in the number of work-items that want the same cell.
 *
 * A compare-and-swap loop would be quadratic, since only one of them succeeds in each round. So a work-item that
 * fails once goes on with exchanges, which cannot fail. By the toss of a coin it either takes the cell's value
 * and adds it to its own, or leaves its own in the cell and takes over what was there. It is done once it holds zero.
 * The cell and the values in hand always add up to the total, and about a quarter of the work-items finish in each round.
 */

#if defined(WIDE_ATOMICS) && defined(DOUBLES)
#define DEFINE_FLOAT_ADD(name, space)                                  \
    INLINE void name(space ulong *cell, ulong x)                       \
    {                                                                  \
        const ulong seen = GUESS64(cell);                              \
        if (atom_cmpxchg(cell, seen, FLOAT_SUM(seen, x)) == seen)      \
            return;                                                    \
        for (uint coin = get_global_id(0); x != 0;) {                  \
            coin = coin * 0x9e3779b5u + 0x85ebca77u;                   \
            const bool leaves = coin >> 31;                            \
            const ulong taken = atom_xchg(cell, leaves ? x : 0);       \
            x = leaves ? taken : FLOAT_SUM(taken, x);                  \
        }                                                              \
    }
#else
#define DEFINE_FLOAT_ADD(name, space) INLINE void name(space ulong *cell, ulong x) {}
#endif
