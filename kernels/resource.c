#include "kernels/resource.h"

#include <string.h>

struct Containers {
    Object object;
    char *default_name;
    GMutex lock;
    GHashTable *resources; /* ResourceName -> Resource */
    atomic_int holds;      /* All references together count as one. */
    GMutex anonymous_lock; /* Taken last: a resource may be freed under any other. */
    LIST_HEAD(, Resource) anonymous;
};

/* A task's own name can differ between sessions, so only the last part of a device name tells devices apart. */
static const char *local_device(const char *device) {
    return strrchr(device, '/') ?: device;
}

static guint name_hash(const void *key) {
    const ResourceName *id = key;
    return g_str_hash(id->container) * 31 + g_str_hash(id->name);
}

static int name_compare(const ResourceName *a, const ResourceName *b) {
    return strcmp(a->container, b->container)
               ?: strcmp(a->name, b->name) ?: strcmp(local_device(a->device), local_device(b->device));
}

static gboolean name_equal(const void *a, const void *b) {
    return name_compare(a, b) == 0;
}

static ResourceName name_new(const char *device, const char *container, const char *name) {
    return (ResourceName){g_strdup(device), g_strdup(container), g_strdup(name)};
}

static void name_clear(ResourceName *id) {
    g_free(id->device);
    g_free(id->container);
    g_free(id->name);
}

static void resource_clear(Resource *resource) {
    g_rw_lock_writer_lock(&resource->lock);
    resource->kind->clear(resource);
    g_rw_lock_writer_unlock(&resource->lock);
}

static void resource_free(Resource *resource) {
    if (resource->maker) {
        g_mutex_lock(&resource->maker->anonymous_lock);
        LIST_REMOVE(resource, anonymous_link);
        g_mutex_unlock(&resource->maker->anonymous_lock);
        containers_let_go(resource->maker);
    }
    resource_clear(resource);
    if (resource->kind->finalize)
        resource->kind->finalize(resource);
    name_clear(&resource->id);
    g_rw_lock_clear(&resource->lock);
    g_free(resource);
}

/* Resources can hold each other's handles in a chain of any length, so this does not recurse. */
static void resource_destroy(Object *object) {
    static _Thread_local GQueue waiting;
    g_queue_push_tail(&waiting, object);
    if (waiting.length == 1)
        for (; waiting.head; g_queue_pop_head(&waiting))
            resource_free(waiting.head->data);
}

static Resource *resource_new(const ResourceKind *kind, const ResourceName *id, ResourceSetup setup, Call *call) {
    if (!setup) {
        status_set(call->status, STATUS_NOT_FOUND, "Resource %s/%s (%s) does not exist", id->container, id->name,
                   kind->name);
        return NULL;
    }
    _unref_ Resource *resource = g_malloc0(kind->size);
    *resource = (Resource){{1, resource_destroy}, kind, name_new(id->device, id->container, id->name)};
    return setup(resource, call) < 0 ? NULL : g_steal_pointer(&resource);
}

/* Handles may still point to it, so the contents are released here and not with the last reference. */
static void resource_evict(void *pointer) {
    Resource *resource = pointer;
    resource->home = NULL;
    resource_clear(resource);
    object_unref(resource);
}

Resource *resource_ref_if_alive(Resource *resource) {
    for (long refs = resource ? resource->object.refs : 0; refs > 0;)
        if (atomic_compare_exchange_weak(&resource->object.refs, &refs, refs + 1))
            return resource;
    return NULL;
}

void resource_describe(Resource *resource, ResourceInfo *info) {
    *info = (ResourceInfo){0};
    g_rw_lock_reader_lock(&resource->lock);
    resource->kind->describe(resource, info);
    g_rw_lock_reader_unlock(&resource->lock);
}

Containers *containers_hold(Containers *containers) {
    containers->holds++;
    return containers;
}

void containers_let_go(Containers *containers) {
    if (!containers || --containers->holds > 0)
        return;
    g_hash_table_destroy(containers->resources);
    g_free(containers->default_name);
    g_free(containers);
}

/* Anonymous resources can hold each other's handles in a ring. With no session and no named resource left, nothing else
 * can reach those that are still alive. Needs the lock. */
