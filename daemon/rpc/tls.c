#include "daemon/rpc/tls.h"

#include "daemon/cluster/address.h"

static void tls_destroy(Object *object) {
    Tls *tls = (Tls *)object;
    tls_identity_clear(&tls->identity);
    g_clear_pointer(&tls->plaintext_addresses, g_hash_table_destroy);
    g_free(tls);
}

/* Exceptions are kept by address, since a client that brings its own cluster can give any task any name. */
static int add_plaintext_peer(Tls *tls, const Cluster *cluster, const char *name, Status *status) {
    if (strchr(name, ':')) {
        g_autofree char *host = NULL;
        uint16_t port;
        if (address_split(name, &host, &port, status) < 0)
            return status_prefix(status, "--plaintext-peers");
        g_hash_table_add(tls->plaintext_addresses, g_strdup(name));
        return 0;
    }
    bool found = false;
    for (size_t i = 0; i < cluster->jobs->len; i++) {
        const ClusterJob *job = cluster->jobs->pdata[i];
        found |= g_str_equal(name, job->name);
        for (size_t j = 0; j < job->tasks->len; j++) {
            const ClusterTask *task = job->tasks->pdata[j];
            g_autofree char *instance = g_strdup_printf("%s-%d", job->name, task->index);
            if (!g_str_equal(name, job->name) && !g_str_equal(name, instance))
                continue;
            g_hash_table_add(tls->plaintext_addresses, g_strdup(task->address));
            found = true;
        }
    }
    return found ? 0
                 : status_invalid(status,
                                  "--plaintext-peers: '%s' is not a JOB or JOB-INDEX of the cluster, "
                                  "HOST:PORT or *",
                                  name);
}

static int check_ports(const Tls *tls, const Cluster *cluster, Status *status) {
    g_autoptr(GPtrArray) tasks = cluster_tasks(cluster);
    g_autoptr(GHashTable) taken = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < tasks->len; i++)
        g_hash_table_add(taken, ((ClusterTask *)tasks->pdata[i])->address);
    for (size_t i = 0; i < tasks->len; i++) {
        const ClusterTask *task = tasks->pdata[i];
        g_autofree char *address = tls_peer_address(tls, task->address), *host = NULL;
        uint16_t port;
        if (address && (g_hash_table_contains(taken, address) || address_split(address, &host, &port, status) < 0))
            return status_invalid(status, "--tls-port-offset puts the TLS port of %s at %s, which is %s", task->name,
                                  address, status->code ? "past port 65535" : "another task's address");
    }
    return 0;
}

int tls_load(const TlsSettings *settings, const Cluster *cluster, Tls **ret, Status *status) {
    const TlsFiles *files = &settings->files;
    if (!tls_is_wanted(files)) {
        *ret = NULL;
        return 0;
    }
    _unref_ Tls *tls = g_new(Tls, 1);
    *tls = (Tls){{1, tls_destroy}, .port_offset = (int)settings->port_offset};
    char **exceptions = settings->plaintext_peers;
    if (!exceptions || !g_strv_contains((const char *const *)exceptions, "*"))
        tls->plaintext_addresses = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; tls->plaintext_addresses && exceptions && exceptions[i]; i++)
        TRY(add_plaintext_peer(tls, cluster, exceptions[i], status));
    TRY(check_ports(tls, cluster, status));
    TRY(tls_identity_load(files, TLS_SERVER | (tls->plaintext_addresses ? TLS_CLIENT : 0), &tls->identity, status));
    *ret = g_steal_pointer(&tls);
    return 0;
}

char *tls_peer_address(const Tls *tls, const char *address) {
    if (!tls || !tls->plaintext_addresses || g_hash_table_contains(tls->plaintext_addresses, address))
        return NULL;
    const char *colon = strrchr(address, ':');
    return g_strdup_printf("%.*s:%ld", (int)(colon - address), address, strtol(colon + 1, NULL, 10) + tls->port_offset);
}
