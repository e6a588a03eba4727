/* A stock master and a flowd that run the same collectives must arrive at the same key, so this is stock's hash. */
#include "daemon/collective/collectives.h"
#include "daemon/exec/frame-id.h"

#define KEY_SEED 0x8774aa605c729c72

static int compare_keys(const void *left, const void *right) {
    int32_t a = *(const int32_t *)left, b = *(const int32_t *)right;
    return (a > b) - (a < b);
}

int64_t collective_graph_key(const Graph *graph) {
    g_autoptr(GArray) keys = NULL;
    GRAPH_FOREACH (node, graph) {
        if (!node->def.op || !(node->def.op->flags & OP_BLOCKS) || !g_str_has_prefix(node->def.op->name, "Collective"))
            continue;
        keys = keys ?: g_array_new(FALSE, FALSE, sizeof(int32_t));
        if (node->def.signature && attr_declared(&node->def, "instance_key"))
            g_array_append_vals(keys, &(int32_t){(int32_t)attr_int(&node->def, "instance_key")}, 1);
    }
    if (!keys)
        return 0;
    g_array_sort(keys, compare_keys);
    uint64_t hash = KEY_SEED;
    for (size_t i = 0; i < keys->len; i++)
        if (i == 0 || g_array_index(keys, int32_t, i) != g_array_index(keys, int32_t, i - 1))
            hash = hash_combine((uint64_t)g_array_index(keys, int32_t, i), hash);
    return (int64_t)hash;
}
