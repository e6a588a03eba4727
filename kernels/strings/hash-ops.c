#include "kernels/array/access.h"
#include "kernels/parallel.h"
#include "kernels/strings/hash.h"
#include "kernels/strings/span.h"

typedef enum Method { METHOD_MURMUR, METHOD_FINGERPRINT, METHOD_KEYED } Method;

typedef struct Hasher {
    Method method;
    uint64_t buckets, key[2];
} Hasher;

static int hasher_init(const OpNode *node, void *state, Status *status) {
    Hasher *hasher = state;
    hasher->method = *(const Method *)node->op->variant;
    if (attr_int(node, "num_buckets") < 1)
        return status_invalid(status, "num_buckets must be positive");
    hasher->buckets = attr_int(node, "num_buckets");
    if (hasher->method != METHOD_KEYED)
        return 0;
    const AttrList *key = attr_list(node, "key");
    if (key->n_i != 2)
        return status_invalid(status, "Key must have 2 elements, not %zu", key->n_i);
    memcpy(hasher->key, key->i, sizeof hasher->key);
    return 0;
}

static void hash_range(void *context, int64_t begin, int64_t end) {
    const Call *call = context;
    const Hasher *hasher = call->state;
    for (int64_t i = begin; i < end; i++) {
        Span text = tensor_span(call->in[0], i);
        uint64_t hash = hasher->method == METHOD_FINGERPRINT ? hash_fingerprint(text.data, text.size)
                        : hasher->method == METHOD_KEYED     ? hash_keyed(hasher->key, text.data, text.size)
                                                             : hash_murmur(text.data, text.size);
        ((uint64_t *)call->out[0]->data)[i] = hash % hasher->buckets;
    }
}

static int hash_bucket_cpu(Call *call) {
    if (!call_output(call, 0, &call->in[0]->shape))
        return -1;
    parallel_for(call->in[0]->count, 15, hash_range, call);
    return 0;
}

typedef struct Slices {
    const Tensor *data;
    int64_t width;
    uint64_t *of_strings, *out;
} Slices;

/* A slice of several strings stands for their fingerprints. */
static void fingerprint_range(void *context, int64_t begin, int64_t end) {
    const Slices *slices = context;
    int64_t width = slices->width;
    for (int64_t row = begin; row < end; row++) {
        if (!slices->of_strings) {
            slices->out[row] =
                hash_fingerprint(element_at(slices->data, row * width), width * dtype_size(slices->data->dtype));
            continue;
        }
        uint64_t *own = slices->of_strings + row * width;
        for (int64_t i = 0; i < width; i++) {
            Span text = tensor_span(slices->data, row * width + i);
            own[i] = hash_fingerprint(text.data, text.size);
        }
        slices->out[row] = width == 1 ? *own : hash_fingerprint((char *)own, width * sizeof *own);
    }
}

static int fingerprint_cpu(Call *call) {
    const Tensor *data = call->in[0];
    TRY(tensor_check_rank(call->in[1], 0, "method", call->status));
    Span method = tensor_span(call->in[1], 0);
    if (!span_equal(method, SPAN("farmhash64")))
        return call_invalid(call, "Unsupported fingerprint method '%.*s'; use farmhash64", SPAN_SHOWN(method));
    TRY(check_min_rank(data, 1, "data", call->status));
    int64_t rows = data->shape.dims[0];
    if (!call_output(call, 0, SHAPE(rows, sizeof(uint64_t))))
        return -1;
    Slices slices = {data, shape_product(&data->shape, 1, data->shape.rank), .out = call->out[0]->data};
    if (data->dtype == DT_STRING && !(slices.of_strings = call_scratch(call, data->count, sizeof(uint64_t))))
        return -1;
    parallel_for(rows, 10 + (double)slices.width * (slices.of_strings ? 10 : 0.5), fingerprint_range, &slices);
    return 0;
}

#define HASHES(method) .variant = &(const Method){method}, OP_STATE(Hasher, hasher_init), .cpu = hash_bucket_cpu

OP_TABLE({"StringToHashBucket", "string_tensor: string -> output: int64", "num_buckets: int", HASHES(METHOD_MURMUR)},
         {"StringToHashBucketFast", "input: string -> output: int64", "num_buckets: int", HASHES(METHOD_FINGERPRINT)},
         {"StringToHashBucketStrong", "input: string -> output: int64", "num_buckets: int; key: list(int)",
          HASHES(METHOD_KEYED)},
         {"Fingerprint", "data: T, method: string -> fingerprint: uint8", .types = TYPES_WITH_ZERO,
          .cpu = fingerprint_cpu}, );
