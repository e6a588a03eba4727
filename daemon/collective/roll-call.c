#include "daemon/collective/roll-call.h"

#include "daemon/collective/instance.h"

#define MOST_NAMED 8

typedef struct Listing {
    GPtrArray *parts;
    Arena *arena;
    Status *status;
} Listing;

static double seconds_ago(int64_t time) {
    return (double)(g_get_monotonic_time() - time) / G_TIME_SPAN_SECOND;
}

static const char *copy_text(const Listing *listing, const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return arena_printf(listing->arena, listing->status, "%s", valid) ?: "";
}

static void *copy_list(const GPtrArray *items, size_t *ret_count, Arena *arena, Status *status) {
    void **list = arena_new(arena, void *, items->len, status);
    for (*ret_count = 0; list && *ret_count < items->len; ++*ret_count)
        list[*ret_count] = items->pdata[*ret_count];
    return list;
}

static CollectivePart *add_part(Listing *listing, int32_t group, int32_t instance, const char *device, int64_t since) {
    CollectivePart *part = proto_new(listing->arena, collective_part, listing->status);
    if (!part)
        return NULL;
    part->group = group;
    part->instance = instance;
    part->device = copy_text(listing, device);
    part->seconds = seconds_ago(since);
    g_ptr_array_add(listing->parts, part);
    return part;
}

static void add_request(void *listing, int32_t group, int32_t instance, const char *device, int64_t since) {
    add_part(listing, group, instance, device, since);
}

static void add_petition(void *listing, const Petition *petition) {
    const CompleteGroupRequest *join = petition->join;
    const CompleteInstanceRequest *start = petition->start;
    CollectivePart *part =
        join ? add_part(listing, join->group_key, 0, join->device_attributes->name, petition->since)
             : add_part(listing, start->group_key, start->instance_key, start->device, petition->since);
    if (part) {
        part->any_instance = join != NULL;
        part->size = join ? join->group_size : start->group_size;
    }
}

static void add_instance(Listing *listing, const Instance *instance) {
    const CollectiveSpec *spec = &instance->spec;
    CollectivePart *part =
        add_part(listing, spec->group_key, spec->instance_key, instance->kernel->device, instance->started_at);
    if (!part)
        return;
    part->size = spec->group_size;
    part->node = copy_text(listing, instance->kernel->name);
    part->work = copy_text(listing, instance->signature);
    if (instance->group && (part->members = arena_new(listing->arena, const char *, part->size, listing->status)))
        for (; part->n_members < (size_t)part->size; part->n_members++)
            part->members[part->n_members] = copy_text(listing, instance->group->members[part->n_members].device);
}

static GPtrArray *list_timeouts(Collectives *collectives, const Listing *listing) {
    GPtrArray *timeouts = g_ptr_array_new();
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, collectives->memberships);
    const int32_t *key;
    for (Membership *membership; g_hash_table_iter_next(&iterator, (void **)&key, (void **)&membership);) {
        GroupFailure *failure =
            membership->timeout.code ? proto_new(listing->arena, group_failure, listing->status) : NULL;
        if (!failure)
            continue;
        failure->group = *key;
        failure->message = copy_text(listing, membership->timeout.message);
        failure->ended_seconds = seconds_ago(membership->timed_out_at);
        g_ptr_array_add(timeouts, failure);
    }
    return timeouts;
}

CollectiveParts *collectives_list_parts(Collectives *collectives, Arena *arena, Status *status) {
    g_autoptr(GPtrArray) parts = g_ptr_array_new();
    Listing listing = {parts, arena, status};
    CollectiveParts *list = proto_new(arena, collective_parts, status);
    if (!list)
        return NULL;
    REC_LOCKED(&collectives->lock);
    const Instance *instance;
    LIST_FOREACH (instance, &collectives->instances, link)
        add_instance(&listing, instance);
    registrar_visit(collectives->registrar, add_petition, &listing);
    slots_visit_requests(collectives, add_request, &listing);
    g_autoptr(GPtrArray) timeouts = list_timeouts(collectives, &listing);
    list->parts = copy_list(parts, &list->n_parts, arena, status);
    list->timeouts = copy_list(timeouts, &list->n_timeouts, arena, status);
    return status->code ? NULL : list;
}

typedef struct Roll {
    const Testimony *testimonies;
    size_t n_testimonies;
    GPtrArray *members; /* CollectiveMember */
    Arena *arena;
    Status *status;
} Roll;

static bool is_on_task(const char *device, const char *task) {
    size_t length = strlen(task);
    return strncmp(device, task, length) == 0 && (!device[length] || device[length] == '/');
}

