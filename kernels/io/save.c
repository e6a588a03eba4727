#include <string.h>

#include "common/proto.h"
#include "common/varint.h"
#include "kernels/array/access.h"
#include "kernels/collections/variant-proto.h"
#include "kernels/io/bundle.h"
#include "kernels/io/checksum.h"
#include "kernels/io/file-op.h"
#include "kernels/io/file.h"
#include "kernels/io/slice.h"
#include "kernels/tensor-proto.h"

/* Small enough that the write finds in the cache what the checksum has just read. */
#define PIECE_BYTES (512 << 10)
#define FIRST_TENSOR 3
#define WORTH_A_SPOOL_BYTES (16 << 20)

typedef struct Saving {
    Call *call;
    Arena *arena;
    Draft *data;
    uint32_t checksum;
    BundleContents contents;
} Saving;

static int write_summed(Saving *saving, const void *data, size_t size) {
    for (size_t done = 0; done < size; done += PIECE_BYTES) {
        size_t piece = MIN(size - done, PIECE_BYTES);
        if (piece == PIECE_BYTES)
            TRY(call_check_wanted(saving->call));
        saving->checksum = checksum_extend(saving->checksum, (const char *)data + done, piece);
        TRY(draft_write(saving->data, (const char *)data + done, piece));
    }
    return 0;
}

/* The lengths, their checksum, and then the bytes. */
static int write_strings(Saving *saving, const Tensor *tensor) {
    BUFFER(lengths, saving->call->status);
    for (int64_t i = 0; i < tensor->count; i++) {
        size_t size = string_size(tensor_object(tensor, i));
        buffer_append_varint(&lengths, size);
        saving->checksum = bundle_checksum_length(saving->checksum, size);
    }
    if (lengths.failed)
        return -1;
    TRY(draft_write(saving->data, lengths.data, lengths.size));
    TRY(write_summed(saving, &(uint32_t){checksum_mask(saving->checksum)}, 4));
    for (int64_t i = 0; i < tensor->count; i++)
        TRY(write_summed(saving, string_data(tensor_object(tensor, i)), string_size(tensor_object(tensor, i))));
    return 0;
}

/* For each element: its length, its encoding, and the checksum so far, which counts a length as 8 bytes. */
static int write_variants(Saving *saving, const Tensor *tensor) {
    _cleanup_(tensor_unrefp) Tensor *encoded = variants_encode(tensor, saving->call->status);
    for (int64_t i = 0; encoded && i < encoded->count; i++) {
        const String *string = tensor_object(encoded, i);
        uint64_t size = string_size(string);
        uint8_t length[VARINT_MAX_BYTES];
        TRY(draft_write(saving->data, length, varint_write(length, size) - length));
        saving->checksum = checksum_extend(saving->checksum, &size, sizeof size);
        TRY(write_summed(saving, string_data(string), size));
        TRY(write_summed(saving, &(uint32_t){checksum_mask(saving->checksum)}, 4));
    }
    return encoded ? 0 : -1;
}

static BundleEntry *add_entry(Saving *saving, Bytes key, DType dtype, const Shape *shape) {
    BundleEntry *entry = proto_new(saving->arena, bundle_entry, saving->call->status);
    if (!entry || !(entry->shape = shape_to_proto(shape, saving->arena, saving->call->status)))
        return NULL;
    entry->dtype = (int32_t)dtype;
    saving->contents.entries[saving->contents.n_entries++] = (KeyedEntry){key, entry};
    return entry;
}

/* Lists the slice under `key`, and changes that to the key of its data. */
static int add_slice(Saving *saving, const String *spec, const Tensor *tensor, Bytes *key) {
    Status *status = saving->call->status;
    Slice slice;
    TRY(slice_parse(spec, &slice, status));
    TRY(check_shape(tensor, &slice.shape, "To match its slice, the tensor", status));
    if (shape_equal(&slice.shape, &slice.whole))
        return 0;
    BundleEntry *entry = add_entry(saving, *key, tensor->dtype, &slice.whole);
    if (!entry || !(entry->slices = arena_new(saving->arena, BundleSlice *, 1, status)) ||
        !(entry->slices[0] = slice_to_proto(&slice, saving->arena, status)))
        return -1;
    entry->n_slices = 1;
    return slice_key(&slice, *key, saving->arena, key, status);
}

static int save_tensor(Saving *saving, String *name, const String *spec, const Tensor *tensor) {
    if (string_size(name) == 0)
        return call_invalid(saving->call, "A tensor's name cannot be empty");
    if (!dtype_in(tensor->dtype, TYPES_WITH_ZERO) && (tensor->dtype != DT_VARIANT || string_size(spec) > 0))
        return status_set(saving->call->status, STATUS_UNIMPLEMENTED, "flowd cannot save a %s tensor",
                          dtype_name(tensor->dtype));
    Bytes key = {name->size, (uint8_t *)name->data};
    if (string_size(spec) > 0)
        TRY(add_slice(saving, spec, tensor, &key));
    BundleEntry *entry = add_entry(saving, key, tensor->dtype, &tensor->shape);
    if (!entry)
        return -1;
    entry->offset = saving->data->file.size;
    saving->checksum = 0;
    TRY(tensor->dtype == DT_STRING    ? write_strings(saving, tensor)
        : tensor->dtype == DT_VARIANT ? write_variants(saving, tensor)
                                      : write_summed(saving, tensor->data, tensor_bytes(tensor)));
    entry->size = saving->data->file.size - entry->offset;
    entry->crc32c = checksum_mask(saving->checksum);
    return 0;
}

static int save(Call *call) {
    int count = call->n_in - FIRST_TENSOR;
    TRY(check_shape(call->in[1], SHAPE(count), "tensor_names", call->status));
    TRY(check_shape(call->in[2], SHAPE(count), "shape_and_slices", call->status));
    ARENA(arena);
    DRAFT(data, call->status);
    Saving saving = {call, &arena, &data, .contents = {.data_files = &data.temporary, .shards = 1}};
    const char *prefix = call_path(call, 0), *path;
    if (!prefix || !(path = bundle_data_path(prefix, 0, 1, &arena, call->status)) ||
        !(saving.contents.entries = arena_new(&arena, KeyedEntry, 2 * count, call->status)))
        return -1;
    TRY(draft_open(&data, path));
    size_t bytes = 0;
    for (int i = FIRST_TENSOR; i < call->n_in; i++)
        bytes += tensor_bytes(call->in[i]);
    data.spool = bytes >= WORTH_A_SPOOL_BYTES ? spool_new(data.file.fd) : NULL;
    for (int i = 0; i < count; i++) {
        String *name = tensor_object(call->in[1], i);
        if (save_tensor(&saving, name, tensor_object(call->in[2], i), call->in[FIRST_TENSOR + i]) < 0)
            return status_prefix(call->status, "Cannot save '%.500s'", string_data(name));
    }
    TRY(draft_sync(&data));
    return bundle_publish(prefix, &saving.contents, &arena, call->status);
}

OP_TABLE({"SaveV2", "prefix: string, tensor_names: string, shape_and_slices: string, tensors: dtypes[] ->",
          FILE_OP(save)}, );
