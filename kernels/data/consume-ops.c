/* Ops that read a whole dataset in one call. */
#include "kernels/data/backlog.h"
#include "kernels/data/iterator-resource.h"
#include "kernels/io/file-op.h"
#include "kernels/io/records.h"
#include "kernels/lookup/table.h"

typedef struct Pass {
    PlanCache *plans;
    Iterator *iterator;
    Items element;
} Pass;

static void pass_clear(Pass *pass) {
    items_clear(&pass->element);
    iterator_free(pass->iterator);
    object_unref(pass->plans);
}

#define PASS(name) _cleanup_(pass_clear) Pass name = {plan_cache_new()}

static int pass_begin(Pass *pass, const Tensor *input, Call *call) {
    Dataset *dataset = dataset_from_tensor(input, call->status);
    IteratorScope scope = {call_scope(call, pass->plans)};
    if (!dataset || options_parse(dataset->options, &scope.options, call->status) < 0 ||
        !(pass->iterator = iterator_open(dataset, &scope, call->status)))
        return -1;
    return items_resize(&pass->element, pass->iterator->width, call->status);
}

static int pass_next(Pass *pass, Status *status) {
    element_clear(pass->element.at, pass->iterator->width);
    return iterator_next(pass->iterator, pass->element.at, status);
}

static int pass_check_types(const Pass *pass, const DType *types, int width, Status *status) {
    const Structure *given = pass->iterator->dataset->structure;
    return structure_check_types(&(Structure){width, (DType *)types}, given->types, given->width, status);
}

static int single_element(Call *call) {
    PASS(pass);
    TRY(pass_begin(&pass, call->in[0], call));
    TRY(pass_check_types(&pass, call->kernel->output_types, call->n_out, call->status));
    int result = iterator_next(pass.iterator, call->out, call->status);
    if (result <= 0)
        return result < 0 ? -1 : call_invalid(call, "Dataset was empty.");
    TRY(result = pass_next(&pass, call->status));
    return result == 0 ? structure_check_shapes(call->state, call->out, call->status)
                       : call_invalid(call, "Dataset had more than one element.");
}

typedef struct Reduction {
    Structure structure;
    Function *function;
} Reduction;

static int reduce_init(const OpNode *node, void *state, Status *status) {
    Reduction *reduction = state;
    const AttrList *types = attr_list(node, "Tstate");
    TRY(structure_read(node, &reduction->structure, status));
    TRY(structure_check_types(&reduction->structure, (const DType *)types->type, (int)types->n_type, status));
    reduction->function = function_new(node, attr_find(node, "f")->func, status);
    return reduction->function
               ? function_check_results(reduction->function, node->output_types, node->n_outputs, status)
               : -1;
}

static void reduce_destroy(void *state) {
    structure_clear(&((Reduction *)state)->structure);
    object_unref(((Reduction *)state)->function);
}

/* The outputs hold the state. */
static int reduce(Call *call) {
    const Reduction *reduction = call->state;
    FunctionScope scope = call_scope(call, reduction->function->plans);
    Plan *plan = function_plan(reduction->function, scope.plans, call->status);
    PASS(pass);
    ITEMS(arguments);
    if (!plan || pass_begin(&pass, call->in[0], call) < 0 ||
        items_resize(&arguments, call->n_out + pass.iterator->width, call->status) < 0)
        return -1;
    Items captured = {call->in + 1 + call->n_out, call->n_in - 1 - call->n_out};
    element_share(call->out, call->in + 1, call->n_out);
    for (int result; (result = iterator_next(pass.iterator, arguments.at + call->n_out, call->status));) {
        TRY(result);
        element_move(arguments.at, call->out, call->n_out);
        TRY(plan_run(plan, &scope, arguments.at, (int)arguments.count, &captured, call->out, call->status));
    }
    return structure_check_shapes(&reduction->structure, call->out, call->status);
}

static int write_records(Call *call) {
    TRY(tensor_check_rank(call->in[2], 0, "compression_type", call->status));
    const char *path = call_path(call, 1);
    int compression = compression_parse(string_data(tensor_object(call->in[2], 0)), call->status);
    PASS(pass);
    _cleanup_(record_writer_clear) RecordWriter writer = {0};
    if (!path || compression < 0 || pass_begin(&pass, call->in[0], call) < 0)
        return -1;
    TRY(pass_check_types(&pass, (DType[]){DT_STRING}, 1, call->status));
    TRY(record_writer_open(&writer, path, compression, call->status));
    for (int result; (result = pass_next(&pass, call->status));) {
        TRY(result);
        TRY(tensor_check_rank(pass.element.at[0], 0, "A record", call->status));
        const String *record = tensor_object(pass.element.at[0], 0);
        TRY(record_writer_add(&writer, string_data(record), string_size(record), call->status));
    }
    return record_writer_commit(&writer, call->status);
}

static int fill_table(Call *call) {
    _unref_ Table *table = call_table(call);
    PASS(pass);
    if (!table || pass_begin(&pass, call->in[1], call) < 0)
        return -1;
    const DType types[] = {table->buckets.layout.key_type, table->buckets.layout.value_type};
    TRY(pass_check_types(&pass, types, 2, call->status));
    _cleanup_(backlog_clear) Backlog entries = {pass.iterator->dataset->structure};
    while (!pass.iterator->ended)
        TRY(backlog_pull(&entries, pass.iterator, call->status));
    Tensor **columns = pass.element.at;
    for (int i = 0; i < 2; i++)
        if (entries.count > 0)
            TRY(backlog_stack(&entries, i, &columns[i], call->status));
        else if (!(columns[i] = tensor_new(types[i], SHAPE(0), call->status)))
            return -1;
    return table_initialize(table, columns[0], columns[1], call->status);
}

static int consume_cpu(Call *call) {
    return call_on_strand(call, "the elements of its dataset", ((const FileOp *)call->kernel->op->variant)->run);
}

#define CONSUME(function) \
    .flags = OP_STATEFUL | OP_BLOCKS | OP_CALLS, .variant = &(const FileOp){function}, .cpu = consume_cpu

OP_TABLE({"DatasetToSingleElement", "dataset: variant -> components: output_types[]",
          "output_shapes: list(shape);" METADATA, CONSUME(single_element), STRUCTURE_STATE},
         {"ReduceDataset",
          SOURCE ", initial_state: Tstate[], other_arguments: Targuments[] -> components: output_types[]",
          "f: func; output_shapes: list(shape); use_inter_op_parallelism: bool = true;" METADATA, CONSUME(reduce),
          OP_STATE(Reduction, reduce_init), .destroy = reduce_destroy},
         {"InitializeTableFromDataset", "table_handle: resource, dataset: variant ->", CONSUME(fill_table)},
         {"DatasetToTFRecord", SOURCE ", filename: string, compression_type: string ->", CONSUME(write_records)});
