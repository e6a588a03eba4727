/* Small language helpers that every file uses. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define _cleanup_(function) __attribute__((cleanup(function)))
#define _printf_(format_index, first_argument) __attribute__((format(printf, format_index, first_argument)))

/* Defines `function`p, for use with _cleanup_. */
#define DEFINE_CLEANUP(type, function) \
    static inline void function##p(type **pointer) { \
        function(*pointer); \
    }

#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* Returns -1 from the calling function if the expression, which has filled in a Status, is negative. */
#define TRY(expression) \
    do { \
        if (G_UNLIKELY((expression) < 0)) \
            return -1; \
    } while (0)

/* Holds a GMutex until the end of the block. */
#define LOCKED(mutex) G_GNUC_UNUSED g_autoptr(GMutexLocker) G_PASTE(locker, __LINE__) = g_mutex_locker_new(mutex)
/* The same for a GRecMutex. */
#define REC_LOCKED(mutex) \
    G_GNUC_UNUSED g_autoptr(GRecMutexLocker) G_PASTE(locker, __LINE__) = g_rec_mutex_locker_new(mutex)
