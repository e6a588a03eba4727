#include "daemon/collective/clique.h"

#include "daemon/log.h"
#include "kernels/gpu/pool.h"

#define CONNECT_SECONDS 120
#define SET_UP_REPORT_US (10 * G_TIME_SPAN_MILLISECOND)
/* NCCL waits for ever for a member that has left, and the news of that can be lost. */
#define RUNNING_REPORT_US (500 * G_TIME_SPAN_MILLISECOND)
/* Each holds memory on its cards for as long as its group lasts. */
#define MOST_CONNECTED 8

static void clique_destroy(Object *object) {
    Clique *clique = (Clique *)object;
    object_unref(clique->group);
    object_unref(clique->leader);
    status_clear(&clique->refusal);
    status_clear(&clique->trouble);
    g_free(clique->failure);
    g_free(clique);
}

int clique_check(const Clique *clique, Status *status) {
    const Membership *membership = membership_for(clique->collectives, clique->group->key);
    if (membership->group != clique->group || membership->ended)
        return status_set(status, STATUS_ABORTED, "Group %d is being formed anew", clique->group->key);
    const Status *end = clique->collectives->stopped.code ? &clique->collectives->stopped : &clique->refusal;
    return end->code ? status_copy(status, end) : 0;
}

static void take_news(Clique *clique, const CliqueNews *news, const Status *status) {
    if (!news) {
        status_copy(&clique->refusal, status);
        turns_wake(clique->collectives);
        return;
    }
    if (!clique->has_id && news->id.len == sizeof clique->id) {
        memcpy(&clique->id, news->id.data, sizeof clique->id);
        clique->has_id = true;
    }
    if (clique->outcome == CLIQUE_UNDECIDED && (news->ready || *news->failure)) {
        clique->outcome = news->ready ? CLIQUE_READY : CLIQUE_FAILED;
        clique->failure = g_strdup(news->failure);
    }
}

static void on_news(void *context, void *response, const Status *status) {
    _unref_ Clique *clique = context;
    REC_LOCKED(&clique->collectives->lock);
    _unref_ PeerCall *call = g_steal_pointer(&clique->asking);
    take_news(clique, response, status);
}

/* Tells the leader how this task stands, unless it has just done so. The answer may come later. */
static int report(Clique *clique, Status *status) {
    TRY(clique_check(clique, status));
    int64_t now = g_get_monotonic_time();
    if (clique->asking || now < clique->next_report_at)
        return 0;
    clique->next_report_at = now + (clique->outcome == CLIQUE_UNDECIDED ? SET_UP_REPORT_US : RUNNING_REPORT_US);
    g_autofree char *failure = g_utf8_make_valid(clique->trouble.message ?: "", -1);
    CliqueReport message = CLIQUE_REPORT__INIT;
    message.group_key = clique->group->key;
    message.generation = clique->group->generation;
    message.task_rank = clique->task_rank;
    message.id = (ProtobufCBinaryData){clique->has_id ? sizeof clique->id : 0, clique->id.bytes};
    message.ready = clique->ranks.clique && !clique->connect_by;
    message.failure = failure;
    if (!clique->leader) {
        CliqueNews news = CLIQUE_NEWS__INIT;
        STATUS(refusal);
        bool heard = registrar_hear(clique->collectives->registrar, &message, &news, &refusal) == 0;
        take_news(clique, heard ? &news : NULL, &refusal);
        return 0;
    }
    PeerRequest request = {REPORT_CLIQUE_PATH, &message, NULL, &clique_news__descriptor, .waits_for_peer = true};
    if (!(clique->asking = peer_call_new(clique->leader, &request, status)))
        return -1;
    peer_call_start(clique->asking, on_news, object_ref(clique));
    return 0;
}

static int go_on(LocalRanks *ranks, Status *status) {
    Clique *clique = container_of(ranks, Clique, ranks);
    REC_LOCKED(&clique->collectives->lock);
    TRY(report(clique, status));
    if (clique->connect_by && clique->outcome == CLIQUE_FAILED)
        return status_set(status, STATUS_ABORTED, "%s", clique->failure);
    if (clique->connect_by && g_get_monotonic_time() > clique->connect_by)
        return status_set(status, STATUS_DEADLINE_EXCEEDED, "NCCL has not connected within %d s", CONNECT_SECONDS);
    return 0;
}

Clique *clique_new(const Instance *instance, Status *status) {
    Peer *leader = NULL;
    if (!instance_is_on(instance, instance->leader->name) &&
        !(leader = instance_peer(instance, instance->leader->name, status)))
        return NULL;
    int task_rank = instance->group->members[instance->rank].task_rank;
    Clique clique = {{1, clique_destroy},
                     instance->collectives,
                     object_ref(instance->group),
                     task_rank,
                     .leader = leader,
                     .ranks = {device_group_task_size(instance->group, task_rank), .go_on = go_on}};
    return g_memdup2(&clique, sizeof clique);
}

