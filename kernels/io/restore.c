#include "kernels/io/restore.h"

#include "common/varint.h"
#include "kernels/array/region.h"
#include "kernels/collections/variant-proto.h"
#include "kernels/io/bundle.h"
#include "kernels/io/checksum.h"
#include "kernels/io/file-op.h"
#include "kernels/io/file.h"
#include "kernels/io/slice.h"
#include "kernels/parallel.h"

/* One thread reads as much at a time as the checksum then finds in the cache. A team needs more to share. */
#define PIECE_BYTES (256 << 10)
#define TEAM_PIECE_BYTES (8 << 20)
/* Data files that are open at once. */
#define OPEN_FILES 32

typedef struct Restoring {
    Call *call;
    Status *status;
    Arena arena;
    Bundle bundle;
    File files[OPEN_FILES];
    int shard_of_file[OPEN_FILES];
} Restoring;

static void restoring_clear(Restoring *restoring) {
    for (int i = 0; i < OPEN_FILES; i++)
        file_close(&restoring->files[i]);
    arena_clear(&restoring->arena);
}

/* The file that holds all of the entry's bytes. */
static const File *data_file(Restoring *restoring, const BundleEntry *entry) {
    int slot = entry->shard_id % OPEN_FILES;
    File *file = &restoring->files[slot];
    if (!file->path || restoring->shard_of_file[slot] != entry->shard_id) {
        file_close(file);
        const char *path = bundle_data_path(restoring->bundle.prefix, entry->shard_id, restoring->bundle.shards,
                                            &restoring->arena, restoring->status);
        if (!path || file_open(file, path, restoring->status) < 0)
            return NULL;
        restoring->shard_of_file[slot] = entry->shard_id;
    }
    if (entry->size <= file->size - entry->offset)
        return file;
    status_set(restoring->status, STATUS_DATA_LOSS, "%s is cut short", file->path);
    return NULL;
}

static int damaged(Restoring *restoring, const File *file) {
    return status_set(restoring->status, STATUS_DATA_LOSS, "Checksum does not match: %s is damaged", file->path);
}

static int read_numbers(Restoring *restoring, const File *file, const BundleEntry *entry, char *data) {
    int64_t most = entry->size >= TEAM_PIECE_BYTES && parallel_threads(1e6) > 1 ? TEAM_PIECE_BYTES : PIECE_BYTES;
    uint32_t checksum = 0;
    for (int64_t done = 0; done < entry->size; done += most) {
        int64_t piece = MIN(entry->size - done, most);
        TRY(call_check_wanted(restoring->call));
        TRY(file_read(file, data + done, piece, entry->offset + done, restoring->status));
        checksum = checksum_extend(checksum, data + done, piece);
    }
    return checksum_mask(checksum) == entry->crc32c ? 0 : damaged(restoring, file);
}

/* The lengths, their checksum, and then the bytes. The entry's checksum covers all three. */
static int read_strings(Restoring *restoring, const File *file, const BundleEntry *entry, Tensor *tensor) {
    _unref_ String *stored = string_new(NULL, entry->size, restoring->status);
    if (!stored || file_read(file, stored->data, entry->size, entry->offset, restoring->status) < 0)
        return -1;
    const uint8_t *lengths = (uint8_t *)stored->data, *in = lengths, *end = in + entry->size;
    uint64_t length, total = 4;
    uint32_t checksum = 0;
    for (int64_t i = 0; i < tensor->count; i++) {
        if (!varint_read(&in, end, &length) || __builtin_add_overflow(total, length, &total))
            return damaged(restoring, file);
        checksum = bundle_checksum_length(checksum, length);
    }
    if (total != (uint64_t)(end - in) || checksum_mask(checksum_extend(checksum, in, total)) != entry->crc32c)
        return damaged(restoring, file);
    in += 4;
    for (int64_t i = 0; i < tensor->count && varint_read(&lengths, end, &length); i++, in += length)
        TRY(tensor_set_string(tensor, i, in, length, restoring->status));
    return 0;
}

