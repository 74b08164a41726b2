/* An OpenCL driver that offers a platform and then fails to list its devices. */
#include "platform.h"

enum { OUT_OF_HOST_MEMORY = -6 };

static const char *platform_text(unsigned name) { return name == PLATFORM_VERSION ? "OpenCL 1.2 broken" : "Broken"; }

static int get_device_ids(void) { return OUT_OF_HOST_MEMORY; }

static void *dispatch[256] = {NULL, clGetPlatformInfo, get_device_ids};
