#include "daemon/master/create-session.h"

#include "proto/master.pb-c.h"
#include "proto/worker.pb-c.h"

#define TARGET_SCHEME "grpc://"

typedef struct Opening {
    Object object;
    Master *master;
    RpcCall *call;
    const CreateSessionRequest *request;
    bool own_cluster;
    Session *session;
    Fanout *discovery;
    atomic_bool abandoned;
    Job job;
} Opening;

static void opening_destroy(Object *object) {
    Opening *opening = (Opening *)object;
    object_unref(opening->discovery);
    object_unref(opening->session);
    object_unref(opening->call);
    g_free(opening);
}

static void on_worker_sessions(void *owner, Fanout *fanout, const Status *outcome) {
    Opening *opening = owner;
    STATUS(status);
    if (outcome->code)
        status_copy(&status, outcome);
    else if (opening->abandoned)
        status_set(&status, STATUS_CANCELLED, "The client cancelled CreateSession");
    else
        master_add_session(opening->master, opening->session, &status);
    if (status.code) {
        master_delete_worker_sessions(opening->session);
        rpc_fail(opening->call, &status);
        return;
    }
    CreateSessionResponse response = CREATE_SESSION_RESPONSE__INIT;
    response.session_handle = opening->session->handle;
    rpc_reply_copy(opening->call, &response);
}

static int open_worker_sessions(Opening *opening, Status *status) {
    const Session *session = opening->session;
    const Roster *roster = session->roster;
    ARENA(arena);
    ServerDef server = SERVER_DEF__INIT;
    server.protocol = "grpc";
    if (opening->own_cluster && !(server.cluster = cluster_to_proto(roster->cluster, &arena, status)))
        return -1;
    CreateWorkerSessionRequest request = CREATE_WORKER_SESSION_REQUEST__INIT;
    request.session_handle = session->handle;
    request.server_def = &server;
    request.isolate_session_state = session->options.isolate;
    /* Workers drop the sessions of a master that comes back with another incarnation. With a cluster of the session's
     * own, unrelated masters can have one name, but not one address. */
    request.master_task = opening->own_cluster ? opening->request->target : session->task->name;
    request.master_incarnation = (int64_t)session->task->incarnation;

    _unref_ Fanout *fanout = fanout_new(&(FanoutOptions){opening, on_worker_sessions, .patient = true});
    for (size_t i = 1; i < roster->tasks->len; i++) {
        DeviceName name;
        TRY(device_name_parse(((ClusterTask *)roster->tasks->pdata[i])->name, &name, status));
        server.job_name = name.job;
        server.task_index = name.task;
        fanout_add(fanout, roster->peers->pdata[i],
                   &(PeerRequest){WORKER_METHOD("CreateWorkerSession"), &request, NULL, &empty__descriptor});
    }
    fanout_start(fanout);
    return 0;
}

static void place_graph(Job *job) {
    _unref_ Opening *opening = container_of(job, Opening, job);
    Session *session = opening->session;
    STATUS(status);
    if (roster_add_devices(session->roster, opening->discovery, opening->own_cluster, &status) < 0 ||
        session_extend(session, -1, opening->request->graph_def, rpc_memory(opening->call), &status) < 0 ||
        open_worker_sessions(opening, &status) < 0)
        rpc_fail(opening->call, &status);
}

static void on_discovered(void *owner, Fanout *fanout, const Status *status) {
    Opening *opening = owner;
    if (status->code)
        rpc_fail(opening->call, status);
    else
        workers_post(&((Opening *)object_ref(opening))->job);
}

static void on_cancel(void *owner) {
    Opening *opening = owner;
    opening->abandoned = true;
    fanout_cancel(opening->discovery);
}

/* In a cluster that the client brings, this task is the one at the address that the client dialled. */
static const ClusterTask *find_self(const Cluster *cluster, const char *target, Status *status) {
    const char *address = g_str_has_prefix(target, TARGET_SCHEME) ? target + strlen(TARGET_SCHEME) : target;
    g_autoptr(GPtrArray) members = cluster_tasks(cluster);
    const ClusterTask *self = NULL;
    for (size_t i = 0; i < members->len; i++) {
        const ClusterTask *member = members->pdata[i];
        if (!g_str_equal(member->address, address))
            continue;
        if (self) {
            status_invalid(status, "The session's cluster_def lists %s as both %s and %s", address, self->name,
                           member->name);
            return NULL;
        }
        self = member;
    }
    if (!self)
        status_invalid(status, "The session's cluster_def does not list its target, %s", address);
    return self;
}

static Roster *choose_tasks(Task *task, const CreateSessionRequest *request, bool own_cluster, Status *status) {
    const ConfigProto *config = request->config;
    Names filters = config ? (Names){config->device_filters, config->n_device_filters} : (Names){0};
    if (!own_cluster)
        return roster_new_default(task, filters, status);
    _unref_ Cluster *cluster = cluster_from_proto(config->cluster_def, status);
    const ClusterTask *self = cluster ? find_self(cluster, request->target, status) : NULL;
    return self ? roster_new(task, cluster, self, filters, status) : NULL;
}

/* A task without GPUs ignores the options, as TensorFlow does. */
static int choose_gpus(const Task *task, const ConfigProto *config, Roster *roster, Status *status) {
    if (!config || !config->gpu_options || gpu_count == 0)
        return 0;
    GpuChoice choice = {config->gpu_options->per_process_gpu_memory_fraction};
    if ((choice.n_visible = gpu_list_parse(config->gpu_options->visible_device_list, choice.visible, status)) < 0)
        return status_prefix(status, "Invalid visible_device_list");
    for (int i = 0; i < choice.n_visible; i++)
        if (choice.visible[i] >= gpu_count)
            return status_invalid(status, "visible_device_list names GPU %d, but %s has %d", choice.visible[i],
                                  task->name, gpu_count);
    g_ptr_array_unref(roster->devices);
    roster->devices = task_devices_for(task, ((ClusterTask *)roster->tasks->pdata[0])->name, &choice);
    return 0;
}

int create_session(void *service, RpcCall *call, const void *message, Status *status) {
    Master *master = service;
    const CreateSessionRequest *request = message;
    bool own_cluster = request->config && request->config->cluster_def && request->config->cluster_def->n_job > 0;
    _unref_ Roster *roster = choose_tasks(master->task, request, own_cluster, status);
    if (!roster || choose_gpus(master->task, request->config, roster, status) < 0)
        return -1;
    g_autofree char *client = rpc_client(call);
    Session *session =
        session_new(master->task, roster, session_options_merge(master->defaults, request->config), client);
    _unref_ Opening *opening = g_new(Opening, 1);
    *opening = (Opening){{1, opening_destroy}, master,  object_ref(call),      request,
                         own_cluster,          session, .job.run = place_graph};
    opening->discovery = fanout_new(&(FanoutOptions){opening, on_discovered});
    roster_ask_devices(roster, opening->discovery);
    rpc_on_cancel(call, on_cancel, opening);
    fanout_start(opening->discovery);
    return 0;
}
