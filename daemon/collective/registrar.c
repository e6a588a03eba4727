#include "daemon/collective/registrar.h"

#include "daemon/collective/clique-record.h"
#include "daemon/collective/schedule.h"
#include "daemon/task/task.h"

typedef LIST_HEAD(, Petition) Petitions;

/* An instance that all have agreed on. Only kept for a group with stock members, which ask once. */
typedef struct Agreement {
    char *work;
    int source_rank;
} Agreement;

typedef struct Ledger {
    DeviceGroup *group; /* NULL while it forms. */
    Petitions joining, starting;
    GHashTable *agreements;
    CliqueRecord *clique; /* NULL until the group has wanted a turn on NCCL. */
    Status ended;         /* What ended its generation. */
} Ledger;

struct Registrar {
    GHashTable *ledgers; /* By group key. */
    GroupDissolved dissolved;
    void *context;
};

static void agreement_free(void *agreement) {
    g_free(((Agreement *)agreement)->work);
    g_free(agreement);
}

static void ledger_free(void *pointer) {
    Ledger *ledger = pointer;
    object_unref(ledger->group);
    g_hash_table_destroy(ledger->agreements);
    clique_record_free(ledger->clique);
    status_clear(&ledger->ended);
    g_free(ledger);
}

Registrar *registrar_new(GroupDissolved dissolved, void *context) {
    return g_memdup2(
        &(Registrar){g_hash_table_new_full(g_int_hash, g_int_equal, g_free, ledger_free), dissolved, context},
        sizeof(Registrar));
}

void registrar_free(Registrar *registrar) {
    g_hash_table_destroy(registrar->ledgers);
    g_free(registrar);
}

static Ledger *ledger_for(Registrar *registrar, int32_t key) {
    Ledger *ledger = g_hash_table_lookup(registrar->ledgers, &key);
    if (!ledger) {
        ledger = g_new0(Ledger, 1);
        ledger->agreements = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, agreement_free);
        g_hash_table_insert(registrar->ledgers, g_memdup2(&key, sizeof key), ledger);
    }
    return ledger;
}

bool petition_withdraw(Petition *petition) {
    if (!petition->link.le_prev)
        return false;
    LIST_REMOVE(petition, link);
    petition->link.le_prev = NULL;
    return true;
}

static void answer(Petition *petition, DeviceGroup *group, const Status *status) {
    petition_withdraw(petition);
    petition->answer(petition, status->code ? NULL : group, NULL, status->code ? status : NULL);
}

static void confirm(Petition *petition, int source_rank, const GPtrArray *earlier_turns) {
    CompleteInstanceResponse confirmation = COMPLETE_INSTANCE_RESPONSE__INIT;
    confirmation.instance_key = petition->start->instance_key;
    confirmation.source_rank = source_rank;
    confirmation.n_earlier_turns = earlier_turns ? earlier_turns->len : 0;
    confirmation.earlier_turns = earlier_turns ? (TurnCount **)earlier_turns->pdata : NULL;
    petition_withdraw(petition);
    petition->answer(petition, NULL, &confirmation, NULL);
}

static void answer_all(Petitions *petitions, DeviceGroup *group, const Status *status) {
    while (!LIST_EMPTY(petitions))
        answer(LIST_FIRST(petitions), group, status);
}

static void forget_group(Ledger *ledger, const Status *reason) {
    answer_all(&ledger->starting, NULL, reason);
    g_hash_table_remove_all(ledger->agreements);
    g_clear_pointer(&ledger->group, object_unref);
    g_clear_pointer(&ledger->clique, clique_record_free);
    status_clear(&ledger->ended);
}

