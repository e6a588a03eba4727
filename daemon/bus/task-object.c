#include "daemon/bus/task-object.h"

#include <errno.h>

#include "daemon/control/reports.h"
#include "proto/master.pb-c.h"

struct TaskObject {
    Control *control;
    BusCalls *calls;
    GArray *typed, *packed; /* The two interfaces' sd_bus_vtable rows. */
    GStringChunk *strings;
    GHashTable *methods, *properties; /* By name: BusMethod, and the field of TaskStatus. */
    int64_t signalled_sessions, signalled_failures;
};

/* Their later fields matter only to TensorFlow's clients. */
static const struct {
    const char *name;
    unsigned n_in;
    Arguments out;
    bool computes;
} session_methods[] = {
    {"CreateSession", 1, {&create_session_response__descriptor, 1}},
    {"RunStep", 4, {&run_step_response__descriptor, 1}, .computes = true},
    {"CloseSession", 1, {&empty__descriptor}},
    {"Reset", 1, {&empty__descriptor}},
};

static const char *const constant_properties[] = {"Task", "Version", "Pid", "Listening", "InstructionSet", NULL};
static const char *const signalled_properties[] = {"Sessions", "FailedSteps", NULL};

static int on_call(sd_bus_message *message, void *context, sd_bus_error *error) {
    const TaskObject *object = context;
    bus_calls_start(object->calls, g_hash_table_lookup(object->methods, sd_bus_message_get_member(message)), message);
    return 1;
}

static int read_status(const TaskObject *object, Arena *arena, TaskStatus *ret) {
    STATUS(status);
    task_status__init(ret);
    return report_status(&(Query){object->control, NULL, arena, &status}, NULL, ret) < 0 || status.code ? -ENOMEM : 0;
}

static int get_property(sd_bus *bus, const char *path, const char *interface, const char *name, sd_bus_message *reply,
                        void *context, sd_bus_error *error) {
    const TaskObject *object = context;
    ARENA(arena);
    TaskStatus task;
    return read_status(object, &arena, &task)
               ?: field_append(reply, &task.base, g_hash_table_lookup(object->properties, name));
}

/* Keeps the text, and empties the string for its next use. */
static const char *keep(TaskObject *object, GString *text) {
    const char *kept = g_string_chunk_insert_len(object->strings, text->str, (gssize)text->len);
    g_string_truncate(text, 0);
    return kept;
}

static const char *name_of(const RpcMethod *method) {
    return strrchr(method->path, '/') + 1;
}

/* sd-bus's own check of privileges knows nothing of groups, so it is turned off. */
static void add_method(TaskObject *object, BusMethod method) {
    const char *name = name_of(method.rpc);
    g_hash_table_insert(object->methods, (char *)name, g_memdup2(&method, sizeof method));
    sd_bus_vtable row = SD_BUS_METHOD_WITH_NAMES(name, "v", SD_BUS_PARAM(request), "v", SD_BUS_PARAM(response), on_call,
                                                 SD_BUS_VTABLE_UNPRIVILEGED);
    g_array_append_val(object->packed, row);

    g_autoptr(GString) text = g_string_new(NULL);
    arguments_signature(method.in, text);
    row.x.method.signature = keep(object, text);
    arguments_signature(method.out, text);
    row.x.method.result = keep(object, text);
    arguments_names(method.in, text);
    arguments_names(method.out, text);
    row.x.method.names = keep(object, text);
    g_array_append_val(object->typed, row);
}

static void add_methods(TaskObject *object) {
    for (const RpcMethod *rpc = control_methods; rpc->path; rpc++) {
        const ControlMethod *method = rpc->detail;
        if (method->audience != FOR_PEERS)
            add_method(object, (BusMethod){rpc,
                                           object->control,
                                           {rpc->request_type, rpc->request_type->n_fields},
                                           {method->response_type, method->response_type->n_fields},
                                           method->audience == FOR_ALL});
    }
    for (size_t i = 0; i < G_N_ELEMENTS(session_methods); i++)
        for (const RpcMethod *rpc = master_methods; rpc->path; rpc++)
            if (g_str_equal(name_of(rpc), session_methods[i].name))
                add_method(object, (BusMethod){rpc,
                                               object->control->master,
                                               {rpc->request_type, session_methods[i].n_in},
                                               session_methods[i].out,
                                               .computes = session_methods[i].computes});
}

