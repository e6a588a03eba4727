/* The groups that this task is in, and how a failure reaches all their members. */
#include "daemon/collective/instance.h"

Membership *membership_for(Collectives *collectives, int32_t group_key) {
    Membership *membership = g_hash_table_lookup(collectives->memberships, &group_key);
    if (!membership) {
        membership = g_new0(Membership, 1);
        membership->occurrences = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
        membership->confirmed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
        g_hash_table_insert(collectives->memberships, g_memdup2(&group_key, sizeof group_key), membership);
    }
    return membership;
}

void membership_free(void *pointer) {
    Membership *membership = pointer;
    object_unref(membership->group);
    g_hash_table_destroy(membership->occurrences);
    g_hash_table_destroy(membership->confirmed);
    status_clear(&membership->failure);
    status_clear(&membership->timeout);
    g_free(membership->disputed_by);
    g_free(membership);
}

void membership_adopt(Membership *membership, DeviceGroup *group) {
    object_unref(membership->group);
    membership->group = object_ref(group);
    membership->ended = false;
    g_hash_table_remove_all(membership->occurrences);
    g_hash_table_remove_all(membership->confirmed);
    g_clear_pointer(&membership->disputed_by, g_free);
}

bool membership_has_left(const Membership *membership, uint64_t generation) {
    return generation && (generation == membership->ended_generation ||
                          (membership->group && membership->ended && generation == membership->group->generation));
}

uint32_t membership_count(Membership *membership, int rank, int32_t instance_key) {
    g_autofree char *key = g_strdup_printf("%d:%d", rank, instance_key);
    uint32_t *count = g_hash_table_lookup(membership->occurrences, key);
    if (!count)
        g_hash_table_insert(membership->occurrences, g_steal_pointer(&key), count = g_new0(uint32_t, 1));
    return (*count)++;
}

/* Otherwise the latecomer would be paired with the others' next step. Under the master whose step has failed, this
 * already is the next step. */
int membership_check_dispute(Membership *membership, const Instance *instance, Status *status) {
    if (!membership->disputed_by || membership->disputed_key != instance->spec.instance_key ||
        g_str_equal(membership->disputed_by, instance->scope.master_task))
        return 0;
    int rank = device_group_rank(membership->group, instance->kernel->device);
    if (rank >= 0 && membership_count(membership, rank, membership->disputed_key) == membership->disputed_occurrence)
        return status_copy(status, &membership->failure);
    return 0;
}

static void end_membership(Membership *membership, const AbortGroupRequest *request, const Status *reason) {
    bool is_own = membership->group && membership->group->generation == request->generation;
    /* An unknown generation counts too: news of it can overtake the leader's answer that announces it. */
    if (!membership_has_left(membership, request->generation)) {
        membership->ended_generation = request->generation;
        status_copy(&membership->failure, reason);
    }
    membership->ended |= is_own;
    if (is_own && *request->disputed_by && !membership->disputed_by) {
        membership->disputed_by = g_strdup(request->disputed_by);
        membership->disputed_key = request->instance_key;
        membership->disputed_occurrence = request->occurrence;
    }
}

void group_abort_here(Collectives *collectives, const AbortGroupRequest *request) {
    const Status reason = {(StatusCode)request->code, (char *)request->message};
    registrar_abort(collectives->registrar, request);
    if (request->while_forming)
        return;
    end_membership(membership_for(collectives, request->group_key), request, &reason);
    slots_refuse(collectives, request, &reason);
    turns_wake(collectives);
    g_autoptr(GPtrArray) instances = instances_list(collectives);
    for (size_t i = 0; i < instances->len; i++) {
        Instance *instance = instances->pdata[i];
        if (instance->group && instance->group->key == request->group_key &&
            instance->group->generation == request->generation)
            instance_end(instance, NULL, &reason);
    }
}

static void tell(Collectives *collectives, const Cluster *cluster, const char *name, const AbortGroupRequest *request) {
    const ClusterTask *task = g_hash_table_lookup(cluster->tasks_by_name, name);
    if (!task)
        return;
    _unref_ Peer *peer = peers_get(collectives->task->peers, task->name, task->address);
    peer_notify(peer, ABORT_GROUP_PATH, request);
}

/* `group` is NULL while it forms. */
static void spread(Collectives *collectives, const Cluster *cluster, const DeviceGroup *group,
                   AbortGroupRequest *request, const Status *reason) {
    STATUS(no_leader);
    /* A time-out that does not say where it is from would be taken for a failure to reach whoever passes it on. */
    STATUS(placed);
    status_copy(&placed, reason);
    status_blame_task(&placed, collectives->task->name);
    g_autofree char *message = g_utf8_make_valid(placed.message, -1);
    request->code = (int32_t)reason->code;
    request->message = message;
    request->while_forming = !group;
    request->generation = group ? group->generation : 0;
    const ClusterTask *leader = collective_leader(cluster, collectives->leader_setting, &no_leader);
    for (int i = 0; group && i < group->n_tasks; i++) {
        const Member *member = &group->members[group->task_starts[i]];
        if (leader && g_str_equal(member->task, leader->name))
            leader = NULL;
        if (member->incarnation != collectives->task->incarnation)
            tell(collectives, cluster, member->task, request);
    }
    if (leader && !g_str_equal(leader->name, collectives->task->name))
        tell(collectives, cluster, leader->name, request);
    group_abort_here(collectives, request);
    request->message = NULL;
}

void group_abort(Collectives *collectives, const Cluster *cluster, const DeviceGroup *group, const Status *reason) {
    AbortGroupRequest request = ABORT_GROUP_REQUEST__INIT;
    request.group_key = group->key;
    spread(collectives, cluster, group, &request, reason);
}

static void fail(Instance *instance, const Status *reason, bool disputed) {
    if (!instance->call)
        return;
    AbortGroupRequest request = ABORT_GROUP_REQUEST__INIT;
    request.group_key = instance->spec.group_key;
    request.disputed_by = disputed ? instance->scope.master_task : "";
    request.instance_key = instance->spec.instance_key;
    request.occurrence = instance->occurrence;
    _unref_ Instance *kept = object_ref(instance);
    spread(kept->collectives, kept->scope.cluster, kept->group, &request, reason);
    instance_end(kept, NULL, reason);
}

void instance_fail(Instance *instance, const Status *reason) {
    fail(instance, reason, false);
}

int instance_check_signature(Instance *instance, const char *device, const char *signature) {
    if (g_str_equal(signature, instance->signature))
        return 0;
    STATUS(status);
    status_invalid(&status, "Mismatch in instance %d of group %d: %s runs %s, but %s runs %s",
                   instance->spec.instance_key, instance->spec.group_key, instance->kernel->device, instance->signature,
                   device, signature);
    fail(instance, &status, true);
    return -1;
}