/* Fails unless the complete group will do for this device. */
static int check_still_fits(Ledger *ledger, const CompleteGroupRequest *request, Status *status) {
    DeviceGroup *group = ledger->group;
    const DeviceAttributes *device = request->device_attributes;
    int rank = device_group_rank(group, device->name);
    if (rank < 0 || request->group_size != group->size || (group->generation && !request->from_flowd))
        return status_set(status, STATUS_ABORTED, "%s has joined group %d, which was complete without it", device->name,
                          group->key);
    if (group->members[rank].incarnation != device->incarnation)
        return status_set(status, STATUS_ABORTED, "%s has restarted", group->members[rank].task);
    if (group->generation && request->ended_generation == group->generation)
        return status_set(status, STATUS_ABORTED, "%s has left group %d", device->name, group->key);
    return ledger->ended.code ? status_copy(status, &ledger->ended) : 0;
}

/* Leaves the ledger without a group if members are still missing. */
static int try_to_form(Ledger *ledger, const CompleteGroupRequest *latest, Status *status) {
    int count = 0;
    const Petition *petition;
    LIST_FOREACH (petition, &ledger->joining, link) {
        if (petition->join->group_size != latest->group_size)
            return status_invalid(status, "%s gives group %d the size %d, but %s gives it %d",
                                  latest->device_attributes->name, latest->group_key, latest->group_size,
                                  petition->join->device_attributes->name, petition->join->group_size);
        if (!g_str_equal(petition->join->device_type, latest->device_type))
            return status_invalid(status, "Group %d cannot have both %s and %s: its devices must be of one type",
                                  latest->group_key, latest->device_attributes->name,
                                  petition->join->device_attributes->name);
        count++;
    }
    if (count < latest->group_size)
        return 0;
    _unref_ DeviceGroup *group = device_group_new(latest->group_key, latest->device_type, count);
    group->generation = random_id();
    LIST_FOREACH (petition, &ledger->joining, link) {
        const DeviceAttributes *device = petition->join->device_attributes;
        if (device_group_rank(group, device->name) < 0)
            TRY(device_group_add(group, device, petition->join->chosen_place, petition->join->card, status));
        if (!petition->join->from_flowd)
            group->generation = 0;
    }
    if (group->size < latest->group_size)
        return 0;
    TRY(device_group_finish(group, status));
    ledger->group = g_steal_pointer(&group);
    return 0;
}

static int check_join(const CompleteGroupRequest *request, Status *status) {
    if (!request->device_attributes)
        return status_invalid(status, "CompleteGroup names no device");
    if (!g_str_equal(request->device_type, "CPU") && !g_str_equal(request->device_type, "GPU"))
        return status_set(status, STATUS_UNIMPLEMENTED, "flowd leads only groups of CPUs or GPUs, which %s is not",
                          request->device_attributes->name);
    return device_group_check_size(request->group_size, status);
}

static void join(Registrar *registrar, Petition *petition) {
    const CompleteGroupRequest *request = petition->join;
    STATUS(status);
    STATUS(misfit);
    if (check_join(request, &status) < 0) {
        answer(petition, NULL, &status);
        return;
    }
    Ledger *ledger = ledger_for(registrar, request->group_key);
    if (ledger->group && check_still_fits(ledger, request, &misfit) < 0) {
        _unref_ DeviceGroup *old = object_ref(ledger->group);
        forget_group(ledger, &misfit);
        registrar->dissolved(registrar->context, old, &misfit);
    }
    LIST_INSERT_HEAD(&ledger->joining, petition, link);
    if (ledger->group || try_to_form(ledger, request, &status) < 0 || ledger->group)
        answer_all(&ledger->joining, ledger->group, &status);
}

static char *work_of(const CompleteInstanceRequest *request, Status *status) {
    if (*request->signature)
        return g_strdup(request->signature);
    Shape shape;
    if (shape_from_proto(request->shape, &shape, status) < 0)
        return NULL;
    return collective_describe((CollectiveKind)request->type, (DType)request->data_type, &shape);
}

