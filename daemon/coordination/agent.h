/* A task's side of coordination: it registers with a leader, sends heartbeats, and makes calls.
 *
 *   UNINITIALIZED -> DISCONNECTED -> CONNECTED -> ERROR -> (by a reset) DISCONNECTED, and from any to SHUT_DOWN
 *
 * What the state does not allow fails with FAILED_PRECONDITION. Calls about keys work whether or not it is connected.
 * Thread-safe. Each `done` runs exactly once, on any thread, perhaps before the function returns, with no lock held. */
#pragma once

#include "daemon/rpc/peer.h"
#include "proto/coordination_tf.pb-c.h"

#define TF_COORDINATION_SERVICE "/tensorflow.CoordinationService/"
#define FLOWD_COORDINATION_SERVICE "/flowd.Coordination/"
/* As a barrier's counter, under flowd's service: whichever round is open, or else a new one. */
#define ANY_ROUND (-1)

/* Both are Objects. An agent lives at least until it is shut down. */
typedef struct Agent Agent;
typedef struct AgentCall AgentCall;

typedef enum AgentState {
    AGENT_UNINITIALIZED,
    AGENT_DISCONNECTED,
    AGENT_CONNECTED,
    AGENT_ERROR,
    AGENT_SHUT_DOWN
} AgentState;

typedef struct AgentOptions {
    Peers *peers;
    const char *leader, *leader_address;
    RpcServer *own_server; /* Set if the leader is this process. */
    /* Otherwise it speaks TensorFlow's service. flowd's has receipts, so a call that is cut off is sent again, for as
     * long as the leader is away. */
    bool speaks_flowd;
    const char *job;
    int index;
    bool recoverable;
    int64_t heartbeat_timeout_ms; /* Unless the leader says what its own is. */
    int64_t leaving_timeout_ms;   /* For a shutdown, and for the report of an error. */
    /* Optional. Runs each time that the state becomes ERROR. `owner` is an Object, kept until the shutdown. */
    void (*on_error)(void *owner, const Status *error);
    void *owner;
} AgentOptions;

/* `response` is NULL on failure, and lasts as long as the call. May be NULL. */
typedef PeerDone AgentDone;

Agent *agent_new(void);
int agent_initialize(Agent *agent, const AgentOptions *options, Status *status);
AgentState agent_state(Agent *agent);
const TfTask *agent_task(Agent *agent, Status *status);
/* Why the leader cannot be reached, or NULL if its last answer came through. */
char *agent_trouble(Agent *agent);

/* Waits for the leader. A time-out of 0 means none, here and below. */
void agent_connect(Agent *agent, int64_t timeout_ms, AgentDone done, void *context);
/* Puts a connected agent in ERROR, and tells the leader. */
void agent_report_error(Agent *agent, const Status *error, AgentDone done, void *context);
/* The same for an error that the leader knows of. Heartbeats go on. */
void agent_fail(Agent *agent, const Status *error);
/* From ERROR only. If it fails, it may be tried again. */
void agent_reset(Agent *agent, int64_t timeout_ms, AgentDone done, void *context);
/* Leaves, and fails open and later calls with `reason`. If that is NULL, the open ones are CANCELLED. From ERROR it
 * does so without a word to the leader, and reports FAILED_PRECONDITION. */
void agent_shut_down(Agent *agent, const Status *reason, AgentDone done, void *context);

typedef enum AgentMethod {
    AGENT_INSERT,         /* TfInsertRequest */
    AGENT_INCREMENT,      /* TfIncrementRequest, answered with a KeyValueResponse. */
    AGENT_GET,            /* TfKeyRequest, KeyValueResponse */
    AGENT_TRY_GET,        /* The same. */
    AGENT_LIST,           /* TfKeyRequest, DirectoryResponse */
    AGENT_DELETE,         /* TfKeyRequest */
    AGENT_BARRIER,        /* TfBarrierRequest. An id and counter may be used once. */
    AGENT_WATCH_FAILURES, /* FailuresRequest, Failures. This and the next two are only in flowd's service. */
    AGENT_ABORT_BARRIER,  /* OperatorRequest */
    AGENT_RESET_MEMBER,   /* OperatorRequest */
    AGENT_REGISTER,       /* The agent makes this and the rest itself. */
    AGENT_HEARTBEAT,
    AGENT_REPORT_ERROR,
    AGENT_RESET,
    AGENT_SHUTDOWN,
} AgentMethod;

/* Copies the request, and fills in its `task` and `stamp`. Returns a reference. */
AgentCall *agent_call(Agent *agent, AgentMethod method, const void *request, int64_t timeout_ms, AgentDone done,
                      void *context);
/* Ends it with CANCELLED, unless it has ended. */
void agent_call_cancel(AgentCall *call);
