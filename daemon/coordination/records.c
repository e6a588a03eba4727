/* A group as named records. Those with fields are GVariants. */
#include "daemon/coordination/group-internal.h"

#define GENERATION_TYPE "(stxis)" /* The roster's digest, incarnation, version, error code and message. */
#define MEMBER_TYPE \
    "(iitbbxisx)" /* Task, state, incarnation, recoverable, rejoined, version, code, message, heard. \
                   */

static char *roster_digest(const Group *group) {
    g_autofree char *names = g_strjoinv("\n", group->names);
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, names, -1);
}

/* Nothing is stored until something has changed, and then it replaces the last generation. */
static void claim_records(Group *group) {
    if (group->saved)
        return;
    group->saved = true;
    if (!group->policy.standing || !group->has_restored)
        group->hooks.erase(group->hooks.context, "");
    records_renumber(group);
}

void records_renumber(Group *group) {
    if (!group->saved)
        return;
    for (int kind = RECORD_MEMBER; kind <= RECORD_RECEIPT; kind++)
        record_erase(group, (char)kind, "");
    record_save_generation(group);
    FOR_EACH_TASK (task, group) {
        if (group->members[task].view.incarnation)
            record_save_member(group, task);
        receipts_save(group, task);
    }
}

void record_save(Group *group, char kind, const char *name, GBytes *value) {
    claim_records(group);
    g_autofree char *full = g_strconcat((char[]){kind, 0}, name, NULL);
    group->hooks.save(group->hooks.context, full, value);
}

void record_save_fields(Group *group, char kind, const char *name, GVariant *fields) {
    g_autoptr(GVariant) owned = g_variant_ref_sink(fields);
    g_autoptr(GBytes) value = g_variant_get_data_as_bytes(owned);
    record_save(group, kind, name, value);
}

void record_erase(Group *group, char kind, const char *prefix) {
    claim_records(group);
    g_autofree char *full = g_strconcat((char[]){kind, 0}, prefix, NULL);
    group->hooks.erase(group->hooks.context, full);
}

void record_save_generation(Group *group) {
    g_autofree char *roster = roster_digest(group);
    record_save_fields(group, RECORD_GENERATION, "",
                       g_variant_new(GENERATION_TYPE, roster, group->incarnation, group->version, group->error.code,
                                     group->error.message ?: ""));
}

void record_save_member(Group *group, int task) {
    const MemberView *view = &group->members[task].view;
    if (!group->saved && g_strcmp0(group->names[task], group->policy.own_name) == 0)
        return;
    record_save_fields(group, RECORD_MEMBER, group->names[task],
                       g_variant_new(MEMBER_TYPE, task, view->state, view->incarnation, view->recoverable,
                                     group->members[task].rejoined, group->version, view->error.code,
                                     view->error.message ?: "", view->heard));
}

GVariant *record_fields(GBytes *value, const char *type) {
    return g_variant_ref_sink(g_variant_new_from_bytes(G_VARIANT_TYPE(type), value, FALSE));
}

static void restore_generation(Group *group, GBytes *value) {
    g_autoptr(GVariant) fields = record_fields(value, GENERATION_TYPE);
    g_autofree char *roster = roster_digest(group), *saved_roster = NULL, *message = NULL;
    uint64_t incarnation;
    int64_t version;
    int code;
    g_variant_get(fields, GENERATION_TYPE, &saved_roster, &incarnation, &version, &code, &message);
    if (!g_str_equal(roster, saved_roster)) {
        group_note(group, "The saved state is that of other tasks, so %s",
                   group->policy.standing ? "only its keys are kept" : "the next run replaces it");
        return;
    }
    group->saved = true;
    group->incarnation = incarnation;
    group->version = version;
    if (code)
        status_format(&group->error, code, "%s", message);
}

static int restore_member(Group *group, GBytes *value, Status *status) {
    g_autoptr(GVariant) fields = record_fields(value, MEMBER_TYPE);
    g_autofree char *message = NULL;
    int task, state, code;
    gboolean recoverable, rejoined;
    uint64_t incarnation;
    int64_t version, heard;
    g_variant_get(fields, MEMBER_TYPE, &task, &state, &incarnation, &recoverable, &rejoined, &version, &code, &message,
                  &heard);
    if (task < 0 || task >= group->size || state < MEMBER_DISCONNECTED || state > MEMBER_ERROR)
        return status_set(status, STATUS_DATA_LOSS, "A task's record makes no sense");
    Member *member = &group->members[task];
    *member = (Member){{state, incarnation, recoverable, .heard = heard},
                       group->now,
                       .hung_up = true,
                       .restored = true,
                       .rejoined = rejoined};
    if (code)
        status_format(&member->view.error, code, "%s", message);
    group->n_connected += state == MEMBER_CONNECTED;
    group->version = MAX(group->version, version);
    group->used = true;
    group_expect(group, group->now + group->policy.heartbeat_timeout);
    return 0;
}

static int restore_devices(Group *group, const char *number, GBytes *value, Status *status) {
    int64_t task;
    if (!g_ascii_string_to_signed(number, 10, 0, group->size - 1, &task, NULL))
        return status_set(status, STATUS_DATA_LOSS, "Devices are recorded for an unknown task");
    group->members[task].devices = g_bytes_ref(value);
    group->bytes += g_bytes_get_size(value);
    return 0;
}

int group_restore(Group *group, const char *name, GBytes *value, Status *status) {
    group->has_restored = true;
    if (name[0] == RECORD_GENERATION)
        restore_generation(group, value);
    if (name[0] == RECORD_GENERATION || !(group->saved || (name[0] == RECORD_KEY && group->policy.standing)))
        return 0;
    switch (name[0]) {
    case RECORD_MEMBER: return restore_member(group, value, status);
    case RECORD_DEVICES: return restore_devices(group, name + 1, value, status);
    case RECORD_BARRIER: return barrier_restore(group, name + 1, value, status);
    case RECORD_ARRIVAL: return barrier_restore_arrival(group, value, status);
    case RECORD_RECEIPT: return receipt_restore(group, value, status);
    case RECORD_KEY: return keys_restore(group, name + 1, value, status);
    default: return status_set(status, STATUS_DATA_LOSS, "A record is of no known kind");
    }
}
