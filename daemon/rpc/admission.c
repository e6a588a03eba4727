#include "daemon/rpc/admission.h"

#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include "daemon/cluster/address.h"
#include "daemon/rpc/socket-owner.h"

/* Strangers cannot make us resolve the cluster's names more often than this. */
#define RESOLVE_INTERVAL_US G_TIME_SPAN_SECOND
#define STALE_AFTER_US (30 * G_TIME_SPAN_SECOND)
#define MAX_GROUPS 65536
#define USER_RECORD_BYTES (1 << 20)

typedef struct Name {
    GArray *ips; /* Or NULL. */
    int64_t resolved_at;
    char text[];
} Name;

/* A caller that is being judged during a reload keeps the old ones alive. */
typedef struct Hosts {
    Object object;
    GArray *ranges;
    GHashTable *names;

    GMutex resolving;
    _Atomic int64_t finished_round_began_at;
    GMutex lock; /* For the contents of each Name. */
} Hosts;

struct Admission {
    GMutex lock;
    Hosts *hosts;
};

static void add_host(Hosts *hosts, const char *host) {
    IpRange range;
    if (ip_range_parse(host, &range)) {
        g_array_append_val(hosts->ranges, range);
        return;
    }
    Name *name = g_malloc0(sizeof *name + strlen(host) + 1);
    g_stpcpy(name->text, host);
    g_hash_table_replace(hosts->names, name->text, name);
}

static void name_free(void *name) {
    g_clear_pointer(&((Name *)name)->ips, g_array_unref);
    g_free(name);
}

static bool looks_like_a_name(const char *text) {
    return *text && !strpbrk(text, "/:* ") && text[strspn(text, "0123456789.")];
}

int admission_check_syntax(const char *allowed, Status *status) {
    IpRange range;
    if (ip_range_parse(allowed, &range) || looks_like_a_name(allowed))
        return 0;
    return status_invalid(status, "'%s' is not a host name, an address or a range such as 10.0.0.0/8", allowed);
}

static void hosts_destroy(Object *object) {
    Hosts *hosts = (Hosts *)object;
    g_array_unref(hosts->ranges);
    g_hash_table_destroy(hosts->names);
    g_free(hosts);
}

static Hosts *hosts_new(void) {
    Hosts hosts = {{1, hosts_destroy},
                   g_array_new(FALSE, FALSE, sizeof(IpRange)),
                   g_hash_table_new_full(g_str_hash, g_str_equal, NULL, name_free)};
    return g_memdup2(&hosts, sizeof hosts);
}

Admission *admission_new(void) {
    return g_memdup2(&(Admission){.hosts = hosts_new()}, sizeof(Admission));
}

void admission_set_hosts(Admission *admission, const Cluster *cluster, char *const *allowed) {
    Hosts *hosts = hosts_new();
    for (size_t i = 0; allowed && allowed[i]; i++)
        add_host(hosts, allowed[i]);
    g_autoptr(GPtrArray) tasks = cluster_tasks(cluster);
    for (size_t i = 0; i < tasks->len; i++) {
        g_autofree char *host = NULL;
        uint16_t port;
        STATUS(already_checked);
        if (address_split(((ClusterTask *)tasks->pdata[i])->address, &host, &port, &already_checked) == 0)
            add_host(hosts, host);
    }
    LOCKED(&admission->lock);
    object_unref(admission->hosts);
    admission->hosts = hosts;
}

static Hosts *current_hosts(Admission *admission) {
    LOCKED(&admission->lock);
    return object_ref(admission->hosts);
}

void admission_free(Admission *admission) {
    if (!admission)
        return;
    object_unref(admission->hosts);
    g_free(admission);
}

static bool is_in_group(uid_t uid) {
    g_autofree char *user_record = g_malloc(USER_RECORD_BYTES), *group_record = g_malloc(USER_RECORD_BYTES);
    struct passwd user, *found_user = NULL;
    struct group group, *found_group = NULL;
    getpwuid_r(uid, &user, user_record, USER_RECORD_BYTES, &found_user);
    getgrnam_r(ADMISSION_GROUP, &group, group_record, USER_RECORD_BYTES, &found_group);
    int count = MAX_GROUPS;
    g_autofree gid_t *groups = g_new(gid_t, count);
    if (!found_user || !found_group || getgrouplist(user.pw_name, user.pw_gid, groups, &count) < 0)
        return false;
    for (int i = 0; i < count; i++)
        if (groups[i] == group.gr_gid)
            return true;
    return false;
}

