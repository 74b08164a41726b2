// Preloaded into a server, it lets the relations' files grow only by as many bytes as the file ROOM is long.
// While there is no such file, there is no limit. The write-ahead log counts as being on another disk.

#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int is_relation(int file) {
    char link[64], path[PATH_MAX] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/data/base/");
}

// Takes the room that the file needs to reach `end`, or else sets errno.
static int take_room(int file, off_t end) {
    struct stat room, own;
    if (stat(ROOM, &room) != 0 || fstat(file, &own) != 0 || end <= own.st_size || !is_relation(file)) return 1;
    if (end - own.st_size <= room.st_size && truncate(ROOM, room.st_size - (end - own.st_size)) == 0) return 1;
    errno = ENOSPC;
    return 0;
}

ssize_t pwrite(int file, const void *bytes, size_t length, off_t offset) {
    return take_room(file, offset + length) ? syscall(SYS_pwrite64, file, bytes, length, offset) : -1;
}

ssize_t pwritev(int file, const struct iovec *parts, int count, off_t offset) {
    off_t end = offset;
    for (int part = 0; part < count; part++) end += parts[part].iov_len;
    return take_room(file, end) ? syscall(SYS_pwritev, file, parts, count, offset, 0L) : -1;
}

int posix_fallocate(int file, off_t offset, off_t length) {
    return take_room(file, offset + length) && syscall(SYS_fallocate, file, 0, offset, length) == 0 ? 0 : errno;
}

__typeof__(pwrite) pwrite64 __attribute__((alias("pwrite")));
__typeof__(pwritev) pwritev64 __attribute__((alias("pwritev")));
__typeof__(posix_fallocate) posix_fallocate64 __attribute__((alias("posix_fallocate")));
