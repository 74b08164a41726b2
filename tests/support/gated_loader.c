/* Stands between the worker and the OpenCL loader, to hold a call, fail a command, record the launches, or make the
 * device a lesser one. Files in the folder $GATES steer it. Calls that are not defined here are found in the loader,
 * to which it is linked. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ALLOCATION_FAILURE = -4, OUT_OF_RESOURCES = -5, INVALID_WORK_GROUP_SIZE = -54 };
enum { DEVICE_EXTENSIONS = 0x1030, QUEUE_CONTEXT = 0x1090, KERNEL_WORK_GROUP_SIZE = 0x11b0 };
enum { MEM_FLAGS = 0x1101, MEM_SIZE = 0x1102 };
enum { READ_ONLY = 1 << 2, LONG_WRITE = 1 << 16, PATH = 4096 };

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static const char *path(char *buffer, const char *name, const char *suffix) {
    snprintf(buffer, PATH, "%s/%s%s", getenv("GATES"), name, suffix);
    return buffer;
}

/* The number in a file, or the greatest if there is no such file. */
static size_t limit(const char *name) {
    char buffer[PATH];
    size_t number = SIZE_MAX;
    FILE *file = fopen(path(buffer, name, ""), "r");
    if (file && (fscanf(file, "%zu", &number) != 1 || fclose(file) != 0))
        abort();
    return number;
}

/* The first caller to find the gate closed waits until it is opened. Others pass. */
static void pass(const char *gate) {
    char closed[PATH], holding[PATH];
    if (rename(path(closed, gate, ".closed"), path(holding, gate, ".holding")) == 0)
        while (access(holding, F_OK) == 0)
            usleep(1000);
}

int clGetCommandQueueInfo(void *queue, unsigned name, size_t size, void *value, size_t *written);
void *clCreateUserEvent(void *context, int *error);
int clSetUserEventStatus(void *event, int status);

/* A doomed command is accepted and never carried out. Only its event tells, if the caller asks for one. */
static int is_doomed(const char *command, void *queue, void **event) {
    char doomed[PATH];
    void *context;
    if (unlink(path(doomed, command, ".doomed")) != 0)
        return 0;
    if (event) {
        clGetCommandQueueInfo(queue, QUEUE_CONTEXT, sizeof context, &context, NULL);
        *event = clCreateUserEvent(context, NULL);
        clSetUserEventStatus(*event, OUT_OF_RESOURCES);
    }
    return 1;
}

int clBuildProgram(void *program, unsigned count, void *devices, const char *options, void *notify, void *data) {
    pass("build");
    return REAL(clBuildProgram)(program, count, devices, options, notify, data);
}

int clEnqueueWriteBuffer(void *queue, void *buffer, unsigned blocking, size_t offset, size_t size, const void *from,
                         unsigned waits, void *wait_list, void *event) {
    if (size >= LONG_WRITE)
        pass("upload");
    if (is_doomed(size >= LONG_WRITE ? "upload" : "request", queue, event))
        return 0;
    return REAL(clEnqueueWriteBuffer)(queue, buffer, blocking, offset, size, from, waits, wait_list, event);
}

int clEnqueueNDRangeKernel(void *queue, void *kernel, unsigned dimensions, size_t *offset, size_t *global,
                           size_t *local, unsigned waits, void *wait_list, void *event) {
    char name[PATH];
    pass("scan");
    while (access(path(name, "stalled", ""), F_OK) == 0)
        usleep(1000);
    if (*local > limit("work_group_size"))
        return INVALID_WORK_GROUP_SIZE;
    if (*global / *local > limit("work_groups"))
        *global = limit("work_groups") * *local;
    if (access(path(name, "launches", ""), F_OK) == 0) {
        FILE *log = fopen(name, "a");
        fprintf(log, "%zu %zu %zu\n", (size_t)queue, *offset / *local, *global / *local);
        fclose(log);
    }
    if (is_doomed("scan", queue, event))
        return 0;
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, dimensions, offset, global, local, waits, wait_list, event);
}

int clGetKernelWorkGroupInfo(void *kernel, void *device, unsigned name, size_t size, size_t *value, size_t *written) {
    const int error = REAL(clGetKernelWorkGroupInfo)(kernel, device, name, size, value, written);
    if (!error && value && name == KERNEL_WORK_GROUP_SIZE && *value > limit("work_group_size"))
        *value = limit("work_group_size");
    return error;
}

int clGetDeviceInfo(void *device, unsigned name, size_t size, char *value, size_t *written) {
    const int error = REAL(clGetDeviceInfo)(device, name, size, value, written);
    if (!error && value && name == DEVICE_EXTENSIONS && limit("atomic_bits") < 64)
        for (char *at = value; (at = strstr(at, "_int64_")); )
            *at = 'x';
    return error;
}

int clEnqueueFillBuffer(void *queue, void *buffer, const void *pattern, size_t width, size_t offset, size_t size,
                        unsigned waits, void *wait_list, void *event) {
    if (is_doomed("fill", queue, event))
        return 0;
    return REAL(clEnqueueFillBuffer)(queue, buffer, pattern, width, offset, size, waits, wait_list, event);
}

int clEnqueueReadBuffer(void *queue, void *buffer, unsigned blocking, size_t offset, size_t size, void *into,
                        unsigned waits, void *wait_list, void *event) {
    if (is_doomed("read", queue, event))
        return 0;
    return REAL(clEnqueueReadBuffer)(queue, buffer, blocking, offset, size, into, waits, wait_list, event);
}

/* The file `memory` has the bytes that the device has left. Only read-only buffers, the slabs, use them up. */
static atomic_size_t taken;

int clGetMemObjectInfo(void *buffer, unsigned name, size_t size, void *value, size_t *written);

/* The bytes come back at once, whereas a driver may free a buffer later, on a thread of its own. */
int clReleaseMemObject(void *buffer) {
    uint64_t flags;
    size_t size;
    if (clGetMemObjectInfo(buffer, MEM_FLAGS, sizeof flags, &flags, NULL) ||
        clGetMemObjectInfo(buffer, MEM_SIZE, sizeof size, &size, NULL))
        abort();
    if (flags & READ_ONLY)
        taken -= size;
    return REAL(clReleaseMemObject)(buffer);
}

void *clCreateBuffer(void *context, uint64_t flags, size_t size, void *host, int *error) {
    if (taken + size > limit("memory")) {
        *error = ALLOCATION_FAILURE;
        return NULL;
    }
    void *buffer = REAL(clCreateBuffer)(context, flags, size, host, error);
    if (buffer && flags & READ_ONLY)
        taken += size;
    return buffer;
}
