/* A sharded save: each task writes a checkpoint of its own, and one task then makes them into one. */
#include "kernels/io/bundle.h"
#include "kernels/io/data-dirs.h"
#include "kernels/io/file-op.h"
#include "kernels/io/file.h"

typedef struct MergeOptions {
    bool delete_old_dirs, allow_missing_files;
} MergeOptions;

static int merge_init(const OpNode *node, void *state, Status *status) {
    *(MergeOptions *)state = (MergeOptions){attr_bool(node, "delete_old_dirs"), attr_bool(node, "allow_missing_files")};
    return 0;
}

typedef struct Merging {
    Arena *arena;
    Buffer *entries, *data_files; /* Of KeyedEntry and of char pointers. */
    Status *status;
} Merging;

/* A part that was cut short must not replace a whole checkpoint. */
static int add_data_file(Merging *merging, const Bundle *part, int shard, int64_t needed) {
    char *path = bundle_data_path(part->prefix, shard, part->shards, merging->arena, merging->status);
    INPUT_FILE(file);
    if (!path || file_open(&file, path, merging->status) < 0)
        return -1;
    if (file.size < needed)
        return status_set(merging->status, STATUS_DATA_LOSS, "%s is cut short", path);
    buffer_append(merging->data_files, &path, sizeof path);
    return 0;
}

static int add_part(Merging *merging, const Bundle *part) {
    int first_shard = (int)(merging->data_files->size / sizeof(char *)), used = 0;
    int64_t *needed = arena_new(merging->arena, int64_t, part->shards + 1, merging->status);
    if (!needed)
        return -1;
    for (size_t i = 0; i < part->entries.count; i++) {
        const TableRow *row = &part->entries.rows[i];
        Shape shape;
        BundleEntry *entry = bundle_decode_entry(part, row, &shape, merging->arena, merging->status);
        if (!entry)
            return -1;
        if (entry->n_slices == 0) {
            int64_t end = entry->size > INT64_MAX - entry->offset ? INT64_MAX : entry->offset + entry->size;
            needed[entry->shard_id] = MAX(needed[entry->shard_id], end);
            used = MAX(used, entry->shard_id + 1);
            entry->shard_id += first_shard;
        }
        buffer_append(merging->entries, &(KeyedEntry){row->key, entry}, sizeof(KeyedEntry));
    }
    if (first_shard + used >= BUNDLE_MAX_SHARDS)
        return status_invalid(merging->status, "A checkpoint must have fewer than %d data files", BUNDLE_MAX_SHARDS);
    /* The one data file of a part without tensors moves too, so that nothing is left behind. */
    for (int shard = 0; shard < (part->shards == 1 ? 1 : used); shard++)
        TRY(add_data_file(merging, part, shard, needed[shard]));
    return merging->entries->failed || merging->data_files->failed ? -1 : 0;
}

/* 1 if the prefixes lead to the same index. */
static int same_checkpoint(const char *a, const char *b, Status *status) {
    g_autofree char *index_a = g_strconcat(a, ".index", NULL), *index_b = g_strconcat(b, ".index", NULL);
    g_autofree char *resolved_a = data_path_resolve(index_a, status);
    g_autofree char *resolved_b = resolved_a ? data_path_resolve(index_b, status) : NULL;
    return resolved_b ? g_str_equal(resolved_a, resolved_b) : -1;
}

static int merge(Call *call) {
    const MergeOptions *options = call->state;
    const Tensor *prefixes = call->in[0];
    TRY(tensor_check_rank(prefixes, 1, "checkpoint_prefixes", call->status));
    ARENA(arena);
    BUFFER(entries, call->status);
    BUFFER(data_files, call->status);
    const char *destination = call_path(call, 1);
    Bundle *parts = destination ? arena_new(&arena, Bundle, prefixes->count, call->status) : NULL;
    if (!parts)
        return -1;
    int64_t count = 0;
    for (int64_t i = 0; i < prefixes->count; i++) {
        TRY(call_check_wanted(call));
        const char *prefix = data_path_from_string(tensor_object(prefixes, i), call->status);
        int same = prefix ? same_checkpoint(prefix, destination, call->status) : -1;
        TRY(same);
        if (same && prefixes->count > 1)
            return call_invalid(call, "Cannot merge %s into itself", prefix);
        STATUS(failure);
        if (bundle_open(prefix, &arena, &parts[count], &failure) == 0) {
            if (same)
                return 0;
            TRY(add_part(&(Merging){&arena, &entries, &data_files, call->status}, &parts[count++]));
        } else if (failure.code != STATUS_NOT_FOUND) {
            return status_copy(call->status, &failure);
        } else if (!options->allow_missing_files) {
            return call_invalid(call, "%s; all tasks that save must share this directory", failure.message);
        }
    }
    if (count == 0)
        return call_invalid(call, "None of the checkpoints to merge into %s exists", destination);

    BundleContents contents = {(KeyedEntry *)entries.data, entries.size / sizeof(KeyedEntry), (char **)data_files.data,
                               (int)(data_files.size / sizeof(char *))};
    TRY(bundle_publish(destination, &contents, &arena, call->status));
    for (int64_t i = 0; i < count; i++) {
        file_remove(parts[i].index_path);
        g_autofree char *directory = g_path_get_dirname(parts[i].index_path);
        if (options->delete_old_dirs)
            directory_remove(directory);
    }
    return 0;
}

/* ShardedFilename, and ShardedFilespec, which lacks the shard's number. */
static int sharded_name_cpu(Call *call) {
    for (int i = 0; i < call->n_in; i++)
        TRY(tensor_check_rank(call->in[i], 0, "Each input", call->status));
    BUFFER(name, call->status);
    buffer_append_string(&name, tensor_object(call->in[0], 0));
    if (call->n_in == 3)
        buffer_printf(&name, "-%05" PRId64, tensor_index(call->in[1], 0));
    else
        buffer_printf(&name, "-%s", "?????");
    buffer_printf(&name, "-of-%05" PRId64, tensor_index(call->in[call->n_in - 1], 0));
    return call_output(call, 0, SHAPE()) ? buffer_move_to(&name, call->out[0], 0) : -1;
}

OP_TABLE({"MergeV2Checkpoints", "checkpoint_prefixes: string, destination_prefix: string ->",
          "delete_old_dirs: bool = true; allow_missing_files: bool = false", OP_STATE(MergeOptions, merge_init),
          FILE_OP(merge)},
         {"ShardedFilename", "basename: string, shard: int32, num_shards: int32 -> filename: string",
          .cpu = sharded_name_cpu},
         {"ShardedFilespec", "basename: string, num_shards: int32 -> filename: string", .cpu = sharded_name_cpu}, );
