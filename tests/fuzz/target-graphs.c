/* Two targets whose input is a GraphDef: `ops` runs it, and `graph` takes it as far as a plan for each of two tasks. */
#include "daemon/exec/plan.h"
#include "tests/fuzz/notation.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/trial.h"
#include "tests/fuzz/unwritten.h"

#define N_TASKS 2
#define SOUND_INPUTS_FOR_EACH_OP 6

static const char *const device_names[] = {"/job:a/replica:0/task:0/device:CPU:0",
                                           "/job:b/replica:0/task:0/device:CPU:0"};
static bool any_failed;

/* Op name -> array of GBytes: inputs that have the op and ran without an error. The corpus alone would spend most of
 * the time on the ops that have many types. */
static GHashTable *sound_inputs;
static GPtrArray *sound_lists;

static void check_outcome(const Outcome *outcome) {
    if (outcome->status->code == STATUS_INTERNAL && strstr(outcome->status->message, "without saying why"))
        g_error("Finding: %s", outcome->status->message);
    any_failed |= outcome->status->code != STATUS_OK;
    for (int i = 0; i < outcome->n_results; i++)
        unwritten_look(outcome->results[i], outcome->node->op_name);
}

void target_run_graph(const GraphDef *graph) {
    STATUS(status);
    any_failed = false;
    do
        any_failed |= trial_run(graph, check_outcome, &status) < 0;
    while (unwritten_needs_rerun());
}

static void remember_as_sound(const char *op, GBytes *input) {
    sound_inputs = sound_inputs ?: g_hash_table_new(g_str_hash, g_str_equal);
    sound_lists = sound_lists ?: g_ptr_array_new();
    GPtrArray *list = g_hash_table_lookup(sound_inputs, op);
    if (!list) {
        g_hash_table_insert(sound_inputs, g_strdup(op),
                            list = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref));
        g_ptr_array_add(sound_lists, list);
    }
    /* The corpus is read first and shortest first. What comes from it stays, as the others drift towards empty tensors.
     */
    if (list->len == SOUND_INPUTS_FOR_EACH_OP)
        g_ptr_array_remove_index_fast(list, list->len / 2 + choose(list->len / 2));
    g_ptr_array_add(list, g_bytes_ref(input));
}

static void run_ops(const uint8_t *data, size_t size) {
    const GraphDef *graph = target_decode(&graph_def__descriptor, data, size);
    if (!graph)
        return;
    target_run_graph(graph);
    g_autoptr(GBytes) input = g_bytes_new(data, size);
    for (size_t i = 0; !any_failed && i < graph->n_node; i++)
        remember_as_sound(graph->node[i]->op, input);
}

static int plan_step(Graph *graph, const Node *node, const GPtrArray *devices, Status *status) {
    _unref_ Graph *pruned = trial_prune(graph, node, (Names){0}, devices, status);
    if (!pruned)
        return -1;
    TRY(graph_merge_duplicates(pruned, status));
    TRY(graph_skip_unused(pruned, status));
    g_autoptr(GPtrArray) parts = g_ptr_array_new_with_free_func(object_unref);
    g_ptr_array_set_size(parts, N_TASKS);
    TRY(graph_partition(pruned, (Graph **)parts->pdata, N_TASKS, status));
    for (int i = 0; i < N_TASKS; i++) {
        ARENA(arena);
        _unref_ KernelCache *kernels = kernel_cache_new();
        const GraphDef *sent = parts->pdata[i] ? graph_export(parts->pdata[i], &arena, status) : NULL;
        if (sent && protobuf_c_message_get_packed_size(&sent->base) > 0)
            object_unref(plan_new(parts->pdata[i], kernels, true, status));
    }
    return 0;
}

static void plan_graph(const uint8_t *data, size_t size) {
    STATUS(status);
    g_autoptr(GPtrArray) devices = device_list_new();
    for (int i = 0; i < N_TASKS; i++)
        device_list_add(devices, device_names[i], 1, 0, i, &status);
    const GraphDef *def = target_decode(&graph_def__descriptor, data, size);
    _unref_ Graph *graph = def ? trial_import(def, NULL, devices, &status) : NULL;
    g_autoptr(GPtrArray) steps = graph ? trial_steps(graph) : NULL;
    for (size_t i = 0; steps && i < steps->len; i++) {
        STATUS(failure);
        plan_step(graph, steps->pdata[i], devices, &failure);
    }
}

static size_t encode_if_it_fits(const GraphDef *graph, uint8_t *data, size_t size, size_t max_size) {
    return protobuf_c_message_get_packed_size(&graph->base) <= max_size ? protobuf_c_message_pack(&graph->base, data)
                                                                        : size;
}

static size_t mutate_ops(uint8_t *data, size_t size, size_t max_size) {
    const GPtrArray *list = sound_lists && ONE_IN(2) ? sound_lists->pdata[choose(sound_lists->len)] : NULL;
    size_t base_size = size;
    const uint8_t *base = list ? g_bytes_get_data(list->pdata[choose(list->len)], &base_size) : data;
    GraphDef *graph = target_decode(&graph_def__descriptor, base, base_size) ?: EDIT_NEW(graph_def);
    (ONE_IN(20) ? mutate_wiring : mutate_graph)(graph);
    return encode_if_it_fits(graph, data, size, max_size);
}

static size_t mutate_structure(uint8_t *data, size_t size, size_t max_size) {
    GraphDef *graph = target_decode(&graph_def__descriptor, data, size);
    if (!graph || ONE_IN(4))
        return LLVMFuzzerMutate(data, size, ONE_IN(2) ? max_size : MAX(size, 1));
    if (ONE_IN(4) && graph->n_node > 0)
        graph->node[choose(graph->n_node)]->device = CHOOSE_FROM(device_names);
    else
        (ONE_IN(4) ? mutate_graph : mutate_wiring)(graph);
    return encode_if_it_fits(graph, data, size, max_size);
}

static void show_graph(const uint8_t *data, size_t size, GString *text) {
    const GraphDef *graph = target_decode(&graph_def__descriptor, data, size);
    if (graph)
        notation_write_graph(text, graph);
}

static void list_unreached_ops(void) {
    g_autoptr(GPtrArray) ops = op_list();
    g_autoptr(GString) names = g_string_new(NULL);
    guint reached = 0;
    for (guint i = 0; i < ops->len; i++) {
        const char *name = ((const Op *)ops->pdata[i])->name;
        if (sound_inputs && g_hash_table_contains(sound_inputs, name))
            reached++;
        else
            g_string_append_printf(names, " %s", name);
    }
    g_printerr("Done: %u of %u ops were in a graph that ran without an error. The others:%s\n", reached, ops->len,
               names->str);
}

const Target ops_target = {"ops", run_ops, mutate_ops, show_graph, list_unreached_ops};
const Target graph_target = {"graph", plan_graph, mutate_structure, show_graph};
