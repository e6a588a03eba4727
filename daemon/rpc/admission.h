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
/* Fails with PERMISSION_DENIED and the setting that would admit the caller. Describes the caller in either case. May
 * block on name look-ups. */
int admission_check(Admission *admission, const SocketAddress *own, const SocketAddress *peer, char **ret_client,
                    Status *status);
