#include "daemon/collective/instance.h"

#include "daemon/exec/step.h"
#include "kernels/gpu/transfer.h"

#define LONGEST_TIMEOUT_SECONDS 1e9

static void instance_destroy(Object *object) {
    Instance *instance = (Instance *)object;
    if (instance->schedule.moves)
        g_array_unref(instance->schedule.moves);
    tensor_unref(instance->input);
    tensor_unref(instance->work);
    object_unref(instance->group);
    object_unref(instance->offered);
    object_unref(instance->kernel);
    object_unref(instance->scope.cluster);
    status_clear(&instance->refusal);
    arena_clear(&instance->arena);
    g_free(instance);
}

GPtrArray *instances_list(Collectives *collectives) {
    GPtrArray *list = g_ptr_array_new_with_free_func(object_unref);
    Instance *instance;
    LIST_FOREACH (instance, &collectives->instances, link)
        g_ptr_array_add(list, object_ref(instance));
    return list;
}

Peer *instance_peer(const Instance *instance, const char *name, Status *status) {
    const ClusterTask *task = g_hash_table_lookup(instance->scope.cluster->tasks_by_name, name);
    if (task)
        return peers_get(instance->collectives->task->peers, task->name, task->address);
    status_set(status, STATUS_FAILED_PRECONDITION, "%s is in group %d, but not in the cluster of %s", name,
               instance->spec.group_key, instance->scope.task);
    return NULL;
}

void instance_end(Instance *instance, Tensor *result, const Status *status) {
    Call *call = g_steal_pointer(&instance->call);
    if (!call) {
        tensor_unref(result);
        return;
    }
    LIST_REMOVE(instance, link);
    if (petition_withdraw(&instance->petition))
        object_unref(instance);
    if (status->code) {
        peer_call_cancel(instance->asking);
        exchange_cancel(instance);
    }
    if (result)
        call->out[0] = result;
    call_finish(call, status->code ? status_copy(call->status, status) : 0);
}

int instance_move_input(Instance *instance, Gpu *gpu, Status *status) {
    if (!instance->input || instance->input->gpu == gpu)
        return 0;
    instance->may_overwrite = true;
    return tensor_move(gpu, &instance->input, status);
}

Tensor *instance_new_result(const Instance *instance, Gpu *gpu, Status *status) {
    const CollectiveSpec *spec = &instance->spec;
    if (spec->is_source || (spec->kind == COLLECTIVE_REDUCE && instance->may_overwrite))
        return tensor_ref(instance->input);
    return tensor_new_at(gpu, spec->dtype, &spec->shape, status);
}

static void deliver(Instance *instance) {
    /* Whoever gets the result should be free to overwrite it. */
    tensor_unref(g_steal_pointer(&instance->input));
    instance_end(instance, g_steal_pointer(&instance->work), &(Status){0});
}

/* A member that aborts NCCL lets the others finish with wrong values. So a result counts only when all have theirs. */
void instance_confirm_result(Instance *instance) {
    STATUS(status);
    instance->phase = PHASE_CONCLUDING;
    if (instance->group->n_tasks == 1)
        deliver(instance);
    else if (instance->call && ask_to_confirm(instance, &status) < 0)
        instance_fail(instance, &status);
}

static int seek_confirmation(Instance *instance, Status *status) {
    instance->phase = PHASE_CONFIRMING;
    return ask_to_confirm(instance, status);
}

static char *confirmation_key(const Instance *instance) {
    return g_strdup_printf("%d %s", instance->spec.instance_key, instance->signature);
}

static int accept_source(Instance *instance, int source_rank, Status *status) {
    const CollectiveSpec *spec = &instance->spec;
    if (spec->kind == COLLECTIVE_BROADCAST &&
        (source_rank < 0 || source_rank >= spec->group_size || spec->is_source != (source_rank == instance->rank)))
        return status_invalid(status, "%s %s broadcast %d of group %d, whose source has rank %d",
                              instance->kernel->device, spec->is_source ? "sends" : "receives", spec->instance_key,
                              spec->group_key, source_rank);
    instance->source_rank = source_rank;
    instance->phase = instance->n_earlier_turns > 0 && turns_apply_to(instance) ? PHASE_QUEUED : PHASE_EXCHANGING;
    if (instance->phase == PHASE_QUEUED)
        turns_wake(instance->collectives);
    return 0;
}

static int enter_generation(Instance *instance, Membership *membership, Status *status) {
    const CollectiveSpec *spec = &instance->spec;
    instance->occurrence = membership_count(membership, instance->rank, spec->instance_key);
    if (!(instance->key = arena_printf(&instance->arena, status, "%d:%d:%u", spec->group_key, spec->instance_key,
                                       instance->occurrence)))
        return -1;
    Instance *other;
    LIST_FOREACH (other, &instance->collectives->instances, link) {
        if (other == instance || other->group != instance->group || other->spec.instance_key != spec->instance_key)
            continue;
        if (other->rank == instance->rank)
            return status_set(status, STATUS_FAILED_PRECONDITION, "%s runs instance %d of group %d twice at once",
                              instance->kernel->device, spec->instance_key, spec->group_key);
        if (other->occurrence == instance->occurrence)
            TRY(instance_check_signature(instance, other->kernel->device, other->signature));
    }
    TRY(slots_check_signatures(instance));
    /* Only the leader can tell who sends, or give a turn. The others compare their signatures as they exchange. */
    bool needs_leader = spec->kind == COLLECTIVE_BROADCAST || turns_apply_to(instance);
    return needs_leader ? seek_confirmation(instance, status) : accept_source(instance, -1, status);
}

