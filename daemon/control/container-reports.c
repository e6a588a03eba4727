/* The containers that sessions share. Each of these waits for any update of a resource that is in progress. */
#include "daemon/control/reports.h"
#include "daemon/log.h"
#include "kernels/state/variable.h"
#include "kernels/tensor-proto.h"

int report_containers(const Query *query, const void *request, void *message) {
    ContainerList *response = message;
    g_autoptr(GPtrArray) resources = containers_list(query->control->task->containers);
    ContainerSummary *summary = NULL;
    for (size_t i = 0; i < resources->len; i++) {
        Resource *resource = resources->pdata[i];
        if (!summary || !g_str_equal(resource->id.container, ((Resource *)resources->pdata[i - 1])->id.container)) {
            if (!(summary = REPORT_ADD(query, response, containers, container_summary)))
                return -1;
            summary->name = report_text(query, resource->id.container);
        }
        ResourceInfo info;
        resource_describe(resource, &info);
        summary->resources++;
        summary->bytes += info.bytes;
    }
    return 0;
}

/* Makes an empty `*name` that of the default container, which alone exists without resources. */
static GPtrArray *resources_in(const Query *query, const char **name) {
    Containers *containers = query->control->task->containers;
    *name = **name ? *name : containers_default_name(containers);
    g_autoptr(GPtrArray) all = containers_list(containers);
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(object_unref);
    for (size_t i = 0; i < all->len; i++)
        if (g_str_equal(((Resource *)all->pdata[i])->id.container, *name))
            g_ptr_array_add(found, object_ref(all->pdata[i]));
    if (found->len > 0 || g_str_equal(*name, containers_default_name(containers)))
        return g_steal_pointer(&found);
    status_set(query->status, STATUS_NOT_FOUND, "There is no container '%s'", *name);
    return NULL;
}

/* As in "CPU:0". */
static const char *short_device(const Resource *resource) {
    const char *part = strstr(resource->id.device, "/device:");
    return part ? part + strlen("/device:") : resource->id.device;
}

int report_container(const Query *query, const void *request, void *message) {
    ContainerDetail *response = message;
    const char *name = ((const ContainerRequest *)request)->name;
    g_autoptr(GPtrArray) resources = resources_in(query, &name);
    if (!resources || !(response->container = proto_new(query->arena, container_summary, query->status)))
        return -1;
    response->container->name = report_text(query, name);
    response->container->resources = resources->len;
    for (size_t i = 0; i < resources->len; i++) {
        Resource *resource = resources->pdata[i];
        ResourceSummary *row = REPORT_ADD(query, response, resources, resource_summary);
        if (!row)
            return -1;
        ResourceInfo info;
        resource_describe(resource, &info);
        row->name = report_text(query, resource->id.name);
        row->kind = resource->kind->name;
        row->dtype = info.dtype ? dtype_name(info.dtype) : "";
        row->shape = info.dtype ? report_text(query, SHAPE_TEXT(&info.shape)) : "";
        row->bytes = info.bytes;
        row->state = report_text(query, info.state);
        row->device = report_text(query, short_device(resource));
        response->container->bytes += info.bytes;
    }
    return 0;
}

static int find_variable(const Query *query, const VariableRequest *request, Variable **ret) {
    const char *container = request->container;
    g_autoptr(GPtrArray) resources = resources_in(query, &container);
    if (!resources)
        return -1;
    Resource *found = NULL;
    for (size_t i = 0; i < resources->len; i++) {
        Resource *resource = resources->pdata[i];
        if (!g_str_equal(resource->id.name, request->name) ||
            (*request->device && g_ascii_strcasecmp(short_device(resource), request->device) != 0))
            continue;
        if (found)
            return status_invalid(query->status, "There is a '%s' on both %s and %s; choose one with --device",
                                  request->name, short_device(found), short_device(resource));
        found = resource;
    }
    if (!found)
        return status_set(query->status, STATUS_NOT_FOUND, "There is no '%s' in the container '%s'%s%s", request->name,
                          container, *request->device ? " on " : "", request->device);
    if (found->kind != &variable_kind)
        return status_invalid(query->status, "'%s' is a %s, not a variable", request->name, found->kind->name);
    *ret = object_ref(found);
    return 0;
}

int report_variable(const Query *query, const void *request, void *response) {
    _unref_ Variable *variable = NULL;
    TRY(find_variable(query, request, &variable));
    _cleanup_(tensor_unrefp) Tensor *value = variable_read(variable, DT_INVALID, query->status);
    return value && (((VariableValue *)response)->value = tensor_to_proto(value, query->arena, query->status)) ? 0 : -1;
}

int reset_container(const Query *query, const void *request, void *response) {
    const char *name = ((const ContainerRequest *)request)->name;
    g_autoptr(GPtrArray) resources = resources_in(query, &name);
    if (!resources)
        return -1;
    containers_reset(query->control->task->containers, name);
    g_autofree char *client = rpc_client(query->call);
    log_info("%s has reset the container '%s', which had %u resources", client, name, resources->len);
    return 0;
}
