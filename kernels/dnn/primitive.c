#include "kernels/dnn/primitive.h"

#include <string.h>

#include "kernels/parallel.h"

/* Room for every layer and pass of a large network at a few batch sizes. */
#define CACHE_CAPACITY 512

typedef struct CacheKey {
    PrimitiveDescribe describe;
    int threads; /* A primitive divides its work when it is made. */
    const void *bytes;
    size_t size;
} CacheKey;

typedef struct Operand {
    PrimitiveOperand outer;
    dnnl_memory_desc_t inner;
    dnnl_primitive_t reorder; /* NULL if the two layouts are the same. */
} Operand;

typedef struct Primitive {
    Object object;
    CacheKey key;
    GList link;
    dnnl_primitive_t handle; /* NULL records that there is none. */
    size_t scratch_size;
    int n_operands;
    Operand operands[];
} Primitive;

static struct {
    GMutex lock;
    dnnl_engine_t engine;
    GHashTable *primitives;
    GQueue by_last_use;
} cache;

static guint key_hash(const void *pointer) {
    const CacheKey *key = pointer;
    guint hash = key->threads;
    for (size_t i = 0; i < key->size; i += sizeof(int32_t))
        hash = hash * 31 + ((const uint8_t *)key->bytes)[i];
    return hash;
}

static gboolean key_equal(const void *left, const void *right) {
    const CacheKey *a = left, *b = right;
    return a->describe == b->describe && a->threads == b->threads && a->size == b->size &&
           memcmp(a->bytes, b->bytes, a->size) == 0;
}

static void primitive_destroy(Object *object) {
    Primitive *primitive = (Primitive *)object;
    for (int i = 0; i < primitive->n_operands; i++)
        dnnl_primitive_destroy(primitive->operands[i].reorder);
    dnnl_primitive_destroy(primitive->handle);
    g_free((void *)primitive->key.bytes);
    g_free(primitive);
}

typedef struct dnnl_primitive_desc Descriptor;
typedef struct dnnl_primitive_attr Attributes;
typedef struct dnnl_stream Stream;
DEFINE_CLEANUP(Descriptor, dnnl_primitive_desc_destroy)
DEFINE_CLEANUP(Attributes, dnnl_primitive_attr_destroy)
DEFINE_CLEANUP(Stream, dnnl_stream_destroy)

#define DNNL_TRY(expression) \
    do { \
        dnnl_status_t result_ = (expression); \
        if (result_ != dnnl_success) \
            return result_; \
    } while (0)

static dnnl_status_t instantiate(Primitive *primitive, const Descriptor *descriptor, dnnl_primitive_t *ret) {
    size_t scratch = dnnl_memory_desc_get_size(dnnl_primitive_desc_query_md(descriptor, dnnl_query_scratchpad_md, 0));
    primitive->scratch_size = MAX(primitive->scratch_size, scratch);
    return dnnl_primitive_create(ret, descriptor);
}

static dnnl_status_t build(Primitive *primitive, const PrimitiveSpec *spec) {
    _cleanup_(dnnl_primitive_attr_destroyp) Attributes *attributes = NULL;
    DNNL_TRY(dnnl_primitive_attr_create(&attributes));
    DNNL_TRY(dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user));

    _cleanup_(dnnl_primitive_desc_destroyp) Descriptor *forward = NULL, *backward = NULL;
    DNNL_TRY(dnnl_primitive_desc_create(&forward, &spec->forward, attributes, cache.engine, NULL));
    if (spec->is_backward)
        DNNL_TRY(dnnl_primitive_desc_create(&backward, &spec->backward, attributes, cache.engine, forward));
    const Descriptor *descriptor = backward ? backward : forward;

    const char *implementation;
    DNNL_TRY(dnnl_primitive_desc_query(descriptor, dnnl_query_impl_info_str, 0, &implementation));
    if (spec->declines && spec->declines(primitive->key.bytes, implementation))
        return dnnl_unimplemented;

    for (int i = 0; i < spec->n_operands; i++) {
        Operand *operand = &primitive->operands[i];
        operand->outer = spec->operands[i];
        operand->inner = *dnnl_primitive_desc_query_md(descriptor, dnnl_query_exec_arg_md, operand->outer.argument);
        const dnnl_memory_desc_t *outer = &operand->outer.layout, *inner = &operand->inner;
        if (dnnl_memory_desc_equal(outer, inner))
            continue;
        bool written = operand->outer.written;
        _cleanup_(dnnl_primitive_desc_destroyp) Descriptor *reorder = NULL;
        DNNL_TRY(dnnl_reorder_primitive_desc_create(&reorder, written ? inner : outer, cache.engine,
                                                    written ? outer : inner, cache.engine, attributes));
        DNNL_TRY(instantiate(primitive, reorder, &operand->reorder));
    }
    return instantiate(primitive, descriptor, &primitive->handle);
}

