/* tensorflow.MasterService, which clients talk to, and its table of sessions. */
#pragma once

#include "daemon/master/session.h"
#include "daemon/rpc/server.h"

/* How long close and reset wait for other tasks. */
#define TEARDOWN_TIMEOUT_MS 3000

typedef struct Master {
    Task *task;
    SessionOptions defaults;
    int64_t idle_microseconds;
    Job sweep;

    GMutex lock;
    GHashTable *sessions; /* By handle. */
    GSource *sweep_timer; /* While there are sessions. */
    bool sweeping;
    atomic_bool stopping;
} Master;

/* Their service is a Master. */
extern const RpcMethod master_methods[];

/* A session that has run nothing for `idle_seconds` drops its programs. */
Master *master_new(Task *task, SessionOptions defaults, double idle_seconds);
/* Ends all sessions and steps with `reason`, and refuses new ones. */
void master_stop(Master *master, const Status *reason);
void master_free(Master *master);

/* A new reference, or NULL. */
Session *master_find_session(Master *master, const char *handle);
int master_count_sessions(Master *master);
/* References to all sessions, oldest first. */
GPtrArray *master_list_sessions(Master *master);
/* Fails at the limit, and once the master is stopping. */
int master_add_session(Master *master, Session *session, Status *status);
/* Closes a session that the caller holds. Answers `call`, if there is one, once the other tasks have dropped it. */
void master_remove_session(Master *master, Session *session, const Status *reason, RpcCall *call);
void master_remove_all_sessions(Master *master, const Status *reason);
/* Has the other tasks drop the session, without waiting for them. */
void master_delete_worker_sessions(const Session *session);
