#include "kernels/object.h"

#include <string.h>

#include "common/memory.h"

static void string_destroy(Object *object) {
    memory_free_piece(object, sizeof(String) + ((String *)object)->size + 1);
}

String *string_new(const void *data, size_t size, Status *status) {
    String *string = memory_alloc_piece(MIN(size, SIZE_MAX / 2) + sizeof(String) + 1, status);
    if (!string)
        return NULL;
    *string = (String){{1, string_destroy}, size};
    if (data)
        memcpy(string->data, data, size);
    string->data[size] = '\0';
    return string;
}
