#include "daemon/rpc/health.h"

#include "proto/health.pb-c.h"

struct Health {
    Object object;
    RpcServer *server;
    atomic_bool stopping;
    GMutex lock;
    GHashTable *watches;
};

typedef struct Watch {
    Object object;
    Health *health;
    RpcCall *call;
    bool is_known;
} Watch;

static bool is_known(const Health *health, const HealthCheckRequest *request) {
    return !request || !*request->service || rpc_server_has_service(health->server, request->service);
}

static HealthCheckResponse verdict(const Health *health, bool known) {
    HealthCheckResponse response = HEALTH_CHECK_RESPONSE__INIT;
    response.status = !known             ? SERVING_STATUS__SERVICE_UNKNOWN
                      : health->stopping ? SERVING_STATUS__NOT_SERVING
                                         : SERVING_STATUS__SERVING;
    return response;
}

static int check(void *health, RpcCall *call, const void *request, Status *status) {
    if (!is_known(health, request))
        return status_set(status, STATUS_NOT_FOUND, "flowd has no service '%s'",
                          ((const HealthCheckRequest *)request)->service);
    HealthCheckResponse response = verdict(health, true);
    return rpc_reply(call, &response);
}

static void watch_destroy(Object *object) {
    object_unref(((Watch *)object)->call);
    object_unref(((Watch *)object)->health);
    g_free(object);
}

static void send_last(const Watch *watch) {
    HealthCheckResponse response = verdict(watch->health, watch->is_known);
    rpc_reply(watch->call, &response);
}

static void on_cancel(void *owner) {
    Watch *watch = owner;
    send_last(watch);
    LOCKED(&watch->health->lock);
    g_hash_table_remove(watch->health->watches, watch);
}

static int start_watch(void *service, RpcCall *call, const void *request, Status *status) {
    Health *health = service;
    _unref_ Watch *watch = g_new(Watch, 1);
    *watch = (Watch){{1, watch_destroy}, object_ref(health), object_ref(call), is_known(health, request)};
    {
        LOCKED(&health->lock);
        HealthCheckResponse response = verdict(health, watch->is_known);
        if (health->stopping)
            return rpc_reply(call, &response);
        TRY(rpc_send_ahead(call, &response, status));
        g_hash_table_add(health->watches, object_ref(watch));
    }
    rpc_on_cancel(call, on_cancel, watch);
    return 0;
}

static const RpcMethod methods[] = {
    {RPC_HEALTH_CHECK_PATH, &health_check_request__descriptor, check, .open_to_all = true},
    {"/grpc.health.v1.Health/Watch", &health_check_request__descriptor, start_watch},
    {0},
};

static void health_destroy(Object *object) {
    g_hash_table_destroy(((Health *)object)->watches);
    g_free(object);
}

Health *health_new(RpcServer *server) {
    Health *health = g_new(Health, 1);
    *health = (Health){{1, health_destroy}, server, .watches = g_hash_table_new_full(NULL, NULL, object_unref, NULL)};
    rpc_server_add_service(server, methods, health);
    return health;
}

void health_stop(Health *health) {
    LOCKED(&health->lock);
    health->stopping = true;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, health->watches);
    for (void *watch; g_hash_table_iter_next(&iterator, &watch, NULL);) {
        send_last(watch);
        g_hash_table_iter_remove(&iterator);
    }
}
