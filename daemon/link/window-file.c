#include "daemon/link/window-file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME_PREFIX "flowd-window-"

static atomic_bool forbidden;

void windows_allow(bool allowed) {
    forbidden = !allowed;
}

static char *map(int fd) {
    char *memory = mmap(NULL, WINDOW_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

char *window_file_create(int *ret_fd, char **ret_address) {
    g_autofree char *name =
        g_strdup_printf(NAME_PREFIX "%08x%08x%08x%08x", arc4random(), arc4random(), arc4random(), arc4random());
    int fd = forbidden ? -1 : memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return NULL;
    bool is_sealed = ftruncate(fd, WINDOW_BYTES) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) == 0;
    char *memory = is_sealed ? map(fd) : NULL;
    if (!memory) {
        close(fd);
        return NULL;
    }
    *ret_fd = fd;
    *ret_address = g_strdup_printf("%d %d %s", getpid(), fd, name);
    return memory;
}

/* The address comes from the network, so the file is not really opened until it has proved to be a window. */
static int open_by_name(const char *address) {
    g_auto(GStrv) parts = g_strsplit(address, " ", 3);
    if (g_strv_length(parts) != 3 || !g_ascii_string_to_unsigned(parts[0], 10, 1, INT_MAX, NULL, NULL) ||
        !g_ascii_string_to_unsigned(parts[1], 10, 0, INT_MAX, NULL, NULL) || !g_str_has_prefix(parts[2], NAME_PREFIX))
        return -1;
    g_autofree char *theirs = g_strdup_printf("/proc/%s/fd/%s", parts[0], parts[1]);
    int pinned = open(theirs, O_PATH | O_CLOEXEC);
    if (pinned < 0)
        return -1;
    g_autofree char *ours = g_strdup_printf("/proc/self/fd/%d", pinned), *target = g_file_read_link(ours, NULL);
    g_autofree char *expected = g_strdup_printf("/memfd:%s (deleted)", parts[2]);
    int fd = g_strcmp0(target, expected) == 0 ? open(ours, O_RDWR | O_CLOEXEC) : -1;
    close(pinned);
    return fd;
}

char *window_file_open(const char *address) {
    int fd = forbidden ? -1 : open_by_name(address);
    if (fd < 0)
        return NULL;
    /* Reading a page that its owner has cut off would be fatal. */
    struct stat file;
    int seals = fcntl(fd, F_GET_SEALS);
    bool is_safe = seals >= 0 && (seals & F_SEAL_SHRINK) && fstat(fd, &file) == 0 && file.st_size >= WINDOW_BYTES;
    char *memory = is_safe ? map(fd) : NULL;
    close(fd);
    return memory;
}

void window_file_unmap(char *memory) {
    munmap(memory, WINDOW_BYTES);
}

void window_file_keep_only(char *memory, const Stretch *stretches, size_t count) {
    uint32_t page = getpagesize(), from = 0;
    for (size_t i = 0; i <= count; i++) {
        uint32_t to = i < count ? stretches[i].start & -page : WINDOW_BYTES;
        if (from < to)
            madvise(memory + from, to - from, MADV_REMOVE);
        if (i < count)
            from = MAX(from, (stretches[i].end + page - 1) & -page);
    }
}
