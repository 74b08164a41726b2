// Preloaded into a server, it lets the memory of one process run out at a chosen allocation. From then on the
// process can allocate only as much as it frees. The test steers it through the file CONTROL.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *old, size_t bytes);
void __libc_free(void *old);

static volatile struct {
    int64_t pid;
    // How many allocations libraries may still make; negative once memory has run out.
    int64_t allowed;
    int64_t freed_bytes;
} *control;

__attribute__((constructor)) static void map_control(void) {
    int file = open(CONTROL, O_RDWR);
    void *mapped = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    control = mapped == MAP_FAILED ? NULL : mapped;
    close(file);
}

static bool is_chosen(void) { return control && control->pid && control->pid == getpid(); }

// Memory never runs out first in PostgreSQL's own code, which is not under test.
static bool is_in_library(const void *code) {
    Dl_info own, program;
    return dladdr(code, &own) && dladdr((void *)getauxval(AT_ENTRY), &program) && own.dli_fbase != program.dli_fbase;
}

static bool refuses(size_t bytes, const void *caller) {
    if (!is_chosen()) return false;
    if (control->allowed >= 0 && is_in_library(caller)) control->allowed--;
    if (control->allowed >= 0) return false;
    if (bytes > (size_t)control->freed_bytes) {
        errno = ENOMEM;
        return true;
    }
    control->freed_bytes -= bytes;
    return false;
}

void *malloc(size_t bytes) { return refuses(bytes, __builtin_return_address(0)) ? NULL : __libc_malloc(bytes); }

void *calloc(size_t count, size_t bytes) {
    return refuses(count * bytes, __builtin_return_address(0)) ? NULL : __libc_calloc(count, bytes);
}

void *realloc(void *old, size_t bytes) {
    size_t had = malloc_usable_size(old);
    return bytes > had && refuses(bytes - had, __builtin_return_address(0)) ? NULL : __libc_realloc(old, bytes);
}

void free(void *old) {
    if (is_chosen() && control->allowed < 0) control->freed_bytes += malloc_usable_size(old);
    __libc_free(old);
}