static dnnl_status_t primitive_new(const CacheKey *key, Primitive **ret) {
    g_autofree PrimitiveSpec *spec = g_new0(PrimitiveSpec, 1);
    bool described = key->describe(key->bytes, spec) == dnnl_success;
    _unref_ Primitive *primitive = g_malloc0(sizeof(Primitive) + spec->n_operands * sizeof(Operand));
    *primitive = (Primitive){{1, primitive_destroy}, *key, {primitive}, .n_operands = spec->n_operands};
    primitive->key.bytes = g_memdup2(key->bytes, key->size);
    /* Any other failure would happen again, so it is cached. */
    if (described && build(primitive, spec) == dnnl_out_of_memory)
        return dnnl_out_of_memory;
    *ret = g_steal_pointer(&primitive);
    return dnnl_success;
}

/* Leaves `ret` alone if the cache has no such primitive. */
static dnnl_status_t cache_find(const CacheKey *key, Primitive **ret) {
    LOCKED(&cache.lock);
    if (!cache.primitives) {
        /* oneDNN's own cache would keep alive what ours drops. */
        DNNL_TRY(dnnl_set_primitive_cache_capacity(0));
        DNNL_TRY(dnnl_engine_create(&cache.engine, dnnl_cpu, 0));
        cache.primitives = g_hash_table_new_full(key_hash, key_equal, NULL, object_unref);
    }
    Primitive *primitive = g_hash_table_lookup(cache.primitives, key);
    if (primitive) {
        g_queue_unlink(&cache.by_last_use, &primitive->link);
        g_queue_push_head_link(&cache.by_last_use, &primitive->link);
        *ret = object_ref(primitive);
    }
    return dnnl_success;
}

static void cache_add(Primitive *primitive) {
    LOCKED(&cache.lock);
    if (g_hash_table_contains(cache.primitives, &primitive->key))
        return;
    g_hash_table_insert(cache.primitives, &primitive->key, object_ref(primitive));
    g_queue_push_head_link(&cache.by_last_use, &primitive->link);
    if (cache.by_last_use.length > CACHE_CAPACITY) {
        Primitive *oldest = g_queue_pop_tail_link(&cache.by_last_use)->data;
        g_hash_table_remove(cache.primitives, &oldest->key);
    }
}

/* Generating code takes milliseconds, so it happens outside the lock. */
static dnnl_status_t primitive_get(const CacheKey *key, Primitive **ret) {
    DNNL_TRY(cache_find(key, ret));
    if (!*ret) {
        DNNL_TRY(primitive_new(key, ret));
        cache_add(*ret);
    }
    return dnnl_success;
}

typedef struct Arguments {
    int count;
    dnnl_exec_arg_t list[PRIMITIVE_MAX_OPERANDS + 1];
} Arguments;

static void arguments_clear(Arguments *arguments) {
    for (int i = 0; i < arguments->count; i++)
        dnnl_memory_destroy(arguments->list[i].memory);
}

