#include "kernels/state/variable.h"

#include <stdlib.h>

#include "kernels/array/region.h"
#include "kernels/gpu/transfer.h"

static void variable_clear(Resource *resource) {
    tensor_unref(g_steal_pointer(&((Variable *)resource)->value));
}

static void variable_finalize(Resource *resource) {
    g_free(((Variable *)resource)->declared);
}

static void variable_describe(Resource *resource, ResourceInfo *info) {
    const Variable *variable = (Variable *)resource;
    info->dtype = variable->dtype;
    info->shape = variable->value ? variable->value->shape : (Shape){SHAPE_UNKNOWN};
    info->bytes = variable->value ? (int64_t)tensor_bytes(variable->value) : 0;
    g_strlcpy(info->state, variable->value ? "initialized" : "uninitialized", sizeof info->state);
}

const ResourceKind variable_kind = {"variable", sizeof(Variable), variable_clear, variable_finalize, variable_describe};

/* Clients look for the word "uninitialized". */
static int uninitialized(const char *name, Status *status) {
    return status_set(status, STATUS_FAILED_PRECONDITION, "Attempting to use uninitialized value %s", name);
}

Variable *call_variable(Call *call, int index, ResourceSetup setup) {
    if (call->in[index]->dtype == DT_REF)
        return object_ref(tensor_object(call->in[index], 0));
    Variable *variable = call_resource(call, index, &variable_kind, setup);
    if (!variable && call->status->code == STATUS_NOT_FOUND) {
        const Handle *handle = tensor_object(call->in[index], 0);
        status_set(call->status, STATUS_FAILED_PRECONDITION,
                   "Could not find variable %s: it is uninitialized, or its container was reset (%s)", handle->id.name,
                   call->status->message);
    }
    return variable;
}

int call_output_ref(Call *call, Handle *handle, const ResourceKind *kind, ResourceSetup setup) {
    _unref_ Variable *variable = handle_resolve(handle, kind, setup, call);
    if (!variable || !(call->out[0] = tensor_new(DT_REF, SHAPE(), call->status)))
        return -1;
    tensor_set_object(call->out[0], 0, g_steal_pointer(&variable));
    return 0;
}

static int check_type(const Variable *variable, DType dtype, Status *status) {
    if (dtype == DT_INVALID || dtype == variable->dtype)
        return 0;
    return status_invalid(status, "Trying to use variable %s with wrong dtype: it holds %s, not %s",
                          variable->resource.id.name, dtype_name(variable->dtype), dtype_name(dtype));
}

static int check_value(const Variable *variable, DType dtype, Status *status) {
    return variable->value ? check_type(variable, dtype, status) : uninitialized(variable->resource.id.name, status);
}

Tensor *variable_value(Variable *variable, DType dtype, Status *status) {
    g_rw_lock_reader_lock(&variable->resource.lock);
    Tensor *value = check_value(variable, dtype, status) < 0 ? NULL : tensor_ref(variable->value);
    g_rw_lock_reader_unlock(&variable->resource.lock);
    return value;
}

Tensor *variable_read(Variable *variable, DType dtype, Status *status) {
    _cleanup_(tensor_unrefp) Tensor *value = variable_value(variable, dtype, status);
    return value ? tensor_on(NULL, value, status) : NULL;
}

int variable_assign(Variable *variable, Tensor *value, bool keep_shape, Status *status) {
    TRY(check_type(variable, value->dtype, status));
    /* A small view would keep all of a large tensor alive for as long as the variable. */
    bool pins_more = value->base && tensor_bytes(value->base) / 2 > tensor_bytes(value);
    _cleanup_(tensor_unrefp) Tensor *spare = pins_more ? tensor_copy(value, status) : tensor_ref(value);
    if (!spare)
        return -1;

    G_GNUC_UNUSED g_autoptr(GRWLockWriterLocker) locker = g_rw_lock_writer_locker_new(&variable->resource.lock);
    Tensor *old = variable->value;
    const Shape *required = old ? &old->shape : variable->declared;
    if (keep_shape && required && !shape_compatible(required, &value->shape))
        return status_invalid(status, "Assign requires shapes of both tensors to match. %s has shape %s, the value %s",
                              variable->resource.id.name, SHAPE_TEXT(required), SHAPE_TEXT(&value->shape));
    variable->value = spare;
    spare = old;
    return 0;
}

