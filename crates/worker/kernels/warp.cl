/* Keeps the work-items of one of NVIDIA's warps together.
 *
 * From Volta on, work-items that part in a loop with atomics do not meet again by themselves. Each then runs all that
 * follows alone, which doubles the time of a hash aggregate. Other devices need none of this.
 */

/* For a work-item that has `item` of some numbers in a row, a bit for each in its warp whose number is below `end`. */
INLINE uint warp_below(uint end, uint item) { return 0xffffffffu >> (32 - min(end - (item & ~31u), 32u)); }

/* Each work-item in `warp` must call these. */
#ifdef INDEPENDENT_THREADS
INLINE void reconverge(uint warp) { asm volatile("bar.warp.sync %0;" ::"r"(warp) : "memory"); }

INLINE bool any_in_warp(bool holds, uint warp)
{
    uint any;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.any.pred p, p, %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(any)
                 : "r"((uint)holds), "r"(warp));
    return any;
}
#else
INLINE void reconverge(uint warp) {}
INLINE bool any_in_warp(bool holds, uint warp) { return holds; }
#endif
