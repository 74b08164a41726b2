/* Runs the kernels' atomic maximum on the host. Another work-item raises the cell at the fence between the two halves
 * of its read. The file named by the macro KERNEL is included. */
#include <stdint.h>

typedef uint32_t uint;
typedef uint64_t ulong;

static ulong cell, rival;
static int fences;

static void read_mem_fence(int flags) {
    cell = rival;
    fences++;
}

static ulong atom_cmpxchg(ulong *at, ulong expected, ulong x) { return __sync_val_compare_and_swap(at, expected, x); }

#define INLINE static
#define WIDE_ATOMICS
#include KERNEL
DEFINE_MAX(raise_cell, , 0)

/* The cell after both have offered their values, or 0 if the rival had no turn. */
ulong torn_maximum(ulong before, ulong rivals, ulong mine) {
    cell = before, rival = rivals, fences = 0;
    raise_cell(&cell, mine);
    return fences ? cell : 0;
}