static int enter_group(Instance *instance, Membership *membership, Status *status) {
    instance->group = object_ref(membership->group);
    instance->rank = device_group_rank(instance->group, instance->kernel->device);
    if (instance->spec.kind == COLLECTIVE_JOIN) {
        instance_end(instance, NULL, status);
        return 0;
    }
    if (instance->group->generation)
        return enter_generation(instance, membership, status);
    g_autofree char *key = confirmation_key(instance);
    const int *source_rank = g_hash_table_lookup(membership->confirmed, key);
    return source_rank ? accept_source(instance, *source_rank, status) : seek_confirmation(instance, status);
}

/* A session's visible_device_list can give the name of a member to another card. */
static bool has_card_of(const Instance *instance, const Member *member) {
    ProtobufCBinaryData card = instance_card(instance);
    return card.len > 0 && card.len == g_bytes_get_size(member->card) &&
           memcmp(card.data, g_bytes_get_data(member->card, NULL), card.len) == 0;
}

static bool fits(const Instance *instance, const DeviceGroup *group) {
    int rank = device_group_rank(group, instance->kernel->device), place = instance->spec.chosen_place;
    return rank >= 0 && group->size == instance->spec.group_size &&
           (!place || !group->generation || place == group->members[rank].chosen_place) &&
           (!group->suits_nccl || has_card_of(instance, &group->members[rank]));
}

static int read_answer(Instance *instance, Status *status) {
    Membership *membership = membership_for(instance->collectives, instance->spec.group_key);
    if (instance->refusal.code)
        return status_copy(status, &instance->refusal);
    if (instance->phase == PHASE_CONCLUDING) {
        deliver(instance);
        return 0;
    }
    if (instance->phase == PHASE_CONFIRMING) {
        if (!instance->group->generation)
            g_hash_table_insert(membership->confirmed, confirmation_key(instance),
                                g_memdup2(&instance->source_rank, sizeof(int)));
        return accept_source(instance, instance->source_rank, status);
    }
    DeviceGroup *group = instance->offered;
    if (membership_has_left(membership, group->generation))
        return status_copy(status, &membership->failure);
    if (!membership->group || membership->ended || membership->group->generation != group->generation)
        membership_adopt(membership, group);
    turns_wake(instance->collectives);
    if (!fits(instance, membership->group))
        return status_set(status, STATUS_FAILED_PRECONDITION, "Group %d has been formed with no place for %s",
                          instance->spec.group_key, instance->kernel->device);
    return enter_group(instance, membership, status);
}

static void withdraw(Instance *instance, const Status *cause) {
    STATUS(status);
    /* The other members were not cancelled, and may try again. */
    StatusCode code = cause->code && cause->code != STATUS_CANCELLED ? cause->code : STATUS_ABORTED;
    status_set(&status, code, "%s has left instance %d of group %d: %s", instance->kernel->device,
               instance->spec.instance_key, instance->spec.group_key,
               cause->code ? cause->message : "its step was cancelled or ran out of time");
    if (instance->group)
        instance_fail(instance, &status);
    instance_end(instance, NULL, &status);
}

static void cancel(Call *call) {
    Instance *instance = call->parked_on;
    REC_LOCKED(&instance->collectives->lock);
    withdraw(instance, &call_step(call)->status);
}

static Instance *find_abandoned(Collectives *collectives) {
    Instance *instance;
    LIST_FOREACH (instance, &collectives->instances, link)
        if (call_abandoned(instance->call))
            return object_ref(instance);
    return NULL;
}

void collectives_drop_abandoned(Collectives *collectives, const Status *cause) {
    REC_LOCKED(&collectives->lock);
    for (Instance *abandoned; (abandoned = find_abandoned(collectives)); object_unref(abandoned))
        withdraw(abandoned, cause);
}

static int seek_group(Instance *instance, Status *status) {
    Collectives *collectives = instance->collectives;
    Membership *membership = membership_for(collectives, instance->spec.group_key);
    TRY(membership_check_dispute(membership, instance, status));
    if (membership->group && !membership->ended && fits(instance, membership->group))
        return enter_group(instance, membership, status);
    if (membership->group && !membership->ended) {
        STATUS(reason);
        status_set(&reason, STATUS_ABORTED, "%s uses the key of group %d for another group", instance->kernel->device,
                   instance->spec.group_key);
        group_abort(collectives, instance->scope.cluster, membership->group, &reason);
    }
    return ask_to_join(instance, membership, status);
}