static GPtrArray *same_instance(const Ledger *ledger, const CompleteInstanceRequest *request) {
    GPtrArray *found = g_ptr_array_new();
    Petition *petition;
    LIST_FOREACH (petition, &ledger->starting, link)
        if (petition->start->instance_key == request->instance_key && petition->start->step_id == request->step_id)
            g_ptr_array_add(found, petition);
    return found;
}

/* A stock task asks for each of its devices only if the instance is a broadcast. */
static bool all_have_come(const DeviceGroup *group, const GPtrArray *petitions) {
    g_autofree bool *present = g_new0(bool, group->size);
    for (size_t i = 0; i < petitions->len; i++) {
        const CompleteInstanceRequest *request = ((Petition *)petitions->pdata[i])->start;
        int rank = device_group_rank(group, request->device), task = group->members[rank].task_rank;
        present[rank] = true;
        if (request->type != COLLECTIVE_BROADCAST && !group->generation)
            memset(present + group->task_starts[task], true, device_group_task_size(group, task));
    }
    return !memchr(present, false, group->size);
}

static int agree(const DeviceGroup *group, const GPtrArray *petitions, const char *work, int *source_rank,
                 Status *status) {
    const CompleteInstanceRequest *latest = ((Petition *)petitions->pdata[0])->start;
    for (size_t i = 0; i < petitions->len; i++) {
        const CompleteInstanceRequest *request = ((Petition *)petitions->pdata[i])->start;
        g_autofree char *other = work_of(request, status);
        if (g_strcmp0(work, other) != 0)
            return status_invalid(status, "Mismatch in instance %d of group %d: %s runs %s, but %s runs %s",
                                  latest->instance_key, group->key, latest->device, work, request->device, other);
        int rank = device_group_rank(group, request->device);
        if (request->is_source && *source_rank >= 0 && *source_rank != rank)
            return status_invalid(status, "Both %s and %s send broadcast %d of group %d", request->device,
                                  group->members[*source_rank].device, latest->instance_key, group->key);
        if (request->is_source)
            *source_rank = rank;
    }
    if (latest->type == COLLECTIVE_BROADCAST && *source_rank < 0)
        return status_invalid(status, "No member sends broadcast %d of group %d", latest->instance_key, group->key);
    return 0;
}

/* The ledger of a generation that has not ended. */
static Ledger *live_ledger(Registrar *registrar, int32_t key, uint64_t generation, const char *member, Status *status) {
    Ledger *ledger = g_hash_table_lookup(registrar->ledgers, &key);
    if (!ledger || !ledger->group || ledger->group->generation != generation)
        status_format(status, STATUS_FAILED_PRECONDITION,
                      "%s is not in group %d. Either the leader has restarted, or the group has been formed anew.",
                      member, key);
    else if (ledger->ended.code)
        status_copy(status, &ledger->ended);
    return status->code ? NULL : ledger;
}

static bool gives_turns(const Ledger *ledger) {
    return ledger->clique && !ledger->clique->failure && !ledger->ended.code;
}

/* NULL if the group goes through the host. */
static GPtrArray *list_turns_for(Registrar *registrar, Ledger *own) {
    own->clique = own->clique ?: clique_record_new(own->group);
    if (!gives_turns(own))
        return NULL;
    GPtrArray *turns = g_ptr_array_new();
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, registrar->ledgers);
    for (Ledger *ledger; g_hash_table_iter_next(&iterator, NULL, (void **)&ledger);)
        if (gives_turns(ledger))
            g_ptr_array_add(turns, &ledger->clique->turns);
    return turns;
}

