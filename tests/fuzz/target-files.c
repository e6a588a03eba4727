/* The targets that read files. Their mutators mend checksums, or nearly every input would stop at the first one. */
#include <inttypes.h>

#include "kernels/io/bundle.h"
#include "kernels/io/checksum.h"
#include "kernels/io/records.h"
#include "tests/fuzz/notation.h"
#include "tests/fuzz/target.h"

#define RECORD_HEADER_BYTES 12
#define MOST_RESTORED 4

static void read_csv(const uint8_t *data, size_t size) {
    target_write_file("file", data, size);
    const char *quotes = size % 4 ? "1" : "0";
    g_autofree char *text = g_strdup_printf(
        "line = ReadFile(string[]{\"file\"})\n"
        "DecodeCSV(line, float[1]{0}, int64[1]{0}, string[1]{\"\"}) OUT_TYPE=[float, int64, string]\n"
        "DecodeCSV(line, double[0]{}, int32[1]{0}) OUT_TYPE=[double, int32] select_cols=[0, 2] na_value=\"NA\"\n"
        "rows = CSVDataset(string[]{\"file\"}, string[]{\"\"}, int64[]{%zu}, bool[]{%zu}, string[]{\",\"}, bool[]{%s},"
        " string[]{\"\"}, int64[2]{0, 1}, string[1]{\"\"}, float[1]{0}) output_types=[string, float]"
        " output_shapes=[<>, <>]\n"
        "good = IgnoreErrorsDataset(rows) output_types=[string, float] output_shapes=[<>, <>]\n"
        "all = BatchDataset(good, int64[]{1000}) output_types=[string, float] output_shapes=[<?>, <?>]\n"
        "DatasetToSingleElement(all) output_types=[string, float] output_shapes=[<?>, <?>]\n",
        size % 7, size % 3, quotes);
    target_run_graph(notation_read(text));
}

static void read_records(const uint8_t *data, size_t size) {
    target_write_file("file", data, size);
    for (Compression compression = COMPRESSION_NONE; compression <= COMPRESSION_GZIP; compression++) {
        _cleanup_(reader_close) Reader reader = {0};
        if (reader_open(&reader, "file", compression, &edit_status) == 0)
            for (String *record; reader_record(&reader, &record, &edit_status) > 0;)
                object_unref(record);
    }
}

static void write_checksum(uint8_t *data, size_t size) {
    memcpy(data + size, &(uint32_t){checksum_mask(checksum_extend(0, data, size))}, sizeof(uint32_t));
}

static size_t mutate_records(uint8_t *data, size_t size, size_t max_size) {
    size = LLVMFuzzerMutate(data, size, max_size);
    for (uint64_t at = 0, length; size - at >= RECORD_HEADER_BYTES && !ONE_IN(8); at += length + sizeof(uint32_t)) {
        memcpy(&length, data + at, sizeof length);
        write_checksum(data + at, sizeof length);
        at += RECORD_HEADER_BYTES;
        if (length > size - at || size - at - length < sizeof(uint32_t))
            break;
        write_checksum(data + at, length);
    }
    return size;
}

/* An input is the length of the index in two bytes, the index, and the one data file. */
static void split_checkpoint(const uint8_t *data, size_t size, Bytes *index, Bytes *values) {
    uint16_t length = 0;
    size_t start = MIN(size, sizeof length);
    memcpy(&length, data, start);
    *index = (Bytes){MIN(length, size - start), (uint8_t *)data + start};
    *values = (Bytes){size - start - index->len, index->data + index->len};
}

static void append_restore(GString *text, Bytes key, const BundleEntry *entry, const Shape *shape) {
    Tensor *name = edit_require(edit_tensor(DT_STRING, SHAPE(1)));
    tensor_set_string(name, 0, key.data, key.len, &edit_status);
    g_string_append(text, "RestoreV2(string[]{\"saved\"}, ");
    notation_write_tensor(text, name);
    g_string_append(text, ", string[1]{\"");
    int sliced_rank = entry->crc32c % 2 ? shape->rank : 0;
    for (int i = 0; i < sliced_rank; i++)
        g_string_append_printf(text, "%" PRId64 " ", shape->dims[i]);
    for (int i = 0; i < sliced_rank; i++)
        g_string_append(text, i > 0 ? ":-" : "1,1");
    g_string_append_printf(text, "\"}) dtypes=[%s]\n", dtype_name(entry->dtype));
}

