#include "daemon/control/reports.h"

int report_containers(Control *control, const void *request, void *message, Arena *arena, Status *status) {
    ContainerList *response = message;
    g_autoptr(GPtrArray) resources = containers_list(control->task->containers);
    ContainerSummary *summary = NULL;
    for (size_t i = 0; i < resources->len; i++) {
        Resource *resource = resources->pdata[i];
        if (!summary || !g_str_equal(resource->id.container, ((Resource *)resources->pdata[i - 1])->id.container)) {
            if (!(summary = REPORT_ADD(response, containers, container_summary, arena, status)))
                return -1;
            summary->name = report_text(resource->id.container, arena, status);
        }
        ResourceInfo info;
        resource_describe(resource, &info);
        summary->resources++;
        summary->bytes += info.bytes;
    }
    return 0;
}

int report_container(Control *control, const void *request, void *message, Arena *arena, Status *status) {
    ContainerDetail *response = message;
    const char *default_name = containers_default_name(control->task->containers);
    const char *name = ((const ContainerRequest *)request)->name;
    name = *name ? name : default_name;
    if (!(response->container = proto_new(arena, container_summary, status)))
        return -1;
    response->container->name = report_text(name, arena, status);

    g_autoptr(GPtrArray) resources = containers_list(control->task->containers);
    for (size_t i = 0; i < resources->len; i++) {
        Resource *resource = resources->pdata[i];
        if (!g_str_equal(resource->id.container, name))
            continue;
        ResourceSummary *row = REPORT_ADD(response, resources, resource_summary, arena, status);
        if (!row)
            return -1;
        ResourceInfo info;
        resource_describe(resource, &info);
        row->name = report_text(resource->id.name, arena, status);
        row->kind = resource->kind->name;
        row->dtype = info.dtype ? dtype_name(info.dtype) : "";
        row->shape = info.dtype ? report_text(SHAPE_TEXT(&info.shape), arena, status) : "";
        row->bytes = info.bytes;
        row->state = report_text(info.state, arena, status);
        response->container->resources++;
        response->container->bytes += info.bytes;
    }
    if (response->n_resources == 0 && !g_str_equal(name, default_name))
        return status_set(status, STATUS_NOT_FOUND, "There is no container '%s'", name);
    return 0;
}
