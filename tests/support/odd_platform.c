/* An OpenCL driver that can only be listed: devices of versions 1.0, 1.1 and 1.2, with strings that
 * are long, empty or not UTF-8. Like some real drivers, it answers queries that a version lacks. */
#include "platform.h"

enum { DEVICES = 3, LONG_TEXT = 100000 };
enum { DEVICE_TYPE = 0x1000, MAX_CLOCK_FREQUENCY = 0x100c, DEVICE_NAME = 0x102b, DEVICE_VENDOR, DRIVER_VERSION };
enum { DEVICE_PROFILE = 0x102e, DEVICE_VERSION, DEVICE_EXTENSIONS, C_VERSION = 0x103d, BUILT_IN_KERNELS = 0x103f };

/* The same word in UTF-8 and in Latin-1, a character beyond Latin-1, and what SQL and JSON quote. */
static const char ODD_TEXT[] = "caf\xc3\xa9 caf\xe9 \xe2\x84\xa2 \"'{,}";

static struct device {
    void *dispatch;
    const char *version;
} devices[DEVICES] = {{dispatch, "OpenCL 1.0 odd"}, {dispatch, "OpenCL 1.1 odd"}, {dispatch, "OpenCL 1.2 odd"}};

static const char *long_text(void) {
    static char text[LONG_TEXT + 1];
    return memset(text, 'x', LONG_TEXT);
}

static const char *platform_text(unsigned name) {
    switch (name) {
    case PLATFORM_VERSION: return "OpenCL 1.2 odd";
    case PLATFORM_NAME: return ODD_TEXT;
    case PLATFORM_VENDOR: return long_text();
    default: return "Odd";
    }
}

static int get_device_ids(void *self, unsigned long type, unsigned capacity, void **ids, unsigned *count) {
    if (count)
        *count = DEVICES;
    for (unsigned at = 0; ids && at < capacity && at < DEVICES; at++)
        ids[at] = &devices[at];
    return 0;
}

static const char *device_text(const struct device *device, unsigned name) {
    switch (name) {
    case DEVICE_NAME: return ODD_TEXT;
    case DEVICE_VENDOR: return long_text();
    case DRIVER_VERSION: return "1";
    case DEVICE_PROFILE: return "FULL_PROFILE";
    case DEVICE_VERSION: return device->version;
    case C_VERSION: return "OpenCL C 1.1 odd";
    case DEVICE_EXTENSIONS: return " ";
    case BUILT_IN_KERNELS: return "";
    default: return NULL;
    }
}

static int get_device_info(const struct device *device, unsigned name, size_t size, void *value, size_t *size_out) {
    const char *text = device_text(device, name);
    const unsigned long long gpu = 4;
    const unsigned one = 1;
    if (text)
        return give(text, strlen(text) + 1, size, value, size_out);
    if (name == DEVICE_TYPE)
        return give(&gpu, sizeof gpu, size, value, size_out);
    return name == MAX_CLOCK_FREQUENCY ? INVALID_VALUE : give(&one, sizeof one, size, value, size_out);
}

static void *dispatch[256] = {NULL, clGetPlatformInfo, get_device_ids, get_device_info};
