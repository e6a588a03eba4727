#include "kernels/state/handle-ref.h"

#include "kernels/state/variable.h"

typedef struct NameVariable {
    Variable variable;
    Handle *target;
} NameVariable;

static void name_variable_clear(Resource *resource) {
    variable_kind.clear(resource);
}

static void name_variable_finalize(Resource *resource) {
    object_unref(((NameVariable *)resource)->target);
}

static const ResourceKind name_variable_kind = {"resource name", sizeof(NameVariable), name_variable_clear,
                                                name_variable_finalize};

static int setup(Resource *resource, Call *call) {
    NameVariable *name = (NameVariable *)resource;
    name->target = object_ref(call->context);
    name->variable.dtype = DT_STRING;
    Tensor *value = name->variable.value = tensor_new(DT_STRING, SHAPE(2), call->status);
    if (!value)
        return -1;
    const ResourceName *id = &name->target->id;
    const char *container = *id->container ? id->container : containers_default_name(call->step->containers);
    TRY(tensor_set_string(value, 0, container, strlen(container), call->status));
    return tensor_set_string(value, 1, id->name, strlen(id->name), call->status);
}

int call_output_handle(Call *call, Tensor *handle) {
    if (call->kernel->output_types[0] == DT_RESOURCE)
        return call_forward(call, 0, handle);
    _unref_ Handle *own = handle_new(call->kernel->device, "", NULL);
    call->context = tensor_object(handle, 0);
    return call_output_ref(call, own, &name_variable_kind, setup);
}

void *call_handled_resource(Call *call, const ResourceKind *kind) {
    if (call->in[0]->dtype == DT_RESOURCE)
        return call_resource(call, 0, kind, NULL);
    const NameVariable *name = tensor_object(call->in[0], 0);
    if (name->variable.resource.kind == &name_variable_kind)
        return handle_resolve(name->target, kind, NULL, call);
    call_invalid(call, "'%s' is not the handle of a %s", name->variable.resource.id.name, kind->name);
    return NULL;
}
