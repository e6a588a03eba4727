/* The tasks that one request or session works with, and their devices. */
#pragma once

#include "daemon/graph/passes.h"
#include "daemon/rpc/fanout.h"
#include "daemon/task/task.h"

typedef struct Roster {
    Object object;
    Cluster *cluster;
    GPtrArray *tasks;   /* ClusterTask. This process is the first. */
    GPtrArray *peers;   /* Peer, at the same positions. The first is NULL. */
    GPtrArray *devices; /* This task's, and the others' once they are discovered. */
} Roster;

/* The tasks of `cluster` that match one of `filters`, or all if there are none, and in any case `self`. */
Roster *roster_new(Task *task, Cluster *cluster, const ClusterTask *self, Names filters, Status *status);
/* The same for the cluster that the process is configured with. */
Roster *roster_new_default(Task *task, Names filters, Status *status);

/* Adds the same request for each of the other tasks. */
void roster_ask_all(const Roster *roster, Fanout *fanout, const PeerRequest *request);
/* Adds a GetStatus for each of the other tasks, which waits for them to come up. */
void roster_ask_devices(const Roster *roster, Fanout *fanout);
/* Reads the answers to that. With `may_rename` a task need not call itself what the roster does. */
int roster_add_devices(Roster *roster, const Fanout *fanout, bool may_rename, Status *status);