static int compare_addresses(const void *a, const void *b) {
    uintptr_t left = (uintptr_t) * (Variable *const *)a, right = (uintptr_t) * (Variable *const *)b;
    return (left > right) - (left < right);
}

/* Locks in address order, so that two updates cannot wait for each other. */
static int lock_all(Call *call, Variable *const *variables, int count, VariableAccess *access) {
    Variable *sorted[VARIABLE_ACCESS_MAX];
    memcpy(sorted, variables, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, compare_addresses);
    for (int i = 1; i < count; i++)
        if (sorted[i] == sorted[i - 1])
            return call_invalid(call, "Variable %s is given twice", sorted[i]->resource.id.name);
    access->writing = true;
    for (int i = 0; i < count; i++) {
        g_rw_lock_writer_lock(&sorted[i]->resource.lock);
        access->variables[access->count++] = object_ref(sorted[i]);
    }
    return 0;
}

static Gpu *place_for(const Call *call, DType dtype) {
    return dtype_in(dtype, TYPES_ON_GPU) ? call->gpu : NULL;
}

/* Faulting in fresh pages takes most of the time, and threads can do that side by side. */
static Tensor *copy_on_all_cores(Tensor *value, Status *status) {
    if (value->gpu || dtype_in(value->dtype, TYPES_OBJECT))
        return tensor_copy(value, status);
    Tensor *copy = tensor_new(value->dtype, &value->shape, status);
    Region all;
    region_init(&all, value);
    if (copy)
        region_pack(copy, &all);
    return copy;
}

/* References from the first `n_harmless` inputs of the call force no copy. */
static Tensor *make_writable(Call *call, Variable *variable, DType dtype, int n_harmless) {
    if (check_value(variable, dtype, call->status) < 0 ||
        tensor_move(place_for(call, variable->dtype), &variable->value, call->status) < 0)
        return NULL;
    Tensor *value = variable->value;
    int holders = 1;
    for (int i = 0; i < n_harmless; i++)
        holders += call->in[i] == value;
    if (value->refs == holders && (!value->base || (value->base->refs == 1 && !dtype_in(dtype, TYPES_OBJECT))))
        return value;
    Tensor *copy = copy_on_all_cores(value, call->status);
    if (copy) {
        tensor_unref(variable->value);
        variable->value = copy;
    }
    return copy;
}

int variable_update(Call *call, int count, DType dtype, VariableAccess *access) {
    Variable *variables[VARIABLE_ACCESS_MAX] = {0};
    int found = 0;
    while (found < count && (variables[found] = call_variable(call, found, NULL)))
        found++;
    int result = found == count ? lock_all(call, variables, count, access) : -1;
    for (int i = 0; i < found; i++) {
        if (result == 0 && !(access->values[i] = make_writable(call, variables[i], dtype, 0)))
            result = -1;
        object_unref(variables[i]);
    }
    if (result == 0 && call->n_out > 0 && dtype_is_ref(call->kernel->output_types[0]))
        call_forward(call, 0, call->in[0]);
    return result;
}

int variable_update_from_itself(Call *call, DType dtype, VariableAccess *access) {
    _unref_ Variable *variable = call_variable(call, 0, NULL);
    if (!variable || lock_all(call, &(Variable *){variable}, 1, access) < 0)
        return -1;
    return (access->values[0] = make_writable(call, variable, dtype, call->n_in)) ? 0 : -1;
}

int variable_borrow(Call *call, DType dtype, VariableAccess *access) {
    Variable *variable = call_variable(call, 0, NULL);
    if (!variable)
        return -1;
    g_rw_lock_reader_lock(&variable->resource.lock);
    *access = (VariableAccess){1, false, {variable}, {variable->value}};
    TRY(check_value(variable, dtype, call->status));
    if (call->kernel->op->gpu == GPU_PASSES || variable->value->gpu == place_for(call, variable->dtype))
        return 0;
    access->values[0] = access->copy = tensor_on(place_for(call, variable->dtype), variable->value, call->status);
    return access->copy ? 0 : -1;
}

void variable_access_end(VariableAccess *access) {
    for (int i = 0; i < access->count; i++) {
        if (access->writing)
            g_rw_lock_writer_unlock(&access->variables[i]->resource.lock);
        else
            g_rw_lock_reader_unlock(&access->variables[i]->resource.lock);
        object_unref(access->variables[i]);
    }
    access->count = 0;
    tensor_unref(g_steal_pointer(&access->copy));
}
