/* A task's mutual TLS, as configured. An immutable Object: a reload makes another.
 *
 * Every task's TLS port is the port of its cluster entry plus one offset. So the cluster file stays what stock
 * TensorFlow reads, and nothing that was learnt over plaintext decides whether a peer is called over TLS. */
#pragma once

#include "common/tls-identity.h"
#include "daemon/cluster/cluster.h"

#define TLS_DEFAULT_PORT_OFFSET 1000

typedef struct TlsSettings {
    TlsFiles files;
    int64_t port_offset;
    char **plaintext_peers; /* Each is JOB, JOB-INDEX, HOST:PORT or "*". */
} TlsSettings;

typedef struct Tls {
    Object object;
    TlsIdentity identity;
    int port_offset;
    GHashTable *plaintext_addresses; /* NULL for all. */
} Tls;

/* The result is NULL if the settings do not ask for TLS. */
int tls_load(const TlsSettings *settings, const Cluster *cluster, Tls **ret, Status *status);
/* Where to reach the task at `address` over TLS, or NULL if it is called in plaintext. `tls` may be NULL. */
char *tls_peer_address(const Tls *tls, const char *address);
