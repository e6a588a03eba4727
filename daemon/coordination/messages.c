#include "daemon/coordination/messages.h"

#include <inttypes.h>

#define PAYLOAD_TYPE(name) "type.googleapis.com/tensorflow." name
#define REGISTRATION_TIMEOUT G_TIME_SPAN_HOUR
#define TIME_TO_ANSWER (G_TIME_SPAN_SECOND / 2)
#define SHARED_RESPONSES_MAX 16

const char *call_text(LeaderCall *call, ProtobufCBinaryData bytes, Status *status) {
    if (!bytes.len)
        return "";
    if (memchr(bytes.data, 0, bytes.len)) {
        status_invalid(status, "A key or barrier id may not contain a NUL byte");
        return NULL;
    }
    char *text = arena_new(rpc_arena(call->rpc), char, bytes.len + 1, status);
    return text ? memcpy(text, bytes.data, bytes.len) : NULL;
}

int64_t time_to_answer(const LeaderCall *call, int64_t without_deadline) {
    int64_t deadline = rpc_deadline(call->rpc);
    return deadline ? deadline - g_get_monotonic_time() - TIME_TO_ANSWER : without_deadline;
}

int64_t registration_deadline(const LeaderCall *call) {
    return leader_now(call->front->leader) + time_to_answer(call, REGISTRATION_TIMEOUT);
}

int64_t microseconds_of(int64_t milliseconds) {
    return CLAMP(milliseconds, 0, INT64_MAX / 1000) * 1000;
}

int start_report(LeaderCall *call, int task, int code, const char *message, Status *status) {
    Status error = {code >= 0 && code <= STATUS_UNAUTHENTICATED ? code : STATUS_UNKNOWN, (char *)message};
    return group_report_error(call->front->group, task, &error, status);
}

static const char *take_key(LeaderCall *call, ProtobufCBinaryData key, Status *status) {
    call->key = key;
    return call_text(call, key, status);
}

static int answer_with_value(LeaderCall *call, GBytes *value) {
    if (!value)
        return -1;
    call->value = value;
    call->waiter.answer(&call->waiter, &(Reply){.value = value});
    return 0;
}

int start_insert(LeaderCall *call, const KeyValue *kv, bool overwrite, Status *status) {
    if (!kv)
        return status_invalid(status, "The request has no key and value");
    const char *text = take_key(call, kv->key, status);
    return text ? group_insert(call->front->group, text, kv->value.data, kv->value.len, overwrite, status) : -1;
}

int start_get(LeaderCall *call, ProtobufCBinaryData key, Status *status) {
    const char *text = take_key(call, key, status);
    return text ? group_get(call->front->group, text, &call->waiter, status) : -1;
}

int start_try_get(LeaderCall *call, ProtobufCBinaryData key, Status *status) {
    const char *text = take_key(call, key, status);
    return text ? answer_with_value(call, group_try_get(call->front->group, text, status)) : -1;
}

int start_increment(LeaderCall *call, ProtobufCBinaryData key, int64_t increment, Status *status) {
    const char *text = take_key(call, key, status);
    return text ? answer_with_value(call, group_increment(call->front->group, text, increment, status)) : -1;
}

int start_list(LeaderCall *call, ProtobufCBinaryData directory, Status *status) {
    const char *text = take_key(call, directory, status);
    if (!text)
        return -1;
    g_autoptr(GPtrArray) entries = call->lists_root && !text[strspn(text, "/")] ? group_list_all(call->front->group)
                                                                                : group_list(call->front->group, text);
    call->waiter.answer(&call->waiter, &(Reply){.entries = entries});
    return 0;
}

int start_delete(LeaderCall *call, ProtobufCBinaryData key, Status *status) {
    const char *text = take_key(call, key, status);
    if (!text)
        return -1;
    group_delete(call->front->group, text);
    return 0;
}

static String *pack_response(const ProtobufCMessage *response, Status *status) {
    String *packed = response ? string_new(NULL, protobuf_c_message_get_packed_size(response), status) : NULL;
    if (packed)
        protobuf_c_message_pack(response, (uint8_t *)packed->data);
    return packed;
}