/* For each element: its length, its encoding, and the checksum so far, which counts a length as 8 bytes. */
static int read_variants(Restoring *restoring, const File *file, const BundleEntry *entry, Tensor *tensor) {
    _unref_ String *stored = string_new(NULL, entry->size, restoring->status);
    if (!stored || file_read(file, stored->data, entry->size, entry->offset, restoring->status) < 0)
        return -1;
    const uint8_t *in = (uint8_t *)stored->data, *end = in + entry->size;
    uint32_t checksum = 0;
    for (int64_t i = 0; i < tensor->count; i++) {
        uint64_t length;
        if (!varint_read(&in, end, &length) || end - in < 4 || length > (uint64_t)(end - in - 4))
            return damaged(restoring, file);
        checksum = checksum_extend(checksum_extend(checksum, &length, sizeof length), in, length);
        if (memcmp(in + length, &(uint32_t){checksum_mask(checksum)}, 4) != 0)
            return damaged(restoring, file);
        TRY(variant_decode(tensor, i, in, length, restoring->status));
        checksum = checksum_extend(checksum, in + length, 4);
        in += length + 4;
    }
    return in == end && checksum_mask(checksum) == entry->crc32c ? 0 : damaged(restoring, file);
}

/* Checks the entry against its shape and its file, before memory is allocated on its word. */
static const File *locate(Restoring *restoring, const BundleEntry *entry, const Shape *shape) {
    int64_t count = shape_product(shape, 0, shape->rank), size = (int64_t)dtype_size(entry->dtype);
    if (dtype_in(entry->dtype, TYPES_OBJECT) ? entry->size >= count
                                             : entry->size % size == 0 && entry->size / size == count)
        return data_file(restoring, entry);
    status_set(restoring->status, STATUS_DATA_LOSS, "Its size does not fit its shape");
    return NULL;
}

static int read_tensor(Restoring *restoring, const BundleEntry *entry, const Shape *shape, Tensor **ret) {
    const File *file = locate(restoring, entry, shape);
    if (!file || !(*ret = tensor_new(entry->dtype, shape, restoring->status)))
        return -1;
    return entry->dtype == DT_STRING    ? read_strings(restoring, file, entry, *ret)
           : entry->dtype == DT_VARIANT ? read_variants(restoring, file, entry, *ret)
                                        : read_numbers(restoring, file, entry, (*ret)->data);
}

/* A stored slice, and what it has in common with the wanted one. */
typedef struct Piece {
    const BundleEntry *entry;
    Slice stored, common;
} Piece;

static void select_common(Region *region, Tensor *tensor, const Slice *held, const Slice *common) {
    region_init(region, tensor);
    for (int i = 0; i < held->shape.rank; i++)
        region_narrow(region, i, common->start[i] - held->start[i], common->shape.dims[i], 1);
}

static int read_piece(Restoring *restoring, const Piece *piece, const Slice *wanted, Tensor *out) {
    const Shape *shape = &piece->stored.shape;
    Region to, from;
    select_common(&to, out, wanted, &piece->common);
    bool is_whole_rows = shape_equal(shape, &piece->common.shape) &&
                         shape_product(shape, 1, shape->rank) == shape_product(&out->shape, 1, shape->rank);
    if (is_whole_rows && out->dtype != DT_STRING) {
        const File *file = locate(restoring, piece->entry, shape);
        return file ? read_numbers(restoring, file, piece->entry, element_at(out, to.offset)) : -1;
    }
    _cleanup_(tensor_unrefp) Tensor *stored = NULL;
    TRY(read_tensor(restoring, piece->entry, shape, &stored));
    select_common(&from, stored, &piece->stored, &piece->common);
    region_copy(&to, &from);
    return 0;
}

static int find_slice_entry(Restoring *restoring, Bytes name, const BundleEntry *whole, Piece *piece) {
    Bytes key;
    Shape shape;
    TRY(slice_key(&piece->stored, name, &restoring->arena, &key, restoring->status));
    const TableRow *row = table_find(&restoring->bundle.entries, key);
    if (row &&
        !(piece->entry = bundle_decode_entry(&restoring->bundle, row, &shape, &restoring->arena, restoring->status)))
        return -1;
    if (!row || piece->entry->n_slices > 0 || piece->entry->dtype != whole->dtype ||
        !shape_equal(&shape, &piece->stored.shape))
        return status_set(restoring->status, STATUS_DATA_LOSS, "The index lists a slice that it does not hold");
    return 0;
}