static void break_rings(Containers *containers, long references_of_caller) {
    g_autoptr(GPtrArray) unreachable = g_ptr_array_new_with_free_func(resource_evict);
    g_mutex_lock(&containers->anonymous_lock);
    Resource *resource;
    if (containers->object.refs == references_of_caller && g_hash_table_size(containers->resources) == 0)
        LIST_FOREACH (resource, &containers->anonymous, anonymous_link)
            if (resource_ref_if_alive(resource))
                g_ptr_array_add(unreachable, resource);
    g_mutex_unlock(&containers->anonymous_lock);
}

static void containers_destroy(Object *object) {
    Containers *containers = (Containers *)object;
    g_mutex_lock(&containers->lock);
    g_hash_table_remove_all(containers->resources);
    break_rings(containers, 0);
    g_mutex_unlock(&containers->lock);
    containers_let_go(containers);
}

Containers *containers_new(const char *default_name) {
    Containers *containers = g_new0(Containers, 1);
    containers->object = (Object){1, containers_destroy};
    containers->holds = 1;
    containers->default_name = g_strdup(default_name);
    containers->resources = g_hash_table_new_full(name_hash, name_equal, NULL, resource_evict);
    return containers;
}

const char *containers_default_name(const Containers *containers) {
    return containers->default_name;
}

static gboolean is_in_container(void *id, void *resource, void *name) {
    return g_str_equal(((ResourceName *)id)->container, name);
}

void containers_reset(Containers *containers, const char *name) {
    LOCKED(&containers->lock);
    g_hash_table_foreach_remove(containers->resources, is_in_container,
                                *name ? (char *)name : containers->default_name);
    break_rings(containers, 1);
}

static int compare_resources(const void *a, const void *b) {
    return name_compare(&(*(Resource *const *)a)->id, &(*(Resource *const *)b)->id);
}

GPtrArray *containers_list(Containers *containers) {
    GPtrArray *list = g_ptr_array_new_with_free_func(object_unref);
    LOCKED(&containers->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, containers->resources);
    for (void *resource; g_hash_table_iter_next(&iterator, NULL, &resource);)
        g_ptr_array_add(list, object_ref(resource));
    g_ptr_array_sort(list, compare_resources);
    return list;
}

static void handle_destroy(Object *object) {
    Handle *handle = (Handle *)object;
    object_unref(handle->resolved);
    name_clear(&handle->id);
    g_free(handle);
}

Handle *handle_new(const char *device, const char *container, const char *name) {
    Handle *handle = g_new0(Handle, 1);
    handle->object = (Object){1, handle_destroy};
    handle->id = name_new(device, container, name ?: "(anonymous)");
    handle->anonymous = !name;
    return handle;
}

Tensor *handle_tensor_for_node(const OpNode *node, bool private_by_default, Status *status) {
    Tensor *tensor = tensor_new(DT_RESOURCE, SHAPE(), status);
    if (!tensor)
        return NULL;
    g_autofree char *container = attr_string(node, "container");
    g_autofree char *shared_name = attr_string(node, "shared_name");
    bool anonymous = *shared_name ? g_str_equal(shared_name, ANONYMOUS_NAME) : private_by_default;
    Handle *handle = handle_new(node->device, container, *shared_name && !anonymous ? shared_name : node->name);
    handle->anonymous = anonymous;
    handle->is_pattern = anonymous && *shared_name;
    tensor_set_object(tensor, 0, handle);
    return tensor;
}

Tensor *handle_tensor_for_run(Tensor *of_node, Status *status) {
    const Handle *pattern = tensor_object(of_node, 0);
    Tensor *tensor = pattern->is_pattern ? tensor_new(DT_RESOURCE, SHAPE(), status) : tensor_ref(of_node);
    if (tensor && pattern->is_pattern) {
        Handle *handle = handle_new(pattern->id.device, pattern->id.container, pattern->id.name);
        handle->anonymous = true;
        tensor_set_object(tensor, 0, handle);
    }
    return tensor;
}

Handle *handle_from_tensor(const Tensor *tensor, Status *status) {
    if (tensor->dtype == DT_RESOURCE && tensor->count == 1 && tensor_object(tensor, 0))
        return tensor_object(tensor, 0);
    status_invalid(status, "Expected one resource handle, but got an empty handle or a %s tensor of shape %s",
                   dtype_name(tensor->dtype), SHAPE_TEXT(&tensor->shape));
    return NULL;
}

