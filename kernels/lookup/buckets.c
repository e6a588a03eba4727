#include "kernels/lookup/buckets.h"

#include "common/memory.h"
#include "kernels/array/access.h"
#include "kernels/parallel.h"
#include "kernels/strings/hash.h"
#include "kernels/strings/span.h"

enum { TAG_EMPTY, TAG_DELETED, TAG_USED = 0x80 };

#define MIN_BUCKETS 4
#define MAX_BUCKETS ((int64_t)1 << 48)
/* Keys whose buckets are fetched into the cache together. */
#define BATCH 32

static inline uint8_t *tags_of(const Buckets *buckets) {
    return buckets->tags->data;
}

static inline uint8_t tag_for(uint64_t hash) {
    return TAG_USED | (uint8_t)(hash * MURMUR_MULTIPLIER >> 57);
}

static inline uint64_t hash_element(const Tensor *keys, int64_t index) {
    if (keys->dtype != DT_STRING)
        return (uint64_t)tensor_index(keys, index);
    Span text = tensor_span(keys, index);
    return hash_murmur(text.data, text.size);
}

static inline uint64_t hash_key(const BucketLayout *layout, const Tensor *keys, int64_t row) {
    if (layout->key_width == 1)
        return layout->empty_key ? hash_element(keys, row) : murmur_finish(hash_element(keys, row));
    uint64_t hash = 0;
    for (int64_t i = row * layout->key_width; i < (row + 1) * layout->key_width; i++)
        hash ^= hash_element(keys, i) + 0x9e3779b97f4a7800 + (hash << 10) + (hash >> 4);
    return hash;
}

inline bool rows_equal(const Tensor *a, int64_t a_row, const Tensor *b, int64_t b_row, int64_t width) {
    if (width == 1 && a->dtype == DT_INT64)
        return tensor_index(a, a_row) == tensor_index(b, b_row);
    if (a->dtype != DT_STRING)
        return memcmp(element_at(a, a_row * width), element_at(b, b_row * width), width * dtype_size(a->dtype)) == 0;
    for (int64_t i = 0; i < width; i++)
        if (!span_equal(span_of_string(tensor_object(a, a_row * width + i)),
                        span_of_string(tensor_object(b, b_row * width + i))))
            return false;
    return true;
}

static inline void copy_row(Tensor *to, int64_t to_row, const Tensor *from, int64_t from_row, int64_t width) {
    if (!to->borrows_elements && dtype_in(to->dtype, TYPES_OBJECT))
        for (int64_t i = 0; i < width; i++)
            tensor_set_object(to, to_row * width + i, object_ref(tensor_object(from, from_row * width + i)));
    else
        copy_item(element_at(to, to_row * width), element_at(from, from_row * width), width * dtype_size(to->dtype));
}

/* The key's bucket. Failing that BUCKET_NONE, and then `ret_free` is where the key would go. */
static inline int64_t probe(const Buckets *buckets, const Tensor *keys, int64_t row, uint64_t hash, int64_t *ret_free) {
    int64_t mask = buckets->count - 1, at = (int64_t)(hash & mask);
    *ret_free = BUCKET_NONE;
    for (int64_t step = 1; step <= buckets->count; at = (at + step++) & mask) {
        uint8_t tag = tags_of(buckets)[at];
        if (tag == tag_for(hash) && rows_equal(buckets->keys, at, keys, row, buckets->layout.key_width))
            return at;
        if (tag < TAG_USED && *ret_free == BUCKET_NONE)
            *ret_free = at;
        if (tag == TAG_EMPTY)
            break;
    }
    return BUCKET_NONE;
}

int64_t buckets_locate(const Buckets *buckets, const Tensor *keys, int64_t row) {
    int64_t unused;
    return probe(buckets, keys, row, hash_key(&buckets->layout, keys, row), &unused);
}

/* Hashes up to BATCH keys, and returns how many. */
static inline int64_t hash_ahead(const Buckets *buckets, const Tensor *keys, int64_t row, int64_t end,
                                 uint64_t *hashes) {
    int64_t count = MIN(end - row, BATCH);
    for (int64_t i = 0; i < count; i++) {
        hashes[i] = hash_key(&buckets->layout, keys, row + i);
        if (buckets->count == 0)
            continue;
        int64_t at = (int64_t)(hashes[i] & (buckets->count - 1));
        __builtin_prefetch(tags_of(buckets) + at);
        __builtin_prefetch(element_at(buckets->keys, at * buckets->layout.key_width));
        __builtin_prefetch(element_at(buckets->values, at * buckets->layout.value_width));
    }
    for (int64_t i = 0; keys->dtype == DT_STRING && buckets->count > 0 && i < count; i++) {
        int64_t at = (int64_t)(hashes[i] & (buckets->count - 1));
        if (tags_of(buckets)[at] == tag_for(hashes[i]))
            __builtin_prefetch(tensor_object(buckets->keys, at * buckets->layout.key_width));
    }
    return count;
}