/* Appends the Pieces that make up `wanted`, each element exactly once. */
static int find_pieces(Restoring *restoring, Bytes name, const BundleEntry *entry, const Slice *wanted,
                       Buffer *pieces) {
    int64_t missing = shape_product(&wanted->shape, 0, wanted->shape.rank);
    for (size_t i = 0; i < MAX(entry->n_slices, 1); i++) {
        Piece piece = {entry, slice_of_all(&wanted->whole)};
        if (entry->n_slices > 0)
            TRY(slice_from_proto(entry->slices[i], &wanted->whole, &piece.stored, restoring->status));
        if (!slice_intersect(&piece.stored, wanted, &piece.common))
            continue;
        if (entry->n_slices > 0)
            TRY(find_slice_entry(restoring, name, entry, &piece));
        TRY(call_check_wanted(restoring->call));
        Slice overlap;
        for (size_t j = 0; j < pieces->size / sizeof piece; j++)
            if (slice_intersect(&((Piece *)pieces->data)[j].common, &piece.common, &overlap))
                return status_invalid(restoring->status, "Its slices overlap");
        buffer_append(pieces, &piece, sizeof piece);
        if (pieces->failed)
            return -1;
        missing -= shape_product(&piece.common.shape, 0, piece.common.shape.rank);
    }
    return missing ? status_invalid(restoring->status, "The saved slices do not cover the wanted part") : 0;
}

static int restore_tensor(Restoring *restoring, int index, const String *name, const String *spec) {
    Call *call = restoring->call;
    Bytes key = {string_size(name), (uint8_t *)string_data(name)};
    const TableRow *row = table_find(&restoring->bundle.entries, key);
    if (!row)
        return status_set(call->status, STATUS_NOT_FOUND, "Key %.*s not found in checkpoint", KEY_TEXT(key));
    Shape shape;
    const BundleEntry *entry = bundle_decode_entry(&restoring->bundle, row, &shape, &restoring->arena, call->status);
    if (!entry)
        return -1;
    DType dtype = call->kernel->output_types[index];
    if (entry->dtype != (int32_t)dtype)
        return call_invalid(call, "It was saved as %s, not %s", dtype_name(entry->dtype), dtype_name(dtype));
    if (!dtype_in(dtype, TYPES_WITH_ZERO) && (dtype != DT_VARIANT || entry->n_slices > 0 || string_size(spec) > 0))
        return status_set(call->status, STATUS_UNIMPLEMENTED, "flowd cannot restore a %s tensor", dtype_name(dtype));
    Slice wanted = slice_of_all(&shape);
    if (string_size(spec) > 0)
        TRY(slice_parse(spec, &wanted, call->status));
    if (!shape_equal(&wanted.whole, &shape))
        return call_invalid(call, "It was saved with shape %s, not %s", SHAPE_TEXT(&shape), SHAPE_TEXT(&wanted.whole));
    if (entry->n_slices == 0 && shape_equal(&wanted.shape, &shape))
        return read_tensor(restoring, entry, &shape, &call->out[index]);

    BUFFER(pieces, call->status);
    TRY(find_pieces(restoring, key, entry, &wanted, &pieces));
    Tensor *out = call_output(call, index, &wanted.shape);
    if (!out)
        return -1;
    tensor_own_elements(out); /* The pieces are gone before the call ends. */
    for (size_t i = 0; i < pieces.size / sizeof(Piece); i++)
        TRY(read_piece(restoring, (Piece *)pieces.data + i, &wanted, out));
    return 0;
}

int restore_outputs(Call *call, const Tensor *names, const Tensor *slices) {
    _cleanup_(restoring_clear) Restoring restoring = {call, call->status};
    const char *prefix = call_path(call, 0);
    if (!prefix)
        return -1;
    TRY(bundle_open(prefix, &restoring.arena, &restoring.bundle, call->status));
    for (int i = 0; i < call->n_out; i++) {
        const String *name = tensor_object(names, i);
        if (restore_tensor(&restoring, i, name, slices ? tensor_object(slices, i) : NULL) < 0)
            return status_prefix(call->status, "Cannot restore '%.500s' from %s", string_data(name), prefix);
    }
    return 0;
}

static int restore(Call *call) {
    TRY(check_shape(call->in[1], SHAPE(call->n_out), "tensor_names", call->status));
    TRY(check_shape(call->in[2], SHAPE(call->n_out), "shape_and_slices", call->status));
    return restore_outputs(call, call->in[1], call->in[2]);
}

OP_TABLE({"RestoreV2", "prefix: string, tensor_names: string, shape_and_slices: string -> tensors: dtypes[]",
          FILE_OP(restore)}, );