static ResourceName full_name(const Handle *handle, const Containers *containers) {
    ResourceName id = handle->id;
    if (!*id.container)
        id.container = containers->default_name;
    return id;
}

static Resource *anonymous_new(const ResourceKind *kind, const ResourceName *id, ResourceSetup setup, Call *call) {
    Resource *resource = resource_new(kind, id, setup, call);
    if (!resource)
        return NULL;
    resource->maker = containers_hold(call->step->containers);
    LOCKED(&resource->maker->anonymous_lock);
    LIST_INSERT_HEAD(&resource->maker->anonymous, resource, anonymous_link);
    return resource;
}

static Resource *find_or_create(const Handle *handle, const ResourceKind *kind, ResourceSetup setup, Call *call) {
    Containers *containers = call->step->containers;
    ResourceName id = full_name(handle, containers);
    if (handle->anonymous)
        return anonymous_new(kind, &id, setup, call);

    LOCKED(&containers->lock);
    Resource *resource = g_hash_table_lookup(containers->resources, &id);
    if (resource)
        return object_ref(resource);
    /* A reset cancels steps before it empties containers. One that is still running must not put anything back. */
    if (call->step->cancelled || containers->object.refs == 0) {
        status_set(call->status, STATUS_CANCELLED, "The step was cancelled");
        return NULL;
    }
    if (!(resource = resource_new(kind, &id, setup, call)))
        return NULL;
    resource->home = containers;
    g_hash_table_insert(containers->resources, &resource->id, resource);
    return object_ref(resource);
}

void *handle_resolve(Handle *handle, const ResourceKind *kind, ResourceSetup setup, Call *call) {
    LOCKED(&handle->lock);
    if (!handle->resolved || (!handle->anonymous && handle->resolved->home != call->step->containers)) {
        object_unref(handle->resolved);
        if (!(handle->resolved = find_or_create(handle, kind, setup, call)))
            return NULL;
    }
    if (handle->resolved->kind != kind) {
        call_invalid(call, "Resource '%s' is a %s, not a %s", handle->id.name, handle->resolved->kind->name,
                     kind->name);
        return NULL;
    }
    return object_ref(handle->resolved);
}

void *call_resource(Call *call, int index, const ResourceKind *kind, ResourceSetup setup) {
    Handle *handle = handle_from_tensor(call->in[index], call->status);
    return handle ? handle_resolve(handle, kind, setup, call) : NULL;
}

Tensor *handle_tensor_anonymous(const Call *call) {
    Tensor *tensor = tensor_new(DT_RESOURCE, SHAPE(), call->status);
    if (!tensor)
        return NULL;
    Handle *handle = handle_new(call->kernel->device, "", call->kernel->name);
    handle->anonymous = true;
    tensor_set_object(tensor, 0, handle);
    return tensor;
}

void *call_output_anonymous(Call *call, const ResourceKind *kind, ResourceSetup setup) {
    call->out[0] = handle_tensor_anonymous(call);
    return call->out[0] ? handle_resolve(tensor_object(call->out[0], 0), kind, setup, call) : NULL;
}

void resource_end_with_step(Resource *resource, Call *call) {
    StepContext *step = call->step;
    step->emptied_at_end = step->emptied_at_end ?: g_ptr_array_new_with_free_func(resource_evict);
    g_ptr_array_add(step->emptied_at_end, object_ref(resource));
}

int handle_delete(Handle *handle, Call *call) {
    Containers *containers = call->step->containers;
    ResourceName id = full_name(handle, containers);
    if (handle->anonymous) {
        g_mutex_lock(&handle->lock);
        Resource *resource = g_steal_pointer(&handle->resolved);
        g_mutex_unlock(&handle->lock);
        if (resource) {
            resource_evict(resource);
            return 0;
        }
    } else {
        LOCKED(&containers->lock);
        if (g_hash_table_remove(containers->resources, &id))
            return 0;
    }
    return status_set(call->status, STATUS_NOT_FOUND, "Resource %s/%s does not exist", id.container, id.name);
}