/* `name` is a device or a task. */
static CollectiveMember *find_member(const Roll *roll, const char *name) {
    for (size_t i = 0; i < roll->members->len; i++)
        if (is_on_task(((CollectiveMember *)roll->members->pdata[i])->member, name))
            return roll->members->pdata[i];
    return NULL;
}

static CollectiveMember *add_member(Roll *roll, const char *name, const char *state) {
    CollectiveMember *member = proto_new(roll->arena, collective_member, roll->status);
    if (member) {
        member->member = name;
        member->state = state;
        g_ptr_array_add(roll->members, member);
    }
    return member;
}

static void add_absentee(Roll *roll, const char *name, double seconds) {
    bool seen = false;
    for (size_t i = 0; i < roll->n_testimonies; i++)
        seen |= roll->testimonies[i].parts && is_on_task(name, roll->testimonies[i].task);
    CollectiveMember *member = find_member(roll, name) ? NULL : add_member(roll, name, seen ? "missing" : "unseen");
    if (member)
        member->seconds = seconds;
}

/* A group's members are not known until it has formed, so this suspects the other tasks of their jobs. */
static void add_suspects(Roll *roll, size_t n_joined, double seconds) {
    for (size_t i = 0; i < roll->n_testimonies; i++) {
        const char *task = roll->testimonies[i].task;
        g_autofree char *job = g_strndup(task, strcspn(task + 1, "/") + 1);
        for (size_t j = 0; j < n_joined; j++)
            if (is_on_task(((CollectiveMember *)roll->members->pdata[j])->member, job))
                add_absentee(roll, task, seconds);
    }
}

static const char *explain(const Roll *roll, const CollectiveSummary *summary, bool formed) {
    g_autoptr(GString) text = g_string_new(NULL);
    size_t first = summary->joined, n_absent = roll->members->len - first;
    if (summary->joined >= summary->size)
        return "all members have joined";
    if (!formed)
        g_string_append_printf(text, "the group has %d of its %d members%s", summary->joined, summary->size,
                               n_absent > 0 ? ", and none from " : "");
    else
        g_string_append(text, "no sign of ");
    for (size_t i = 0; i < MIN(n_absent, MOST_NAMED); i++)
        g_string_append_printf(text, "%s%s", i > 0 ? ", " : "",
                               ((CollectiveMember *)roll->members->pdata[first + i])->member);
    if (n_absent > MOST_NAMED)
        g_string_append_printf(text, " or %zu more", n_absent - MOST_NAMED);
    return arena_printf(roll->arena, roll->status, "%s", text->str);
}

static void note_part(Roll *roll, const CollectivePart *part, CollectiveSummary *summary) {
    CollectiveMember *member = find_member(roll, part->device) ?: add_member(roll, part->device, "joined");
    if (!member)
        return;
    member->seconds = MAX(member->seconds, part->seconds);
    member->node = *part->node ? part->node : member->node;
    summary->seconds = MAX(summary->seconds, part->seconds);
    summary->size = MAX(summary->size, part->size);
    summary->work = *part->work ? part->work : summary->work;
}

int roll_call(const Testimony *testimonies, size_t count, int32_t group, int32_t instance, Arena *arena,
              CollectiveDetail *ret, Status *status) {
    g_autoptr(GPtrArray) members = g_ptr_array_new();
    Roll roll = {testimonies, count, members, arena, status};
    CollectiveSummary *summary = ret->collective = proto_new(arena, collective_summary, status);
    if (!summary)
        return -1;
    const CollectivePart *formed = NULL;
    bool found = false;
    for (const Testimony *testimony = testimonies; testimony < testimonies + count; testimony++)
        for (size_t i = 0; testimony->parts && i < testimony->parts->n_parts; i++) {
            const CollectivePart *part = testimony->parts->parts[i];
            if (part->group != group || (!part->any_instance && part->instance != instance))
                continue;
            note_part(&roll, part, summary);
            found |= part->instance == instance;
            formed = part->n_members > 0 ? part : formed;
        }
    if (!found)
        return status_set(status, STATUS_NOT_FOUND, "Nothing waits in collective %d:%d", group, instance);
    summary->group = group;
    summary->instance = instance;
    summary->joined = (int32_t)members->len;
    for (size_t i = 0; formed && i < formed->n_members; i++)
        add_absentee(&roll, formed->members[i], summary->seconds);
    if (!formed && summary->joined < summary->size)
        add_suspects(&roll, members->len, summary->seconds);
    summary->cause = summary->size > 0 ? explain(&roll, summary, formed) : "a stock task waits for a buffer";
    ret->members = copy_list(members, &ret->n_members, arena, status);
    return status->code ? -1 : 0;
}
