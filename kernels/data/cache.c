/* A cache is filled by the first pass that reaches the end, and read by those that start later.
 *
 * A cache file is FILENAME.flowd-cache. It is a TFRecord file: CACHE_SIGNATURE, and then a TensorProto for each
 * component of each element. It appears only when it is complete. */
#include "kernels/data/backlog.h"
#include "kernels/io/data-dirs.h"
#include "kernels/io/records.h"
#include "kernels/tensor-proto.h"

#define CACHE_SIGNATURE "flowd dataset cache 1"

/* A dataset's `shared`. */
typedef struct Cache {
    Object object;
    char *path; /* NULL if it is in memory. */
    GMutex lock;
    bool complete;
    Backlog elements; /* Constant once it is complete. */
} Cache;

/* It reads the cache if it has no input. Its position counts elements. */
typedef struct Caching {
    Iterator base;
    Backlog seen;
    Reader reader;
    RecordWriter writer;
    bool filling; /* False once something has been missed. */
} Caching;

static void cache_destroy(Object *object) {
    backlog_clear(&((Cache *)object)->elements);
    g_free(((Cache *)object)->path);
    g_free(object);
}

static int cache_prepare(Dataset *dataset, Status *status) {
    const String *name = tensor_object(dataset_tensor(dataset, "filename"), 0);
    const char *prefix = string_size(name) ? data_path_from_string(name, status) : "";
    if (!prefix)
        return -1;
    char *path = *prefix ? g_strconcat(prefix, ".flowd-cache", NULL) : NULL;
    dataset->shared = g_memdup2(&(Cache){{1, cache_destroy}, path}, sizeof(Cache));
    return 0;
}

static bool is_complete(Cache *cache) {
    LOCKED(&cache->lock);
    return cache->path ? file_exists(cache->path) : cache->complete;
}

static void publish(Cache *cache, Backlog *elements) {
    LOCKED(&cache->lock);
    if (!cache->complete) {
        cache->elements = *elements;
        *elements = (Backlog){elements->structure};
    }
    cache->complete = true;
}

static int not_a_cache(const Cache *cache, Status *status) {
    return status_set(status, STATUS_DATA_LOSS, "%s is not a cache of this dataset. Remove it to have it made again",
                      cache->path);
}

static int open_file(Caching *caching, const Cache *cache, Status *status) {
    _unref_ String *signature = NULL;
    TRY(reader_open(&caching->reader, cache->path, COMPRESSION_NONE, status));
    TRY(reader_record(&caching->reader, &signature, status));
    return g_str_equal(string_data(signature), CACHE_SIGNATURE) ? 0 : not_a_cache(cache, status);
}

static int cache_open(Iterator *iterator, Status *status) {
    Caching *caching = (Caching *)iterator;
    Cache *cache = iterator->dataset->shared;
    caching->seen.structure = iterator->dataset->structure;
    if (is_complete(cache))
        return cache->path ? open_file(caching, cache, status) : 0;
    caching->filling = true;
    return iterator_reopen_input(iterator, status);
}

static void cache_close(Iterator *iterator) {
    Caching *caching = (Caching *)iterator;
    backlog_clear(&caching->seen);
    reader_close(&caching->reader);
    record_writer_clear(&caching->writer);
}

static int read_element(Caching *caching, Tensor **out, Status *status) {
    const Dataset *dataset = caching->base.dataset;
    for (int i = 0; i < dataset->structure->width; i++) {
        _unref_ String *record = NULL;
        int result = reader_record(&caching->reader, &record, status);
        if (result <= 0)
            return result == 0 && i > 0 ? not_a_cache(dataset->shared, status) : result;
        out[i] = tensor_parse(record->data, record->size, status);
        if (!out[i] && status->code == STATUS_RESOURCE_EXHAUSTED)
            return -1;
        if (!out[i] || out[i]->dtype != dataset->structure->types[i])
            return not_a_cache(dataset->shared, status);
    }
    return 1;
}

static int write_tensor(RecordWriter *writer, Tensor *tensor, Status *status) {
    _unref_ String *bytes = tensor_serialize(tensor, status);
    return bytes ? record_writer_add(writer, bytes->data, bytes->size, status) : -1;
}

/* `element` is NULL at the end. */
static int keep(Caching *caching, Tensor *const *element, Status *status) {
    const Iterator *iterator = &caching->base;
    Cache *cache = iterator->dataset->shared;
    if (cache->path && !caching->writer.draft.temporary) {
        TRY(record_writer_open(&caching->writer, cache->path, COMPRESSION_NONE, status));
        TRY(record_writer_add(&caching->writer, CACHE_SIGNATURE, strlen(CACHE_SIGNATURE), status));
    }
    for (int i = 0; element && cache->path && i < iterator->width; i++)
        TRY(write_tensor(&caching->writer, element[i], status));
    if (element && !cache->path) {
        Tensor **copy = backlog_add(&caching->seen, status);
        if (!copy)
            return -1;
        element_share(copy, element, iterator->width);
    }
    /* A take() of exactly all elements never asks for the end. A file is too lasting to rest on a claimed count. */
    if (element && (cache->path || iterator->position != iterator->dataset->cardinality))
        return 0;
    caching->filling = false;
    if (cache->path)
        return record_writer_commit(&caching->writer, status);
    publish(cache, &caching->seen);
    return 0;
}

static int cache_next(Iterator *iterator, Tensor **out, Status *status) {
    Caching *caching = (Caching *)iterator;
    const Cache *cache = iterator->dataset->shared;
    if (!iterator->input && cache->path)
        return read_element(caching, out, status);
    if (!iterator->input) {
        if (iterator->position >= cache->elements.count)
            return 0;
        element_share(out, backlog_at(&cache->elements, iterator->position++), iterator->width);
        return 1;
    }
    int result = iterator_next(iterator->input, out, status);
    TRY(result);
    iterator->position += result;
    if (!caching->filling || keep(caching, result ? out : NULL, status) == 0)
        return result;
    caching->filling = false;
    cache_close(iterator);
    return -1;
}

/* A memory cache is saved with the iterator. A file that was half written is left to the next pass. */
static int cache_archive(Iterator *iterator, Archive *archive) {
    Caching *caching = (Caching *)iterator;
    Cache *cache = iterator->dataset->shared;
    bool reading = !iterator->input;
    int64_t offset = reader_position(&caching->reader);
    TRY(archive_flag(archive, &reading));
    TRY(archive_flag(archive, &caching->filling));
    TRY(archive_count(archive, &offset, INT64_MAX));
    TRY(backlog_archive(reading && !cache->path && !archive->restoring ? &cache->elements : &caching->seen, archive));
    if (!archive->restoring)
        return 0;
    caching->filling &= !cache->path || iterator->position == 0;
    if (!reading)
        return iterator->input ? 0 : iterator_reopen_input(iterator, archive->status);
    g_clear_pointer(&iterator->input, iterator_free);
    if (!cache->path) {
        publish(cache, &caching->seen);
        return 0;
    }
    TRY(open_file(caching, cache, archive->status));
    return reader_seek(&caching->reader, offset, archive->status);
}

static const DatasetKind kind = {
    "Cache",    true,       true,        cache_prepare, ITERATOR(Caching), .opens_sources = true,
    cache_open, cache_next, cache_close, cache_archive};

OP_TABLE(DATASET("CacheDataset", SOURCE ", filename: string", ELEMENTS METADATA, kind),
         DATASET("CacheDatasetV2", SOURCE ", filename: string, cache: resource", ELEMENTS METADATA, kind));