static void add_property(TaskObject *object, const ProtobufCFieldDescriptor *field) {
    g_autofree char *camel = bus_camel_case(field->name);
    char *name = g_string_chunk_insert(object->strings, camel);
    g_hash_table_insert(object->properties, name, (void *)field);
    g_autoptr(GString) signature = g_string_new(NULL);
    field_signature(field, signature);
    uint64_t flags = g_strv_contains(constant_properties, name)    ? SD_BUS_VTABLE_PROPERTY_CONST
                     : g_strv_contains(signalled_properties, name) ? SD_BUS_VTABLE_PROPERTY_EMITS_CHANGE
                                                                   : 0;
    sd_bus_vtable row = SD_BUS_PROPERTY(name, keep(object, signature), get_property, 0, flags);
    g_array_append_val(object->typed, row);
}

static void end_vtable(GArray *vtable) {
    g_array_append_vals(vtable, &(sd_bus_vtable)SD_BUS_VTABLE_END, 1);
}

static GArray *begin_vtable(void) {
    return g_array_append_vals(g_array_new(FALSE, FALSE, sizeof(sd_bus_vtable)), &(sd_bus_vtable)SD_BUS_VTABLE_START(0),
                               1);
}

TaskObject *task_object_new(Control *control, BusCalls *calls) {
    static const sd_bus_vtable signals[] = {
        SD_BUS_SIGNAL_WITH_NAMES("StepsFailed", "x", SD_BUS_PARAM(count), 0),
        SD_BUS_SIGNAL("Stopping", "", 0),
    };
    TaskObject *object = g_new(TaskObject, 1);
    *object = (TaskObject){control,
                           calls,
                           begin_vtable(),
                           begin_vtable(),
                           g_string_chunk_new(1024),
                           g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free),
                           g_hash_table_new(g_str_hash, g_str_equal)};
    add_methods(object);
    for (unsigned i = 0; i < task_status__descriptor.n_fields; i++)
        add_property(object, &task_status__descriptor.fields[i]);
    g_array_append_vals(object->typed, signals, G_N_ELEMENTS(signals));
    end_vtable(object->typed);
    end_vtable(object->packed);
    return object;
}

void task_object_free(TaskObject *object) {
    if (!object)
        return;
    g_array_unref(object->typed);
    g_array_unref(object->packed);
    g_string_chunk_free(object->strings);
    g_hash_table_destroy(object->methods);
    g_hash_table_destroy(object->properties);
    g_free(object);
}

int task_object_publish(TaskObject *object, sd_bus *bus) {
    int result = sd_bus_add_object_vtable(bus, NULL, BUS_PATH, BUS_INTERFACE, (void *)object->typed->data, object);
    return result < 0 ? result
                      : sd_bus_add_object_vtable(bus, NULL, BUS_PATH, BUS_PACKED_INTERFACE,
                                                 (void *)object->packed->data, object);
}

void task_object_signal_changes(TaskObject *object, sd_bus *bus) {
    ARENA(arena);
    TaskStatus task;
    if (read_status(object, &arena, &task) < 0)
        return;
    if (task.sessions != object->signalled_sessions)
        sd_bus_emit_properties_changed(bus, BUS_PATH, BUS_INTERFACE, "Sessions", NULL);
    if (task.failed_steps != object->signalled_failures) {
        sd_bus_emit_properties_changed(bus, BUS_PATH, BUS_INTERFACE, "FailedSteps", NULL);
        sd_bus_emit_signal(bus, BUS_PATH, BUS_INTERFACE, "StepsFailed", "x",
                           task.failed_steps - object->signalled_failures);
    }
    object->signalled_sessions = task.sessions;
    object->signalled_failures = task.failed_steps;
}
