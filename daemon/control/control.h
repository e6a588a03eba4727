/* flowd.Control: what operators can ask that TensorFlow's protocols have no words for. Each method fills in a message
 * and knows nothing of the transport. They run on side threads, so they may wait. */
#pragma once

#include "daemon/eager/contexts.h"
#include "daemon/master/master.h"
#include "daemon/worker/worker-session.h"

typedef struct Leader Leader;
typedef struct ClusterMembership ClusterMembership;

typedef struct Control {
    Task *task;
    Master *master;
    WorkerSessions *worker_sessions;
    Contexts *contexts;
    char **listening;
    int threads;
    int64_t started_at;
    Leader *leader;
    ClusterMembership *membership;
} Control;

typedef struct Query {
    Control *control;
    RpcCall *call;
    Arena *arena;
    Status *status;
} Query;

/* The response comes initialised, and all that it points to must last as long as the arena. A report has failed if it
 * returns -1 or leaves an error in the status. One that returns REPORT_LATER answers the call itself. */
#define REPORT_LATER 1
typedef int Report(const Query *query, const void *request, void *response);

typedef enum Audience {
    FOR_ADMITTED,
    FOR_ALL,   /* On the bus. gRPC refuses whole connections. */
    FOR_PEERS, /* Not on the bus. */
} Audience;

typedef struct ControlMethod {
    const ProtobufCMessageDescriptor *response_type;
    Report *report;
    Audience audience;
} ControlMethod;

#define CONTROL_METHOD(name) "/flowd.Control/" name

/* Their service is a Control, and their detail a ControlMethod. */
extern const RpcMethod control_methods[];
