#include "daemon/bus/calls.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/text.h"
#include "daemon/exec/side-threads.h"
#include "daemon/rpc/admission.h"

/* So that users who may see only the status cannot take the threads that operators need. */
#define OUTSIDER_CALLS_MAX 8

typedef struct BusCall BusCall;

/* One connection to the bus. It is judged once, like a TCP connection. */
typedef struct Caller {
    BusCalls *calls;
    char *name, *description;
    bool admitted;
    sd_bus_track *track;
    LIST_HEAD(, BusCall) open;
} Caller;

struct BusCall {
    RpcCarrier carrier;
    BusCalls *calls;
    const BusMethod *method;
    sd_bus_message *message;
    bool from_outsider;
    RpcCall *rpc; /* NULL once hung up. */
    LIST_ENTRY(BusCall) link;
    grpc_byte_buffer *response;
    Status status;
};

struct BusCalls {
    GHashTable *callers; /* By unique name. */
    int n_open, n_from_outsiders;
    bool finishing;
    /* sd-bus is not thread-safe, so answers come back through these. */
    GAsyncQueue *answered;
    int wake_fd;
    sd_event_source *wake;
};

static void hang_up(BusCall *call) {
    if (!call->rpc)
        return;
    LIST_REMOVE(call, link);
    rpc_hang_up(g_steal_pointer(&call->rpc));
}

static void caller_free(void *pointer) {
    Caller *caller = pointer;
    while (!LIST_EMPTY(&caller->open))
        hang_up(LIST_FIRST(&caller->open));
    sd_bus_track_unref(caller->track);
    g_free(caller->name);
    g_free(caller->description);
    g_free(caller);
}

static int on_caller_gone(sd_bus_track *track, void *context) {
    Caller *caller = context;
    g_hash_table_remove(caller->calls->callers, caller->name);
    return 1;
}

static Caller *find_caller(BusCalls *calls, sd_bus_message *message, Status *status) {
    const char *name = sd_bus_message_get_sender(message) ?: "";
    Caller *caller = g_hash_table_lookup(calls->callers, name);
    if (caller)
        return caller;
    caller = g_memdup2(&(Caller){calls, g_strdup(name)}, sizeof *caller);
    _cleanup_(sd_bus_creds_unrefp) sd_bus_creds *credentials = NULL;
    uid_t uid;
    int result;
    if ((result = sd_bus_query_sender_creds(message, SD_BUS_CREDS_EUID, &credentials)) < 0 ||
        (result = sd_bus_creds_get_euid(credentials, &uid)) < 0 ||
        (result = sd_bus_track_new(sd_bus_message_get_bus(message), &caller->track, on_caller_gone, caller)) < 0 ||
        (result = sd_bus_track_add_sender(caller->track, message)) < 0) {
        caller_free(caller);
        status_set(status, STATUS_PERMISSION_DENIED, "flowd cannot tell who is calling: %s", g_strerror(-result));
        return NULL;
    }
    caller->description = g_strdup_printf("D-Bus %s (uid %u)", name, uid);
    caller->admitted = admission_admits_user(uid);
    g_hash_table_insert(calls->callers, caller->name, caller);
    return caller;
}

static bool is_packed(sd_bus_message *message) {
    return sd_bus_message_is_method_call(message, BUS_PACKED_INTERFACE, NULL) > 0;
}

static void reply_with_error(sd_bus_message *message, const Status *status) {
    g_autofree char *name = bus_error_name(status->code), *text = text_escape(status->message);
    sd_bus_reply_method_error(message, &SD_BUS_ERROR_MAKE_CONST(name, text));
}

static int append_slices(sd_bus_message *reply, const grpc_slice_buffer *slices) {
    g_autofree struct iovec *pieces = g_new(struct iovec, slices->count);
    for (size_t i = 0; i < slices->count; i++)
        pieces[i] = (struct iovec){GRPC_SLICE_START_PTR(slices->slices[i]), GRPC_SLICE_LENGTH(slices->slices[i])};
    return bus_append_payload(reply, pieces, slices->count);
}

static int reply_with_response(const BusCall *call, Status *status) {
    ARENA(arena);
    const ProtobufCMessage *response = NULL;
    if (!is_packed(call->message) &&
        !(response = message_decode(call->response, call->method->out.type, &arena, status)))
        return -1;
    _cleanup_(sd_bus_message_unrefp) sd_bus_message *reply = NULL;
    int result = sd_bus_message_new_method_return(call->message, &reply);
    if (result >= 0)
        result = response ? arguments_append(reply, call->method->out, response)
                          : append_slices(reply, &call->response->data.raw.slice_buffer);
    if (result >= 0)
        result = sd_bus_send(NULL, reply, NULL);
    if (result == -EMSGSIZE)
        return status_set(status, STATUS_RESOURCE_EXHAUSTED,
                          "The answer is too large for a D-Bus message; use flowctl or " BUS_PACKED_INTERFACE);
    return result < 0 ? status_set(status, STATUS_INTERNAL, "Cannot send the answer: %s", g_strerror(-result)) : 0;
}