const void *respond_shared(LeaderCall *call, const char *key, Responder *build, const Reply *answer, Status *status) {
    GHashTable *shared = call->front->shared_responses;
    g_autofree char *full_key =
        key ? g_strdup_printf("%" PRId64 " %" PRId64 " %s", group_version(call->front->group), answer->serial, key)
            : NULL;
    if (key && (call->packed = object_ref(g_hash_table_lookup(shared, full_key))))
        return NULL;
    if (!(call->packed = pack_response(build(call, answer, status), status)) || !key)
        return NULL;
    if (g_hash_table_size(shared) >= SHARED_RESPONSES_MAX)
        g_hash_table_remove_all(shared);
    g_hash_table_insert(shared, g_steal_pointer(&full_key), object_ref(call->packed));
    return NULL;
}

const void *respond_with_incarnation(LeaderCall *call, const Reply *answer, Status *status) {
    IncarnationResponse *response = proto_new(rpc_arena(call->rpc), incarnation_response, status);
    if (!response)
        return NULL;
    response->leader_incarnation = group_incarnation(call->front->group);
    if (call->front->policy.standing)
        response->heartbeat_timeout_ms = call->front->policy.heartbeat_timeout / 1000;
    return response;
}

const void *respond_with_counter(LeaderCall *call, const Reply *answer, Status *status) {
    BarrierResponse *response = proto_new(rpc_arena(call->rpc), barrier_response, status);
    if (response)
        response->counter = answer->counter;
    return response;
}

int lend_bytes(LeaderCall *call, GBytes *bytes, ProtobufCBinaryData *ret, Status *status) {
    TRY(arena_adopt(rpc_arena(call->rpc), g_bytes_ref(bytes), (GDestroyNotify)g_bytes_unref, status));
    *ret = (ProtobufCBinaryData){g_bytes_get_size(bytes), (uint8_t *)g_bytes_get_data(bytes, NULL)};
    return 0;
}

const void *respond_with_value(LeaderCall *call, const Reply *answer, Status *status) {
    Arena *arena = rpc_arena(call->rpc);
    KeyValueResponse *response = proto_new(arena, key_value_response, status);
    if (!response || !(response->kv = proto_new(arena, key_value, status)))
        return NULL;
    response->kv->key = call->key;
    return lend_bytes(call, answer->value, &response->kv->value, status) < 0 ? NULL : response;
}

const void *respond_with_entries(LeaderCall *call, const Reply *answer, Status *status) {
    Arena *arena = rpc_arena(call->rpc);
    DirectoryResponse *response = proto_new(arena, directory_response, status);
    if (!response || !(response->kv = proto_new_list(arena, key_value, answer->entries->len, status)))
        return NULL;
    response->directory_key = call->key;
    response->n_kv = answer->entries->len;
    for (size_t i = 0; i < response->n_kv; i++) {
        const KeyEntry *entry = answer->entries->pdata[i];
        char *key = arena_printf(arena, status, "%s", entry->key);
        if (!key || lend_bytes(call, entry->value, &response->kv[i]->value, status) < 0)
            return NULL;
        response->kv[i]->key = (ProtobufCBinaryData){strlen(key), (uint8_t *)key};
    }
    return response;
}

/* Empty if memory is short: the error matters more than its details. */
static ProtobufCBinaryData pack(LeaderCall *call, const ProtobufCMessage *message) {
    STATUS(ignored);
    uint8_t *data = arena_new(rpc_arena(call->rpc), uint8_t, protobuf_c_message_get_packed_size(message), &ignored);
    return (ProtobufCBinaryData){data ? protobuf_c_message_pack(message, data) : 0, data};
}

ProtobufCBinaryData error_details(LeaderCall *call, const Reply *answer) {
    ErrorPayload general = ERROR_PAYLOAD__INIT, particular = ERROR_PAYLOAD__INIT;
    general.type = PAYLOAD_TYPE("CoordinationServiceError");
    if (answer->barrier) {
        BarrierError error = BARRIER_ERROR__INIT;
        error.barrier_id = answer->barrier;
        error.counter = answer->counter;
        particular.type = PAYLOAD_TYPE("BarrierError");
        particular.value = pack(call, &error.base);
    } else if (call->is_outdated) {
        ServiceMismatchError error = SERVICE_MISMATCH_ERROR__INIT;
        error.service_incarnation = group_incarnation(call->front->group);
        particular.type = PAYLOAD_TYPE("ServiceMismatchError");
        particular.value = pack(call, &error.base);
    }
    ErrorDetails details = ERROR_DETAILS__INIT;
    details.payloads = (ErrorPayload *[]){&general, &particular};
    details.n_payloads = *particular.type ? 2 : 1;
    return pack(call, &details.base);
}
