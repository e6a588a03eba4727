#include "kernels/io/slice.h"

#include <errno.h>
#include <string.h>

#include "common/proto.h"

Slice slice_of_all(const Shape *whole) {
    Slice slice = {*whole, *whole};
    for (int i = 0; i < whole->rank; i++)
        slice.unbounded[i] = true;
    return slice;
}

static bool bound_axis(Slice *slice, int axis, int64_t start, int64_t length) {
    slice->start[axis] = start;
    slice->shape.dims[axis] = length;
    slice->unbounded[axis] = false;
    return start >= 0 && length >= 0 && length <= slice->whole.dims[axis] - start;
}

static bool take_character(const char **text, char wanted) {
    bool found = **text == wanted;
    *text += found;
    return found;
}

static bool take_number(const char **text, int64_t *ret) {
    if (!g_ascii_isdigit(**text))
        return false;
    errno = 0;
    *ret = g_ascii_strtoll(*text, (char **)text, 10);
    return errno == 0;
}

static bool parse(const char *text, const char *end, Slice *slice) {
    Shape whole = {0};
    while (strchr(text, ' '))
        if (whole.rank == SHAPE_MAX_RANK || !take_number(&text, &whole.dims[whole.rank++]) ||
            !take_character(&text, ' '))
            return false;
    *slice = slice_of_all(&whole);
    for (int axis = 0; axis < whole.rank; axis++) {
        int64_t start, length;
        if (axis > 0 && !take_character(&text, ':'))
            return false;
        if (!take_character(&text, '-') && !(take_number(&text, &start) && take_character(&text, ',') &&
                                             take_number(&text, &length) && bound_axis(slice, axis, start, length)))
            return false;
    }
    return text == end;
}

int slice_parse(const String *spec, Slice *ret, Status *status) {
    if (!parse(string_data(spec), string_data(spec) + string_size(spec), ret))
        return status_invalid(status, "'%.200s' is not a shape and a slice within it, such as '4 6 0,2:-'",
                              string_data(spec));
    return shape_count(&ret->whole, status) < 0 ? -1 : 0;
}

int slice_from_proto(const BundleSlice *proto, const Shape *whole, Slice *ret, Status *status) {
    *ret = slice_of_all(whole);
    bool fits = proto->n_extent == (size_t)whole->rank;
    for (int i = 0; fits && i < whole->rank; i++)
        if (proto->extent[i]->bound_case == BUNDLE_EXTENT__BOUND_LENGTH)
            fits = bound_axis(ret, i, proto->extent[i]->start, proto->extent[i]->length);
    return fits ? 0 : status_set(status, STATUS_DATA_LOSS, "A slice lies outside the shape %s", SHAPE_TEXT(whole));
}

BundleSlice *slice_to_proto(const Slice *slice, Arena *arena, Status *status) {
    BundleSlice *proto = proto_new(arena, bundle_slice, status);
    if (!proto || !(proto->extent = proto_new_list(arena, bundle_extent, slice->shape.rank, status)))
        return NULL;
    proto->n_extent = slice->shape.rank;
    for (int i = 0; i < slice->shape.rank; i++)
        if (!slice->unbounded[i]) {
            proto->extent[i]->start = slice->start[i];
            proto->extent[i]->bound_case = BUNDLE_EXTENT__BOUND_LENGTH;
            proto->extent[i]->length = slice->shape.dims[i];
        }
    return proto;
}

/* Big-endian two's complement in n bytes, with the first n bits inverted, so that the bytes sort like the numbers. */
static uint8_t *write_ordered(uint8_t *out, int64_t value) {
    int size = (63 - __builtin_clrsbll(value)) / 7 + 1;
    for (int i = 0; i < size; i++)
        out[i] = (uint8_t)(value >> MIN(8 * (size - 1 - i), 63));
    for (int bit = 0; bit < size; bit++)
        out[bit / 8] ^= 0x80 >> bit % 8;
    return out + size;
}

int slice_key(const Slice *slice, Bytes name, Arena *arena, Bytes *ret, Status *status) {
    uint8_t *key = arena_alloc(arena, 2 * name.len + 5 + 20 * slice->shape.rank, 1, status), *out = key;
    if (!key)
        return -1;
    *out++ = 0;
    /* The bytes 00 and ff are followed by their complement, and 00 01 ends the name. */
    for (size_t i = 0; i < name.len; i++) {
        *out++ = name.data[i];
        if (name.data[i] == 0 || name.data[i] == 0xff)
            *out++ = ~name.data[i];
    }
    out = mempcpy(out, (uint8_t[]){0, 1, /* The size of the rank: */ 1, slice->shape.rank}, 4);
    for (int i = 0; i < slice->shape.rank; i++)
        out = write_ordered(write_ordered(out, slice->start[i]), slice->unbounded[i] ? -1 : slice->shape.dims[i]);
    *ret = (Bytes){out - key, key};
    return 0;
}

bool slice_intersect(const Slice *a, const Slice *b, Slice *ret) {
    ret->shape.rank = a->shape.rank;
    for (int i = 0; i < a->shape.rank; i++) {
        ret->start[i] = MAX(a->start[i], b->start[i]);
        ret->shape.dims[i] = MIN(a->start[i] + a->shape.dims[i], b->start[i] + b->shape.dims[i]) - ret->start[i];
        if (ret->shape.dims[i] <= 0)
            return false;
    }
    return true;
}
