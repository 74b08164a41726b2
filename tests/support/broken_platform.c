/* An OpenCL driver that offers a platform and then fails to list its devices. */
#include <stddef.h>
#include <string.h>

enum { OUT_OF_HOST_MEMORY = -6, PLATFORM_VERSION = 0x0901, PLATFORM_EXTENSIONS = 0x0904 };

int clGetPlatformInfo(void *platform, unsigned name, size_t size, void *value, size_t *size_out) {
    const char *text = name == PLATFORM_EXTENSIONS ? "cl_khr_icd"
                       : name == PLATFORM_VERSION  ? "OpenCL 1.2 broken"
                                                   : "Broken";
    if (size_out)
        *size_out = strlen(text) + 1;
    if (value && size > strlen(text))
        strcpy(value, text);
    return 0;
}

static int get_device_ids(void) { return OUT_OF_HOST_MEMORY; }

/* The loader calls through the table that a platform starts with, in the order of cl_icd.h. */
static void *dispatch[256] = {NULL, clGetPlatformInfo, get_device_ids};
static void *platform = dispatch;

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