static dnnl_status_t arguments_add(Arguments *arguments, int argument, const dnnl_memory_desc_t *layout, void *data) {
    dnnl_exec_arg_t *next = &arguments->list[arguments->count++];
    *next = (dnnl_exec_arg_t){argument};
    return dnnl_memory_create(&next->memory, layout, cache.engine, data);
}

static dnnl_status_t launch(dnnl_primitive_t handle, Stream *stream, Arguments *arguments, void *scratch) {
    const Descriptor *descriptor;
    DNNL_TRY(dnnl_primitive_get_primitive_desc(handle, &descriptor));
    const dnnl_memory_desc_t *layout = dnnl_primitive_desc_query_md(descriptor, dnnl_query_scratchpad_md, 0);
    DNNL_TRY(arguments_add(arguments, DNNL_ARG_SCRATCHPAD, layout, scratch));
    DNNL_TRY(dnnl_primitive_execute(handle, stream, arguments->count, arguments->list));
    return dnnl_stream_wait(stream);
}

static dnnl_status_t reorder(const Operand *operand, Stream *stream, void *outer, void *inner, void *scratch) {
    _cleanup_(arguments_clear) Arguments arguments = {0};
    bool written = operand->outer.written;
    DNNL_TRY(arguments_add(&arguments, written ? DNNL_ARG_TO : DNNL_ARG_FROM, &operand->outer.layout, outer));
    DNNL_TRY(arguments_add(&arguments, written ? DNNL_ARG_FROM : DNNL_ARG_TO, &operand->inner, inner));
    return launch(operand->reorder, stream, &arguments, scratch);
}

static dnnl_status_t execute(const Primitive *primitive, void *const *outer, void *const *inner, void *scratch) {
    _cleanup_(dnnl_stream_destroyp) Stream *stream = NULL;
    DNNL_TRY(dnnl_stream_create(&stream, cache.engine, dnnl_stream_default_flags));
    _cleanup_(arguments_clear) Arguments arguments = {0};
    const Operand *operands = primitive->operands;
    int count = primitive->n_operands;
    for (int i = 0; i < count; i++) {
        DNNL_TRY(arguments_add(&arguments, operands[i].outer.argument, &operands[i].inner, inner[i]));
        if (operands[i].reorder && !operands[i].outer.written)
            DNNL_TRY(reorder(&operands[i], stream, outer[i], inner[i], scratch));
    }
    DNNL_TRY(launch(primitive->handle, stream, &arguments, scratch));
    for (int i = 0; i < count; i++)
        if (operands[i].reorder && operands[i].outer.written)
            DNNL_TRY(reorder(&operands[i], stream, outer[i], inner[i], scratch));
    return dnnl_success;
}

static int check(dnnl_status_t result, Status *status) {
    if (result == dnnl_out_of_memory)
        return status_set(status, STATUS_RESOURCE_EXHAUSTED, "oneDNN ran out of memory");
    return result == dnnl_success ? 0 : status_set(status, STATUS_INTERNAL, "oneDNN failed with status %d", result);
}

int primitive_run(Call *call, PrimitiveDescribe describe, const void *key, size_t key_size, double nanoseconds,
                  void *const *buffers) {
    int threads = parallel_use_openmp(nanoseconds);
    _unref_ Primitive *primitive = NULL;
    TRY(check(primitive_get(&(CacheKey){describe, threads, key, key_size}, &primitive), call->status));
    if (!primitive->handle)
        return PRIMITIVE_UNAVAILABLE;

    void *inner[PRIMITIVE_MAX_OPERANDS] = {0};
    for (int i = 0; i < primitive->n_operands; i++) {
        const Operand *operand = &primitive->operands[i];
        inner[i] = operand->reorder ? call_scratch(call, dnnl_memory_desc_get_size(&operand->inner), 1) : buffers[i];
        if (!inner[i])
            return -1;
    }
    void *scratch = call_scratch(call, primitive->scratch_size, 1);
    if (!scratch)
        return -1;
    return check(execute(primitive, buffers, inner, scratch), call->status);
}