/* The answers wait for all members, so that a mismatch fails every one of them. */
static int start(Registrar *registrar, Petition *petition, Status *status) {
    const CompleteInstanceRequest *request = petition->start;
    Ledger *ledger = live_ledger(registrar, request->group_key, request->generation, request->device, status);
    if (!ledger)
        return -1;
    DeviceGroup *group = ledger->group;
    if (device_group_rank(group, request->device) < 0)
        return status_set(status, STATUS_FAILED_PRECONDITION, "%s is not in group %d", request->device, group->key);
    g_autofree char *work = work_of(request, status);
    if (!work)
        return -1;
    g_autofree char *key = g_strdup_printf("%d:%" PRId64, request->instance_key, request->step_id);
    const Agreement *earlier = g_hash_table_lookup(ledger->agreements, key);
    if (earlier && !g_str_equal(earlier->work, work))
        return status_invalid(status, "Mismatch in instance %d of group %d: %s runs %s, but the key stands for %s",
                              request->instance_key, group->key, request->device, work, earlier->work);
    if (earlier) {
        confirm(petition, earlier->source_rank, NULL);
        return 0;
    }
    LIST_INSERT_HEAD(&ledger->starting, petition, link);
    g_autoptr(GPtrArray) petitions = same_instance(ledger, request);
    if (!all_have_come(group, petitions))
        return 0;
    int source_rank = -1;
    if (agree(group, petitions, work, &source_rank, status) < 0) {
        for (size_t i = 0; i < petitions->len; i++)
            answer(petitions->pdata[i], NULL, status);
        return 0;
    }
    if (!group->generation)
        g_hash_table_insert(ledger->agreements, g_steal_pointer(&key),
                            g_memdup2(&(Agreement){g_steal_pointer(&work), source_rank}, sizeof(Agreement)));
    g_autoptr(GPtrArray) turns = request->wants_turn ? list_turns_for(registrar, ledger) : NULL;
    for (size_t i = 0; i < petitions->len; i++)
        confirm(petitions->pdata[i], source_rank, turns);
    if (turns)
        ledger->clique->turns.count++;
    return 0;
}

int registrar_hear(Registrar *registrar, const CliqueReport *report, CliqueNews *ret, Status *status) {
    Ledger *ledger = live_ledger(registrar, report->group_key, report->generation, "A task that uses NCCL", status);
    if (!ledger)
        return -1;
    if (!ledger->clique)
        return status_set(status, STATUS_FAILED_PRECONDITION, "Group %d does not use NCCL", report->group_key);
    return clique_record_update(ledger->clique, report, ret, status);
}

void registrar_submit(Registrar *registrar, Petition *petition) {
    STATUS(status);
    petition->since = g_get_monotonic_time();
    if (petition->join)
        join(registrar, petition);
    else if (start(registrar, petition, &status) < 0)
        answer(petition, NULL, &status);
}

void registrar_abort(Registrar *registrar, const AbortGroupRequest *request) {
    Ledger *ledger = g_hash_table_lookup(registrar->ledgers, &request->group_key);
    const Status reason = {(StatusCode)request->code, (char *)request->message};
    if (ledger && request->while_forming)
        answer_all(&ledger->joining, NULL, &reason);
    if (!ledger || request->while_forming || !ledger->group || ledger->group->generation != request->generation)
        return;
    answer_all(&ledger->starting, NULL, &reason);
    if (request->generation && !ledger->ended.code)
        status_copy(&ledger->ended, &reason);
}

void registrar_refuse_all(Registrar *registrar, const Status *reason) {
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, registrar->ledgers);
    for (Ledger *ledger; g_hash_table_iter_next(&iterator, NULL, (void **)&ledger);) {
        answer_all(&ledger->joining, NULL, reason);
        answer_all(&ledger->starting, NULL, reason);
    }
}

void registrar_visit(Registrar *registrar, void (*visit)(void *context, const Petition *petition), void *context) {
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, registrar->ledgers);
    const Petition *petition;
    for (Ledger *ledger; g_hash_table_iter_next(&iterator, NULL, (void **)&ledger);) {
        LIST_FOREACH (petition, &ledger->joining, link)
            visit(context, petition);
        LIST_FOREACH (petition, &ledger->starting, link)
            visit(context, petition);
    }
}
