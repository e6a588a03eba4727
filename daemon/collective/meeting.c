/* NcclAllReduce has a name in place of keys, and pairs its members within one step on one task. When all have come,
 * their devices stand for a group that this task leads, and they go on like any other instance. */
#include "daemon/collective/instance.h"

#define KEY_BITS 30

/* By device. Of two runs that share a rendezvous, the earlier goes first. */
static GHashTable *list_present(const Instance *latest) {
    GHashTable *present = g_hash_table_new(g_str_hash, g_str_equal);
    Instance *instance;
    LIST_FOREACH (instance, &latest->collectives->instances, link)
        if (instance->phase == PHASE_MEETING && g_str_equal(instance->meeting_place, latest->meeting_place))
            g_hash_table_insert(present, instance->kernel->device, instance);
    return present;
}

static int32_t key_of_devices(const GList *members) {
    uint32_t sum = 0;
    for (const GList *member = members; member; member = member->next) {
        g_autofree char *digest =
            g_compute_checksum_for_string(G_CHECKSUM_SHA1, ((Instance *)member->data)->kernel->device, -1);
        sum += g_str_hash(digest);
    }
    return MEETING_GROUP_KEYS + (int32_t)(sum % (1U << KEY_BITS));
}

/* Keys are reused, since a group remembers each one that it has seen. */
static int32_t free_instance_key(Collectives *collectives, int32_t group_key) {
    g_autoptr(GHashTable) taken = g_hash_table_new(g_int_hash, g_int_equal);
    Instance *instance;
    LIST_FOREACH (instance, &collectives->instances, link)
        if (instance->spec.group_key == group_key)
            g_hash_table_add(taken, &instance->spec.instance_key);
    int32_t key = 1;
    while (g_hash_table_contains(taken, &key))
        key++;
    return key;
}

int meeting_attend(Instance *instance, Status *status) {
    g_autoptr(GHashTable) present = list_present(instance);
    g_autoptr(GList) members = g_hash_table_get_values(present);
    const CollectiveSpec *spec = &instance->spec;
    for (const GList *member = members; member; member = member->next) {
        const Instance *other = member->data;
        if (other->spec.group_size != spec->group_size)
            return status_invalid(status, "%s gives all-reduce '%s' %d devices, but %s gives it %d",
                                  instance->kernel->device, spec->shared_name, spec->group_size, other->kernel->device,
                                  other->spec.group_size);
    }
    if (g_hash_table_size(present) < (size_t)spec->group_size)
        return 0;
    int32_t group_key = key_of_devices(members), instance_key = free_instance_key(instance->collectives, group_key);
    for (const GList *member = members; member; member = member->next) {
        Instance *each = member->data;
        each->spec.group_key = group_key;
        each->spec.instance_key = instance_key;
        instance_leave_meeting(each);
    }
    return 0;
}
