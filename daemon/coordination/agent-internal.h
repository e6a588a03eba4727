/* What an agent's state machine and its calls share. */
#pragma once

#include <sys/queue.h>

#include "daemon/coordination/agent.h"

typedef TAILQ_HEAD(AgentCalls, AgentCall) AgentCalls;

struct Agent {
    Object object;
    AgentOptions options;
    GStringChunk *strings;
    TfTask task;
    uint64_t incarnation;

    GRecMutex lock;
    int lock_depth;
    AgentState state;
    bool is_changing; /* A registration or a reset is under way. */
    uint64_t leader_incarnation;
    GSource *pulse;
    Status parting;       /* What the open calls are told after a shutdown. */
    AgentCall *heartbeat; /* The one that is under way. */
    GHashTable *used_barriers;
    Status untold_error; /* For on_error, once the lock is free. */

    Peer *peer; /* NULL while there is no connection worth keeping. */
    Status trouble;
    int64_t last_request;
    AgentCalls open, ended;
};

/* The calls that have ended meanwhile are told when the outermost lock is released. */
Agent *agent_lock(Agent *agent);
void agent_unlock(Agent **locked);
#define AGENT_LOCKED(agent) \
    G_GNUC_UNUSED _cleanup_(agent_unlock) \
    Agent *locked_agent = agent_lock(agent)

/* The rest need the lock. */

/* Runs under the lock when a call has ended, before its `done`. It may change the outcome. */
typedef void (*AgentSettle)(Agent *agent, const void *response, Status *outcome);

/* Returns a reference to a call that must then be sent or ended. */
AgentCall *agent_call_new(Agent *agent, AgentMethod method, AgentDone done, void *context);
void agent_call_send(AgentCall *call, const void *request, int64_t timeout_ms, AgentSettle settle);
void agent_call_end(AgentCall *call, const Status *outcome);
void agent_end_calls(Agent *agent, const Status *reason);