static bool has_id(Clique *clique) {
    REC_LOCKED(&clique->collectives->lock);
    return clique->has_id;
}

static CliqueOutcome outcome_of(Clique *clique) {
    REC_LOCKED(&clique->collectives->lock);
    return clique->outcome;
}

static int check_room(Collectives *collectives, Status *status) {
    REC_LOCKED(&collectives->lock);
    int connected = 0;
    for (size_t i = 0; i < collectives->cliques->len; i++)
        connected += ((Clique *)collectives->cliques->pdata[i])->ranks.clique != NULL;
    if (connected >= MOST_CONNECTED)
        return status_set(status, STATUS_RESOURCE_EXHAUSTED, "%d other groups use NCCL already", MOST_CONNECTED);
    return 0;
}

static int connect_ranks(Clique *clique, Status *status) {
    TRY(check_room(clique->collectives, status));
    if (clique->task_rank == 0) {
        GpuCliqueId id;
        TRY(local_ranks_name(&clique->ranks, &id, status));
        REC_LOCKED(&clique->collectives->lock);
        clique->id = id;
        clique->has_id = true;
    }
    for (; !has_id(clique); g_usleep(G_TIME_SPAN_MILLISECOND))
        TRY(go_on(&clique->ranks, status));
    return local_ranks_connect(&clique->ranks, &clique->id, clique->group->size,
                               clique->group->task_starts[clique->task_rank], status);
}

int clique_set_up(Clique *clique, Instance *const *members, Status *status) {
    if (outcome_of(clique) != CLIQUE_UNDECIDED)
        return outcome_of(clique);
    for (int i = 0; i < clique->ranks.count; i++)
        clique->ranks.gpus[i] = members[i]->kernel->share.gpu;
    STATUS(trouble);
    clique->connect_by = g_get_monotonic_time() + CONNECT_SECONDS * G_TIME_SPAN_SECOND;
    if (connect_ranks(clique, &trouble) < 0)
        status_set(&clique->trouble, trouble.code, "%s: %s", members[0]->scope.task, trouble.message);
    clique->connect_by = 0;
    for (; outcome_of(clique) == CLIQUE_UNDECIDED; g_usleep(G_TIME_SPAN_MILLISECOND))
        TRY(go_on(&clique->ranks, status));
    if (outcome_of(clique) == CLIQUE_READY) {
        log_info("Group %d uses NCCL among its %d GPUs", clique->group->key, clique->group->size);
        return CLIQUE_READY;
    }
    log_warning("Group %d goes through the host, since NCCL cannot be set up on %s", clique->group->key,
                clique->failure);
    local_ranks_disconnect(&clique->ranks);
    return CLIQUE_FAILED;
}

static int place_buffers(Instance *instance, GpuBuffers *ret, Status *status) {
    Gpu *gpu = instance->kernel->share.gpu;
    bool was_there = instance->input && instance->input->gpu == gpu;
    if (instance_move_input(instance, gpu, status) < 0 ||
        !(instance->work = instance_new_result(instance, gpu, status)))
        return -1;
    *ret = (GpuBuffers){instance->input ? instance->input->data : NULL, instance->work->data};
    /* An input's commands were submitted when the instance began, but queued ones may still use a new block. */
    return was_there && instance->work == instance->input ? 0 : gpu_submit(gpu, false, status);
}

static GpuCollective describe(const Instance *instance) {
    static const GpuCollectiveKind kinds[] = {[COLLECTIVE_REDUCE] = GPU_ALL_REDUCE,
                                              [COLLECTIVE_BROADCAST] = GPU_BROADCAST,
                                              [COLLECTIVE_GATHER] = GPU_ALL_GATHER,
                                              [COLLECTIVE_REDUCE_SCATTER] = GPU_REDUCE_SCATTER};
    const CollectiveSpec *spec = &instance->spec;
    GpuMerge merge = spec->divides ? GPU_MEAN : spec->merge == FORMULA_MUL ? GPU_MULTIPLY : GPU_SUM;
    const Tensor *counted = spec->kind == COLLECTIVE_GATHER ? instance->input : instance->work;
    return (GpuCollective){kinds[spec->kind], spec->dtype, merge, instance->source_rank, (size_t)counted->count};
}

int clique_run(Clique *clique, Instance *const *members, Status *status) {
    GpuBuffers buffers[GPU_MAX_COUNT];
    for (int i = 0; i < clique->ranks.count; i++) {
        gpu_cap_thread(members[i]->kernel->share.limit);
        TRY(place_buffers(members[i], &buffers[i], status));
    }
    GpuCollective collective = describe(members[0]);
    clique->next_report_at = g_get_monotonic_time() + RUNNING_REPORT_US;
    return local_ranks_run(&clique->ranks, &collective, buffers, status);
}

void clique_close(Clique *clique) {
    local_ranks_disconnect(&clique->ranks);
    REC_LOCKED(&clique->collectives->lock);
    peer_call_cancel(clique->asking);
}