bool admission_admits_user(uid_t uid) {
    return uid == 0 || uid == geteuid() || is_in_group(uid);
}

/* A name server that is away must not lock the cluster out, so then the last answer stands. */
static void resolve(Hosts *hosts, Name *name) {
    STATUS(status);
    g_autoptr(GArray) ips = ip_resolve(name->text, &status);
    LOCKED(&hosts->lock);
    name->resolved_at = g_get_monotonic_time();
    if (status.code == STATUS_UNAVAILABLE)
        return;
    g_clear_pointer(&name->ips, g_array_unref);
    name->ips = g_steal_pointer(&ips);
}

/* Only one caller is told that a name is stale, so that the others need not wait for the name server. */
static Name *name_of(Hosts *hosts, Ip ip, bool *ret_is_stale) {
    LOCKED(&hosts->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, hosts->names);
    for (Name *name; g_hash_table_iter_next(&iterator, NULL, (void **)&name);)
        if (name->ips && ip_in_list(ip, name->ips)) {
            *ret_is_stale = g_get_monotonic_time() - name->resolved_at > STALE_AFTER_US;
            if (*ret_is_stale)
                name->resolved_at = g_get_monotonic_time();
            return name;
        }
    return NULL;
}

/* An address that a host has left may be given to a stranger. */
static bool is_resolved(Hosts *hosts, Ip ip) {
    bool is_stale;
    Name *name = name_of(hosts, ip, &is_stale);
    if (!name || !is_stale)
        return name;
    resolve(hosts, name);
    return name_of(hosts, ip, &is_stale);
}

/* Hosts move, so a miss is judged by a look-up that began after the caller came. */
static void resolve_again(Hosts *hosts, int64_t arrived_at) {
    if (hosts->finished_round_began_at > arrived_at || g_hash_table_size(hosts->names) == 0)
        return;
    LOCKED(&hosts->resolving);
    int64_t last = hosts->finished_round_began_at;
    if (last > arrived_at)
        return;
    int64_t wait = last + RESOLVE_INTERVAL_US - g_get_monotonic_time();
    if (last && wait > 0)
        g_usleep(wait);
    int64_t began_at = g_get_monotonic_time();
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, hosts->names);
    for (void *name; g_hash_table_iter_next(&iterator, NULL, &name);)
        resolve(hosts, name);
    hosts->finished_round_began_at = began_at;
}

static bool is_listed(Hosts *hosts, Ip ip, int64_t arrived_at) {
    for (size_t i = 0; i < hosts->ranges->len; i++)
        if (ip_in_range(ip, g_array_index(hosts->ranges, IpRange, i)))
            return true;
    if (is_resolved(hosts, ip))
        return true;
    resolve_again(hosts, arrived_at);
    return is_resolved(hosts, ip);
}

int admission_check_since(Admission *admission, const SocketAddress *own, const SocketAddress *peer, int64_t arrived_at,
                          char **ret_client, Status *status) {
    Ip ip = ip_of(&peer->any);
    g_autofree char *host = ip_format(ip), *address = ip_format_with_port(ip, port_of(peer));
    STATUS(lookup);
    uid_t uid;
    if (socket_peer_owner(own, peer, &uid, &lookup) == 0) {
        *ret_client = g_strdup_printf("%s (uid %u)", address, uid);
        if (admission_admits_user(uid))
            return 0;
        return status_set(
            status, STATUS_PERMISSION_DENIED,
            "flowd does not admit the local user with uid %u. It admits root, its own user and members of "
            "the group '" ADMISSION_GROUP "'.",
            uid);
    }
    *ret_client = g_strdup(address);
    if (lookup.code == STATUS_RESOURCE_EXHAUSTED)
        return status_copy(status, &lookup);
    g_autoptr(GArray) interfaces = ip_is_loopback(ip) ? NULL : ip_of_interfaces(status);
    if (status->code)
        return -1;
    if (!interfaces || ip_in_list(ip, interfaces))
        return status_set(status, STATUS_PERMISSION_DENIED, "flowd cannot tell which local user is calling from %s: %s",
                          address, lookup.message);
    _unref_ Hosts *hosts = current_hosts(admission);
    if (is_listed(hosts, ip, arrived_at))
        return 0;
    return status_set(status, STATUS_PERMISSION_DENIED,
                      "flowd does not admit %s, which is not a host of its cluster. To admit it, start flowd with "
                      "--allow=%s, or add 'allow = %s' to flowd.conf and reload",
                      host, host, host);
}