typedef struct Search {
    const Buckets *buckets;
    const Tensor *keys, *fallback;
    Tensor *values;
} Search;

static void find_range(void *context, int64_t begin, int64_t end) {
    const Search *search = context;
    const Buckets *buckets = search->buckets;
    int64_t width = buckets->layout.value_width, unused;
    bool one_fallback = search->fallback->count == width;
    uint64_t hashes[BATCH];
    for (int64_t row = begin; row < end;)
        for (int64_t i = 0, count = hash_ahead(buckets, search->keys, row, end, hashes); i < count; i++, row++) {
            int64_t at = probe(buckets, search->keys, row, hashes[i], &unused);
            if (at == BUCKET_NONE)
                copy_row(search->values, row, search->fallback, one_fallback ? 0 : row, width);
            else
                copy_row(search->values, row, buckets->values, at, width);
        }
}

void buckets_find(const Buckets *buckets, const Tensor *keys, const Tensor *fallback, Tensor *values) {
    parallel_for(keys->count / buckets->layout.key_width, 15 + (double)buckets->layout.value_width / 4, find_range,
                 &(Search){buckets, keys, fallback, values});
    tensor_own_elements(values);
}

/* There must be a free bucket. */
static inline void put(Buckets *buckets, const Tensor *keys, const Tensor *values, int64_t row, uint64_t hash) {
    int64_t vacant, at = probe(buckets, keys, row, hash, &vacant);
    if (at == BUCKET_NONE) {
        at = vacant;
        buckets->used++;
        buckets->deleted -= tags_of(buckets)[at] == TAG_DELETED;
        tags_of(buckets)[at] = tag_for(hash);
        copy_row(buckets->keys, at, keys, row, buckets->layout.key_width);
    }
    copy_row(buckets->values, at, values, row, buckets->layout.value_width);
}

void buckets_swap(Buckets *a, Buckets *b) {
    size_t start = offsetof(Buckets, keys), size = sizeof(Buckets) - start;
    Buckets saved = *a;
    memcpy((char *)a + start, (char *)b + start, size);
    memcpy((char *)b + start, (char *)&saved + start, size);
}

void buckets_clear(Buckets *buckets) {
    Buckets old = {0};
    buckets_swap(buckets, &old);
    tensor_unref(old.keys);
    tensor_unref(old.values);
    tensor_unref(old.tags);
}

static Tensor *zeroed_matrix(DType dtype, int64_t rows, int64_t width, Status *status) {
    Tensor *matrix = tensor_new(dtype, SHAPE(rows, width), status);
    if (matrix) {
        memset(matrix->data, 0, tensor_bytes(matrix));
        matrix->borrows_elements = false;
    }
    return matrix;
}

int buckets_resize(Buckets *buckets, int64_t count, Status *status) {
    const BucketLayout *layout = &buckets->layout;
    _cleanup_(buckets_clear) Buckets old = {*layout, .count = count};
    if (!(old.tags = zeroed_matrix(DT_UINT8, count, 1, status)) ||
        !(old.keys = zeroed_matrix(layout->key_type, count, layout->key_width, status)) ||
        !(old.values = zeroed_matrix(layout->value_type, count, layout->value_width, status)))
        return status_prefix(status, "The table cannot grow to %" PRId64 " buckets", count);
    buckets_swap(buckets, &old);
    for (int64_t at = 0; layout->empty_key && at < count; at++)
        copy_row(buckets->keys, at, layout->empty_key, 0, layout->key_width);
    for (int64_t at = 0; at < old.count; at++)
        if (tags_of(&old)[at] >= TAG_USED)
            put(buckets, old.keys, old.values, at, hash_key(layout, old.keys, at));
    return 0;
}

static int make_writable(Tensor **tensor, Status *status) {
    if (!*tensor || tensor_exclusive(*tensor))
        return 0;
    Tensor *copy = tensor_copy(*tensor, status);
    if (!copy)
        return -1;
    tensor_unref(*tensor);
    *tensor = copy;
    return 0;
}