static int begin(Instance *instance, Status *status) {
    Collectives *collectives = instance->collectives;
    LIST_INSERT_HEAD(&collectives->instances, instance, link);
    if (collectives->stopped.code)
        return status_copy(status, &collectives->stopped);
    collectives_drop_abandoned(collectives, &(Status){0});
    if (!instance->call)
        return 0;
    watch_ensure(collectives);
    return instance->phase == PHASE_MEETING ? meeting_attend(instance, status) : seek_group(instance, status);
}

/* Takes the lock. */
static void advance(Instance *instance, int (*action)(Instance *instance, Status *status)) {
    {
        REC_LOCKED(&instance->collectives->lock);
        STATUS(status);
        if (instance->call && action(instance, &status) < 0) {
            if (instance->group)
                instance_fail(instance, &status);
            instance_end(instance, NULL, &status);
        }
        if (!instance->call || instance->phase != PHASE_EXCHANGING)
            return;
    }
    exchange_start(instance);
}

static void after_answer(Job *job) {
    _unref_ Instance *instance = container_of(job, Instance, job);
    advance(instance, read_answer);
}

void instance_answered(Instance *instance) {
    instance->job.run = after_answer;
    workers_post_nearby(&instance->job);
}

static void after_meeting(Job *job) {
    _unref_ Instance *instance = container_of(job, Instance, job);
    advance(instance, seek_group);
}

void instance_leave_meeting(Instance *instance) {
    instance->phase = PHASE_JOINING;
    instance->job.run = after_meeting;
    object_ref(instance);
    workers_post(&instance->job);
}

static int name_instance(Instance *instance, const Step *step, Status *status) {
    const CollectiveSpec *spec = &instance->spec;
    const FrameState *frame = &step->flow.frames[step->plan->instructions[step->current].frame];
    Arena *arena = &instance->arena;
    g_autofree char *work = collective_describe(spec->kind, spec->dtype, &spec->shape);
    instance->signature = arena_printf(arena, status, "%s%s%s%s", work, spec->merge_name ? " by " : "",
                                       spec->merge_name ?: "", spec->divides ? " and Div" : "");
    instance->key = arena_printf(arena, status, "%d:%d:%" PRIu64 ":%" PRId64, spec->group_key, spec->instance_key,
                                 frame->id, frame->iteration);
    /* A stock client's function has a step for each device, and they share a rendezvous. */
    if (spec->shared_name)
        instance->meeting_place =
            arena_printf(arena, status, "%p:%" PRIu64 ":%" PRId64 ":%s", (const void *)step->options.rendezvous ?: step,
                         frame->id, frame->iteration, spec->shared_name);
    instance->scope.task = arena_printf(arena, status, "%s", instance->scope.task);
    instance->scope.master_task = arena_printf(arena, status, "%s", instance->scope.master_task);
    return status->code ? -1 : 0;
}

int instance_run(Call *call, const CollectiveSpec *spec, Tensor *input) {
    const Step *step = call_step(call);
    const CollectiveScope *scope = step->options.collective_scope;
    if (!scope)
        return call_invalid(call, "This step cannot run collectives");
    TRY(device_group_check_size(spec->group_size, call->status));
    TRY(shape_count(&spec->shape, call->status));
    /* Here, and not on another thread, so that a step's batches end at the same places each time and can be replayed.
     */
    if (input && input->gpu)
        TRY(gpu_submit(input->gpu, false, call->status));
    _unref_ Instance *instance = g_new(Instance, 1);
    *instance = (Instance){{1, instance_destroy},
                           scope->collectives,
                           .call = call,
                           .kernel = object_ref((Kernel *)call->kernel),
                           .spec = *spec,
                           .scope = *scope,
                           .leader = spec->shared_name ? g_hash_table_lookup(scope->cluster->tasks_by_name, scope->task)
                                                       : collective_scope_leader(scope, call->status),
                           .started_at = g_get_monotonic_time(),
                           .phase = spec->shared_name ? PHASE_MEETING : PHASE_JOINING,
                           .may_overwrite = input && tensor_exclusive(input)};
    object_ref(scope->cluster);
    instance->input = input ? tensor_ref(input) : NULL;
    if (spec->timeout_seconds > 0)
        instance->deadline =
            instance->started_at + (int64_t)(MIN(spec->timeout_seconds, LONGEST_TIMEOUT_SECONDS) * G_TIME_SPAN_SECOND);
    if (!instance->leader || name_instance(instance, step, call->status) < 0)
        return -1;
    g_autofree char *name =
        g_strdup(spec->shared_name) ?: g_strdup_printf("%d:%d", spec->group_key, spec->instance_key);
    const char *waits_for = arena_printf(&instance->arena, call->status, "the other members of collective %s, %s", name,
                                         instance->signature);
    if (!waits_for)
        return -1;
    call_park(call, instance, waits_for, cancel);
    advance(instance, begin);
    return CALL_PARKED;
}
