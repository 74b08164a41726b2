/* Runs the kernels' atomic float sum on the host, with all work-items in lockstep as on a GPU: each gives way to the
 * next after every atomic. The file named by the macro KERNEL is included. */
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <ucontext.h>

typedef uint32_t uint;
typedef uint64_t ulong;
typedef union { ulong bits; double number; } Value;

enum { STACK = 16 << 10 };

static ulong cell, atomics;
static ucontext_t scheduler, *items;
static uint current;
static bool *is_done;

static ulong give_way(ulong result) {
    swapcontext(items + current, &scheduler);
    return result;
}

#define atom_cmpxchg(at, expected, x) (atomics++, give_way(__sync_val_compare_and_swap(at, expected, x)))
#define atom_xchg(at, x) (atomics++, give_way(__atomic_exchange_n(at, x, __ATOMIC_RELAXED)))
#define get_global_id(dimension) current
#define GUESS64(at) give_way(*(at))
#define FLOAT_SUM(a, b) (Value){.number = (Value){a}.number + (Value){b}.number}.bits
#define INLINE static
#define WIDE_ATOMICS
#define DOUBLES
#include KERNEL
DEFINE_FLOAT_ADD(add, )

static const double *addends;

static void work_item(void) {
    add(&cell, (Value){.number = addends[current]}.bits);
    is_done[current] = true;
}

/* The sum, with how many atomics it took. */
double contended_sum(const double *values, uint count, ulong *atomics_taken) {
    char *stacks = malloc((size_t)count * STACK);
    items = calloc(count, sizeof *items), is_done = calloc(count, 1), addends = values, cell = atomics = 0;
    for (uint i = 0; i < count; i++) {
        getcontext(items + i);
        items[i].uc_stack = (stack_t){.ss_sp = stacks + (size_t)i * STACK, .ss_size = STACK};
        items[i].uc_link = &scheduler;
        makecontext(items + i, work_item, 0);
    }
    for (bool goes_on = true; goes_on;)
        for (goes_on = false, current = 0; current < count; current++)
            if (!is_done[current])
                goes_on = true, swapcontext(&scheduler, items + current);
    free(stacks), free(items), free(is_done);
    *atomics_taken = atomics;
    return (Value){cell}.number;
}