/* Prepares for writing `extra` new keys. */
static int make_room(Buckets *buckets, int64_t extra, Status *status) {
    float max_load = buckets->layout.max_load;
    int64_t wanted = buckets->used + extra, count = MAX(buckets->count, MIN_BUCKETS);
    while (count < MAX_BUCKETS && ((float)wanted > (float)count * max_load || wanted >= count))
        count *= 2;
    /* Deleted buckets lengthen the search for a missing key, so they may take only half of the spare room. */
    if (count != buckets->count || (double)(wanted + buckets->deleted) > (double)count * (1 + max_load) / 2)
        return buckets_resize(buckets, count, status);
    TRY(make_writable(&buckets->keys, status));
    return make_writable(&buckets->values, status);
}

int buckets_insert(Buckets *buckets, const Tensor *keys, const Tensor *values, Status *status) {
    int64_t end = keys->count / buckets->layout.key_width;
    TRY(memory_check(status));
    TRY(make_room(buckets, end, status));
    uint64_t hashes[BATCH];
    for (int64_t row = 0; row < end;)
        for (int64_t i = 0, count = hash_ahead(buckets, keys, row, end, hashes); i < count; i++, row++)
            put(buckets, keys, values, row, hashes[i]);
    return 0;
}

static void release_row(Tensor *tensor, int64_t row, int64_t width) {
    for (int64_t i = 0; dtype_in(tensor->dtype, TYPES_OBJECT) && i < width; i++)
        tensor_set_object(tensor, row * width + i, NULL);
}

static void vacate(Buckets *buckets, int64_t at) {
    const BucketLayout *layout = &buckets->layout;
    tags_of(buckets)[at] = TAG_DELETED;
    buckets->used--;
    buckets->deleted++;
    if (layout->deleted_key) {
        copy_row(buckets->keys, at, layout->deleted_key, 0, layout->key_width);
    } else {
        release_row(buckets->keys, at, layout->key_width);
        release_row(buckets->values, at, layout->value_width);
    }
}

int buckets_remove(Buckets *buckets, const Tensor *keys, Status *status) {
    TRY(make_writable(&buckets->keys, status));
    for (int64_t row = 0, end = keys->count / buckets->layout.key_width; row < end; row++) {
        int64_t at = buckets_locate(buckets, keys, row);
        if (at != BUCKET_NONE)
            vacate(buckets, at);
    }
    return 0;
}

void buckets_list(const Buckets *buckets, Tensor *keys, Tensor *values) {
    for (int64_t at = 0, row = 0; at < buckets->count; at++)
        if (tags_of(buckets)[at] >= TAG_USED) {
            copy_row(keys, row, buckets->keys, at, buckets->layout.key_width);
            copy_row(values, row++, buckets->values, at, buckets->layout.value_width);
        }
    tensor_own_elements(keys);
    tensor_own_elements(values);
}

int buckets_adopt(Buckets *buckets, Tensor *keys, Tensor *values, Status *status) {
    const BucketLayout *layout = &buckets->layout;
    if (!(buckets->tags = zeroed_matrix(DT_UINT8, keys->shape.dims[0], 1, status)) ||
        !(buckets->keys = tensor_copy(keys, status)))
        return -1;
    buckets->values = tensor_ref(values);
    buckets->count = keys->shape.dims[0];
    for (int64_t at = 0; at < buckets->count; at++)
        if (rows_equal(keys, at, layout->deleted_key, 0, layout->key_width)) {
            tags_of(buckets)[at] = TAG_DELETED;
            buckets->deleted++;
        } else if (!rows_equal(keys, at, layout->empty_key, 0, layout->key_width)) {
            tags_of(buckets)[at] = tag_for(hash_key(layout, keys, at));
            buckets->used++;
        }

    /* When TensorFlow updates a key that lies behind a deleted bucket, it leaves the old entry there too. */
    bool misplaced = false;
    for (int64_t at = 0; at < buckets->count; at++) {
        int64_t found = tags_of(buckets)[at] >= TAG_USED ? buckets_locate(buckets, keys, at) : at;
        if (found == BUCKET_NONE)
            misplaced = true;
        else if (found != at)
            vacate(buckets, at);
    }
    return misplaced ? buckets_resize(buckets, buckets->count, status) : 0;
}
