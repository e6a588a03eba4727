/* A reference-counted value that a tensor's element can point to: a string, a resource handle or a variant. */
#pragma once

#include <stdatomic.h>

#include "common/status.h"

typedef struct Object {
    atomic_long refs;
    void (*destroy)(struct Object *object);
} Object;

/* These two take anything that begins with an Object, and NULL. */
static inline void *object_ref(void *object) {
    if (object)
        atomic_fetch_add_explicit(&((Object *)object)->refs, 1, memory_order_relaxed);
    return object;
}

static inline void object_unref(void *pointer) {
    Object *object = pointer;
    if (object && atomic_fetch_sub_explicit(&object->refs, 1, memory_order_acq_rel) == 1)
        object->destroy(object);
}

static inline void object_unrefp(void *pointer) {
    object_unref(*(void **)pointer);
}

/* Declares a pointer whose reference is dropped at the end of the block. */
#define _unref_ _cleanup_(object_unrefp)

/* Immutable bytes, followed by a NUL that is not counted. In a tensor, NULL stands for the empty string. */
typedef struct String {
    Object object;
    size_t size;
    char data[];
} String;

/* With `data` NULL the caller fills in the bytes. */
String *string_new(const void *data, size_t size, Status *status);

static inline size_t string_size(const String *string) {
    return string ? string->size : 0;
}

static inline const char *string_data(const String *string) {
    return string ? string->data : "";
}
