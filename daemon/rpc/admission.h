/* Who may use this task. Stock clients carry no credentials, so a caller on this host is judged by its user, and any
 * other by its address. Thread-safe. */
#pragma once

#include "daemon/cluster/cluster.h"
#include "daemon/rpc/ip.h"

#define ADMISSION_GROUP "flowd"

typedef struct Admission Admission;

/* Fails unless `allowed` is a host name, an address or a CIDR range. */
int admission_check_syntax(const char *allowed, Status *status);

/* It admits no other host yet. */
Admission *admission_new(void);
/* Replaces the hosts that are admitted. Connections that are open stay so. Never waits for a look-up. */
void admission_set_hosts(Admission *admission, const Cluster *cluster, char *const *allowed);
void admission_free(Admission *admission);

/* The rule for a caller on this host. May block on look-ups. */
bool admission_admits_user(uid_t uid);
/* Fails with PERMISSION_DENIED and the setting that would admit the caller, or with another code if it cannot tell just
 * now. Describes the caller in any case. May block on name look-ups, unless one has begun since `arrived_at`. */
int admission_check_since(Admission *admission, const SocketAddress *own, const SocketAddress *peer, int64_t arrived_at,
                          char **ret_client, Status *status);
static inline int admission_check(Admission *admission, const SocketAddress *own, const SocketAddress *peer,
                                  char **ret_client, Status *status) {
    return admission_check_since(admission, own, peer, g_get_monotonic_time(), ret_client, status);
}
