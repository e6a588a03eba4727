/* Blocking calls over the system bus. They use the packed interface, which has no limit of its own on size and, like
 * gRPC, still works when flowctl is newer than the running task. */
#include <stdlib.h>

#include "common/bus.h"
#include "common/memory.h"
#include "ctl/transport.h"

typedef struct BusTransport {
    Transport base;
    sd_bus *bus;
    const char *name, *instance;
    double timeout_seconds;
} BusTransport;

static int open_bus(sd_bus **ret, Status *status) {
    int result = sd_bus_open_system(ret);
    return result >= 0
               ? 0
               : status_set(status, STATUS_UNAVAILABLE,
                            "Cannot reach the system bus: %s. Name a task with --host HOST:PORT", g_strerror(-result));
}

static int compare_names(const void *left, const void *right) {
    return strverscmp(*(char *const *)left, *(char *const *)right);
}

static char **list_instances(sd_bus *bus, Status *status) {
    g_auto(GStrv) names = NULL;
    int result = sd_bus_list_names(bus, &names, NULL);
    if (result < 0) {
        status_set(status, STATUS_UNAVAILABLE, "Cannot list the names on the system bus: %s", g_strerror(-result));
        return NULL;
    }
    GPtrArray *instances = g_ptr_array_new();
    for (char **name = names; *name; name++)
        if (g_str_has_prefix(*name, BUS_NAME_PREFIX))
            g_ptr_array_add(instances, g_strdup(*name + strlen(BUS_NAME_PREFIX)));
    g_ptr_array_sort(instances, compare_names);
    g_ptr_array_add(instances, NULL);
    return (char **)g_ptr_array_free(instances, FALSE);
}

char **transport_bus_instances(Status *status) {
    _cleanup_(sd_bus_close_unrefp) sd_bus *bus = NULL;
    return open_bus(&bus, status) < 0 ? NULL : list_instances(bus, status);
}

static int explain_absence(const BusTransport *transport, Status *status) {
    g_auto(GStrv) instances = list_instances(transport->bus, status);
    if (!instances)
        return -1;
    g_autofree char *list = g_strjoinv(", ", instances);
    return status_set(status, STATUS_UNAVAILABLE, "Cannot reach %s: it is not on the system bus%s%s",
                      transport->instance, *list ? ", which has " : "", list);
}

static int explain(const BusTransport *transport, const Method *method, const sd_bus_error *error, Status *status) {
    StatusCode code = bus_error_code(error->name);
    const char *text = error->message ?: error->name;
    if (code && (code != STATUS_UNAVAILABLE || g_str_has_prefix(text, "Cannot reach ")))
        return status_set(status, code, "%s", text);
    if (sd_bus_error_has_name(error, SD_BUS_ERROR_ACCESS_DENIED))
        return status_set(status, STATUS_PERMISSION_DENIED, BUS_REFUSAL);
    if (sd_bus_error_has_name(error, SD_BUS_ERROR_TIMEOUT))
        return status_set(status, STATUS_DEADLINE_EXCEEDED, "%s did not answer within %g s (--timeout)",
                          transport->instance, transport->timeout_seconds);
    if (sd_bus_error_has_name(error, SD_BUS_ERROR_UNKNOWN_METHOD))
        return status_set(status, STATUS_UNIMPLEMENTED, "%s has no method %s; it may be an older flowd",
                          transport->instance, method->name);
    if (sd_bus_error_has_names(error, SD_BUS_ERROR_SERVICE_UNKNOWN, SD_BUS_ERROR_NAME_HAS_NO_OWNER))
        return explain_absence(transport, status);
    return status_set(status, STATUS_UNAVAILABLE, "Cannot reach %s: %s", transport->instance, text);
}

static int encode(const BusTransport *transport, const Method *method, const ProtobufCMessage *request,
                  sd_bus_message **ret, Status *status) {
    size_t size;
    uint8_t *bytes = message_pack(request, &size, status);
    if (!bytes)
        return -1;
    int result = sd_bus_message_new_method_call(transport->bus, ret, transport->name, BUS_PATH, BUS_PACKED_INTERFACE,
                                                method->name);
    if (result >= 0)
        result = bus_append_payload(*ret, &(struct iovec){bytes, size}, 1);
    memory_free(bytes, size);
    return result >= 0 ? 0
                       : status_set(status, STATUS_UNAVAILABLE, "Cannot send to %s: %s", transport->instance,
                                    g_strerror(-result));
}

static void *call_bus(Transport *base, const Method *method, const ProtobufCMessage *request, Arena *arena,
                      Status *status) {
    const BusTransport *transport = container_of(base, BusTransport, base);
    _cleanup_(sd_bus_message_unrefp) sd_bus_message *call = NULL;
    _cleanup_(sd_bus_message_unrefp) sd_bus_message *reply = NULL;
    _cleanup_(sd_bus_error_free) sd_bus_error error = SD_BUS_ERROR_NULL;
    if (encode(transport, method, request, &call, status) < 0)
        return NULL;
    if (sd_bus_call(transport->bus, call, 0, &error, &reply) < 0) {
        explain(transport, method, &error, status);
        return NULL;
    }
    g_autoptr(GBytes) bytes = NULL;
    int result = bus_read_payload(reply, &bytes);
    if (result < 0) {
        status_set(status, STATUS_DATA_LOSS, "Cannot read the answer to %s: %s", method->name, g_strerror(-result));
        return NULL;
    }
    ProtobufCBinaryData data = {g_bytes_get_size(bytes), (uint8_t *)g_bytes_get_data(bytes, NULL)};
    return message_unpack(method->response, data, arena, status);
}

static int choose_instance(BusTransport *transport, const char *instance, Arena *arena, Status *status) {
    g_auto(GStrv) instances = NULL;
    if (!instance) {
        if (!(instances = list_instances(transport->bus, status)))
            return -1;
        if (!(instance = instances[0]))
            return status_set(status, STATUS_UNAVAILABLE,
                              "No flowd is on the system bus. Start one, or name a task with --host HOST:PORT");
        g_autofree char *list = g_strjoinv(", ", instances);
        if (instances[1])
            return status_invalid(status, "Say which instance to talk to, with --instance: %s", list);
    }
    g_autofree char *name = bus_name_of(instance);
    if (!sd_bus_service_name_is_valid(name))
        return status_invalid(status, "--instance must be JOB-INDEX, not '%s'", instance);
    transport->name = arena_printf(arena, status, "%s", name);
    transport->instance = arena_printf(arena, status, "%s", instance);
    return transport->name && transport->instance ? 0 : -1;
}

static void close_bus(void *bus) {
    sd_bus_close_unref(bus);
}

Transport *transport_bus_new(const char *instance, double timeout_seconds, Arena *arena, Status *status) {
    BusTransport *transport = arena_new(arena, BusTransport, 1, status);
    if (!transport || open_bus(&transport->bus, status) < 0 ||
        arena_adopt(arena, transport->bus, close_bus, status) < 0)
        return NULL;
    transport->base.call = call_bus;
    transport->timeout_seconds = timeout_seconds;
    sd_bus_set_method_call_timeout(transport->bus,
                                   timeout_seconds > 0 ? MAX((uint64_t)(timeout_seconds * 1e6), 1) : UINT64_MAX);
    return choose_instance(transport, instance, arena, status) < 0 ? NULL : &transport->base;
}