static void read_checkpoint(const uint8_t *data, size_t size) {
    Bytes index, values;
    split_checkpoint(data, size, &index, &values);
    target_write_file("saved.index", index.data, index.len);
    target_write_file("saved.data-00000-of-00001", values.data, values.len);
    Bundle bundle;
    if (bundle_open("saved", &edit_arena, &bundle, &edit_status) < 0)
        return;
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < MIN(bundle.entries.count, MOST_RESTORED); i++) {
        const TableRow *row = &bundle.entries.rows[(size + i) % bundle.entries.count];
        Shape shape;
        const BundleEntry *entry = bundle_decode_entry(&bundle, row, &shape, &edit_arena, &edit_status);
        if (entry && dtype_supported(entry->dtype))
            append_restore(text, row->key, entry, &shape);
    }
    g_string_append(text, "MergeV2Checkpoints(string[1]{\"saved\"}, string[]{\"merged\"})\n");
    target_run_graph(notation_read(text->str));
}

static void change_entry(TableRow *row, Bytes values) {
    BundleEntry *entry =
        proto_unpack(&edit_arena, &bundle_entry__descriptor, row->value.data, row->value.len, &edit_status);
    if (!entry)
        return;
    int64_t *numbers[] = {&entry->offset, &entry->size, &entry->size, &entry->offset, &entry->size};
    if (entry->shape && entry->shape->n_dim > 0)
        numbers[2] = &entry->shape->dim[choose(entry->shape->n_dim)]->size;
    const BundleSlice *slice = entry->n_slices > 0 ? entry->slices[choose(entry->n_slices)] : NULL;
    if (slice && slice->n_extent > 0) {
        numbers[3] = &slice->extent[choose(slice->n_extent)]->start;
        numbers[4] = &slice->extent[choose(slice->n_extent)]->length;
    }
    int64_t *number = CHOOSE_FROM(numbers);
    if (ONE_IN(4))
        entry->dtype = (int32_t)choose(DT_COUNT);
    else
        *number = odd_integer(*number);
    if ((size_t)entry->offset <= values.len && (size_t)entry->size <= values.len - entry->offset)
        entry->crc32c = checksum_mask(checksum_extend(0, values.data + entry->offset, entry->size));
    row->value.data = edit_copy(NULL, 0, protobuf_c_message_get_packed_size(&entry->base));
    row->value.len = protobuf_c_message_pack(&entry->base, row->value.data);
}

/* Changes bytes of the first block, whose end is where its checksum fits. */
static void change_first_block(Bytes index) {
    uint32_t checksum = 0;
    for (size_t end = 1; end + sizeof checksum <= index.len; end++) {
        checksum = checksum_extend(checksum, index.data + end - 1, 1);
        if (memcmp(index.data + end, &(uint32_t){checksum_mask(checksum)}, sizeof checksum) == 0) {
            LLVMFuzzerMutate(index.data, end, end);
            write_checksum(index.data, end);
            return;
        }
    }
}

static size_t mutate_checkpoint(uint8_t *data, size_t size, size_t max_size) {
    Bytes index, values;
    Table table;
    split_checkpoint(data, size, &index, &values);
    if (ONE_IN(4) || table_decode(index, &edit_arena, &table, &edit_status) < 0 || table.count == 0)
        return LLVMFuzzerMutate(data, size, max_size);
    if (ONE_IN(4)) {
        change_first_block(index);
        return size;
    }
    TableRow *row = &table.rows[choose(table.count)];
    if (ONE_IN(3))
        row->value = odd_bytes(row->value);
    else
        change_entry(row, values);
    BUFFER(out, &edit_status);
    table_encode(&table, &out);
    uint16_t length = out.size;
    buffer_append(&out, values.data, values.len);
    if (out.failed || sizeof length + out.size > max_size)
        return size;
    memcpy(mempcpy(data, &length, sizeof length), out.data, out.size);
    return sizeof length + out.size;
}

const Target csv_target = {"csv", read_csv};
const Target records_target = {"records", read_records, mutate_records};
const Target checkpoint_target = {"checkpoint", read_checkpoint, mutate_checkpoint};