static void end_call(BusCall *call) {
    if (call->rpc && (call->status.code || reply_with_response(call, &call->status) < 0))
        reply_with_error(call->message, &call->status);
    hang_up(call);
    call->calls->n_open--;
    call->calls->n_from_outsiders -= call->from_outsider;
    sd_bus_message_unref(call->message);
    grpc_byte_buffer_destroy(call->response);
    status_clear(&call->status);
    g_free(call);
}

static int on_wake(sd_event_source *source, int fd, uint32_t events, void *context) {
    BusCalls *calls = context;
    eventfd_read(fd, &(eventfd_t){0});
    for (BusCall *call; (call = g_async_queue_try_pop(calls->answered));)
        end_call(call);
    return calls->finishing && calls->n_open == 0 ? sd_event_exit(sd_event_source_get_event(source), 0) : 0;
}

/* On any thread. The queue's lock keeps `calls` alive until the wake-up has been sent. */
static void on_answer(RpcCarrier *carrier, grpc_byte_buffer *response, const Status *status) {
    BusCall *call = container_of(carrier, BusCall, carrier);
    GAsyncQueue *answered = call->calls->answered;
    call->response = response;
    if (status->code)
        status_copy(&call->status, status);
    g_async_queue_lock(answered);
    g_async_queue_push_unlocked(answered, call);
    eventfd_write(call->calls->wake_fd, 1);
    g_async_queue_unlock(answered);
}

static grpc_byte_buffer *read_request(const BusMethod *method, sd_bus_message *message, Status *status) {
    g_autoptr(GBytes) bytes = NULL;
    int result;
    /* A request without fields is not looked at: anyone may send some of those. */
    if (is_packed(message) && method->in.count > 0) {
        result = bus_read_payload(message, &bytes);
    } else {
        GByteArray *wire = g_byte_array_new();
        result = arguments_read(message, method->in, wire);
        bytes = g_byte_array_free_to_bytes(wire);
    }
    if (result < 0 || g_bytes_get_size(bytes) > MESSAGE_MAX_BYTES) {
        status_invalid(status, "The request must be an array of bytes or a sealed memfd, of at most 2 GiB");
        return NULL;
    }
    grpc_slice slice = grpc_slice_new_with_user_data((void *)g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes),
                                                     (GDestroyNotify)g_bytes_unref, g_bytes_ref(bytes));
    grpc_byte_buffer *request = grpc_raw_byte_buffer_create(&slice, 1);
    grpc_slice_unref(slice);
    return request;
}

static int start(BusCalls *calls, const BusMethod *method, sd_bus_message *message, Status *status) {
    if (calls->finishing)
        return status_set(status, STATUS_UNAVAILABLE, "flowd is shutting down");
    Caller *caller = find_caller(calls, message, status);
    if (!caller)
        return -1;
    if (!caller->admitted && !method->open_to_all)
        return status_set(status, STATUS_PERMISSION_DENIED, BUS_REFUSAL);
    if (!caller->admitted && calls->n_from_outsiders >= OUTSIDER_CALLS_MAX)
        return status_set(status, STATUS_RESOURCE_EXHAUSTED, "Too many users are asking for the status; try again");
    grpc_byte_buffer *request = read_request(method, message, status);
    if (!request)
        return -1;

    BusCall *call = g_new(BusCall, 1);
    *call = (BusCall){{on_answer}, calls, method, sd_bus_message_ref(message), !caller->admitted};
    call->rpc = rpc_call_carried(&call->carrier, method->rpc, method->service, request, caller->description);
    LIST_INSERT_HEAD(&caller->open, call, link);
    calls->n_open++;
    calls->n_from_outsiders += call->from_outsider;
    if (method->computes)
        workers_post(rpc_job(call->rpc));
    else
        side_threads_post(rpc_job(call->rpc));
    return 0;
}

void bus_calls_start(BusCalls *calls, const BusMethod *method, sd_bus_message *message) {
    STATUS(status);
    if (start(calls, method, message, &status) < 0)
        reply_with_error(message, &status);
}

void bus_calls_hang_up(BusCalls *calls) {
    g_hash_table_remove_all(calls->callers);
}

void bus_calls_finish(BusCalls *calls) {
    calls->finishing = true;
    eventfd_write(calls->wake_fd, 1);
}

BusCalls *bus_calls_new(sd_event *event, Status *status) {
    BusCalls *calls = g_new(BusCalls, 1);
    *calls = (BusCalls){g_hash_table_new_full(g_str_hash, g_str_equal, NULL, caller_free),
                        .answered = g_async_queue_new(), .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    int result =
        calls->wake_fd < 0 ? -errno : sd_event_add_io(event, &calls->wake, calls->wake_fd, EPOLLIN, on_wake, calls);
    if (result >= 0)
        return calls;
    status_set(status, STATUS_INTERNAL, "Cannot set up D-Bus: %s", g_strerror(-result));
    bus_calls_free(calls);
    return NULL;
}

void bus_calls_free(BusCalls *calls) {
    if (!calls)
        return;
    g_hash_table_destroy(calls->callers);
    g_async_queue_unref(calls->answered);
    sd_event_source_unref(calls->wake);
    close(calls->wake_fd);
    g_free(calls);
}
