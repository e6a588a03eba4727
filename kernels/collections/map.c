/* Maps from tensors to tensors. They are small, so a look-up goes through the keys. */
#include "kernels/collections/map.h"
#include "kernels/collections/join.h"

static bool same_key(const Tensor *a, const Tensor *b) {
    if (a->dtype != b->dtype || !shape_equal(&a->shape, &b->shape))
        return false;
    if (a->dtype != DT_STRING)
        return memcmp(a->data, b->data, tensor_bytes(a)) == 0;
    for (int64_t i = 0; i < a->count; i++) {
        const String *left = tensor_object(a, i), *right = tensor_object(b, i);
        if (string_size(left) != string_size(right) ||
            memcmp(string_data(left), string_data(right), string_size(left)) != 0)
            return false;
    }
    return true;
}

/* The position of the key among the items, or -1. */
static int64_t find(const Variant *map, const Tensor *key) {
    for (int64_t i = 0; i < map->items.count; i += 2)
        if (same_key(map->items.at[i], key))
            return i;
    return -1;
}

Tensor **map_slot(Variant *map, Tensor *key, Status *status) {
    int64_t at = find(map, key);
    if (at < 0) {
        at = map->items.count;
        if (items_resize(&map->items, at + 2, status) < 0)
            return NULL;
        items_set(&map->items, at, key);
    }
    return &map->items.at[at + 1];
}

static int empty_cpu(Call *call) {
    return call_output_variant(call, VARIANT_MAP, NULL) ? 0 : -1;
}

static int size_cpu(Call *call) {
    const Variant *map = call_variant(call, VARIANT_MAP);
    return map ? call_output_count(call, map->items.count / 2) : -1;
}

static int has_key_cpu(Call *call) {
    const Variant *map = call_variant(call, VARIANT_MAP);
    if (!map || !call_output(call, 0, SHAPE()))
        return -1;
    *(bool *)call->out[0]->data = find(map, call->in[1]) >= 0;
    return 0;
}

static int lookup_cpu(Call *call) {
    const Variant *map = call_variant(call, VARIANT_MAP);
    if (!map)
        return -1;
    int64_t at = find(map, call->in[1]);
    return at < 0 ? call_invalid(call, "Trying to lookup non-existent key.")
                  : call_forward(call, 0, map->items.at[at + 1]);
}

static int insert_cpu(Call *call) {
    Variant *map = call_variant_in_place(call, VARIANT_MAP);
    Tensor **slot = map ? map_slot(map, call->in[1], call->status) : NULL;
    if (!slot)
        return -1;
    items_set(&map->items, slot - map->items.at, call->in[2]);
    return 0;
}

static int erase_cpu(Call *call) {
    Variant *map = call_variant_in_place(call, VARIANT_MAP);
    if (!map)
        return -1;
    int64_t at = find(map, call->in[1]), last = map->items.count - 2;
    if (at < 0)
        return call_invalid(call, "Trying to erase non-existent item.");
    for (int i = 0; i < 2; i++)
        items_set(&map->items, at + i, map->items.at[last + i]);
    return items_resize(&map->items, last, call->status);
}

static int stack_keys_cpu(Call *call) {
    const Variant *map = call_variant(call, VARIANT_MAP);
    if (!map)
        return -1;
    ITEMS(keys);
    for (int64_t i = 0; i < map->items.count; i += 2) {
        if (map->items.at[i]->dtype != call->kernel->output_types[0])
            return call_invalid(call, "Key does not match requested dtype: it is %s",
                                dtype_name(map->items.at[i]->dtype));
        TRY(items_append(&keys, map->items.at[i], call->status));
    }
    if (keys.count == 0)
        return call_invalid(call, "The keys of an empty map have no shape");
    return call_output_stacked(call, &keys, &keys.at[0]->shape);
}

#define KEYED "input_handle: variant, key: key_dtype"

OP_TABLE({"EmptyTensorMap", "-> handle: variant", .cpu = empty_cpu},
         {"TensorMapSize", "input_handle: variant -> size: int32", .cpu = size_cpu},
         {"TensorMapHasKey", KEYED " -> has_key: bool", .cpu = has_key_cpu},
         {"TensorMapLookup", KEYED " -> value: value_dtype", .cpu = lookup_cpu},
         {"TensorMapInsert", KEYED ", value: value_dtype -> output_handle: variant", .flags = OP_WRITES,
          .cpu = insert_cpu},
         {"TensorMapErase", KEYED " -> output_handle: variant", "value_dtype: type", .flags = OP_WRITES,
          .cpu = erase_cpu},
         {"TensorMapStackKeys", "input_handle: variant -> keys: key_dtype", .cpu = stack_keys_cpu});
