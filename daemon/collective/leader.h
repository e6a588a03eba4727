/* The leader's part: it tells the devices that name one group who the others are, and those that start an instance
 * whether they agree on it. Its user locks it, and an answer must not call back into it. */
#pragma once

#include <sys/queue.h>

#include "daemon/collective/group.h"

/* One of its requests is set, and lasts until it has been answered or withdrawn. */
typedef struct Petition {
    const CompleteGroupRequest *join;
    const CompleteInstanceRequest *start;
    /* Runs once, perhaps at once, with a borrowed group or an error. */
    void (*answer)(struct Petition *petition, Group *group, int source_rank, const Status *error);
    int64_t since;
    LIST_ENTRY(Petition) link;
} Petition;

typedef struct Leader Leader;

/* Called when a device joins a complete group that cannot have it, so that its members must be told to join again. */
typedef void (*GroupDissolved)(void *context, const Group *group, const Status *reason);

Leader *leader_new(GroupDissolved dissolved, void *context);
void leader_free(Leader *leader);

void leader_submit(Leader *leader, Petition *petition);
/* True if it was still waiting. */
bool petition_withdraw(Petition *petition);
void leader_abort(Leader *leader, const AbortGroupRequest *request);
void leader_refuse_all(Leader *leader, const Status *reason);
void leader_visit(Leader *leader, void (*visit)(void *context, const Petition *petition), void *context);
