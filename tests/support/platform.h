/* What an OpenCL driver must export for the loader to list its one platform. */
#include <stddef.h>
#include <string.h>

enum { INVALID_VALUE = -30 };
enum { PLATFORM_VERSION = 0x0901, PLATFORM_NAME, PLATFORM_VENDOR, PLATFORM_EXTENSIONS };

/* The driver defines these two. The loader calls through the table that an object starts with, in
 * the order of cl_icd.h. */
static void *dispatch[256];
static const char *platform_text(unsigned name);

static void *platform = dispatch;

static int give(const void *bytes, size_t length, size_t size, void *value, size_t *size_out) {
    if (value && size < length)
        return INVALID_VALUE;
    if (value)
        memcpy(value, bytes, length);
    if (size_out)
        *size_out = length;
    return 0;
}

int clGetPlatformInfo(void *self, unsigned name, size_t size, void *value, size_t *size_out) {
    const char *text = name == PLATFORM_EXTENSIONS ? "cl_khr_icd" : platform_text(name);
    return give(text, strlen(text) + 1, size, value, size_out);
}

int clIcdGetPlatformIDsKHR(unsigned capacity, void **platforms, unsigned *count) {
    if (count)
        *count = 1;
    if (platforms && capacity)
        platforms[0] = &platform;
    return 0;
}

void *clGetExtensionFunctionAddress(const char *name) {
    if (strcmp(name, "clIcdGetPlatformIDsKHR") == 0)
        return clIcdGetPlatformIDsKHR;
    return strcmp(name, "clGetPlatformInfo") == 0 ? clGetPlatformInfo : NULL;
}
