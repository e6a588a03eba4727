/* The leader's part: it tells the devices that name one group who the others are, and those that start an instance
 * whether they agree on it. Its user locks it, and an answer must not call back into it. */
#pragma once

#include <sys/queue.h>

#include "daemon/collective/device-group.h"

/* One of its requests is set, and lasts until it has been answered or withdrawn. */
typedef struct Petition {
    const CompleteGroupRequest *join;
    const CompleteInstanceRequest *start;
    /* Runs once, perhaps at once, with one of the three. All are borrowed. */
    void (*answer)(struct Petition *petition, DeviceGroup *group, const CompleteInstanceResponse *confirmation,
                   const Status *error);
    int64_t since;
    LIST_ENTRY(Petition) link;
} Petition;

typedef struct Registrar Registrar;

/* Called when a device joins a complete group that cannot have it, so that its members must be told to join again. */
typedef void (*GroupDissolved)(void *context, const DeviceGroup *group, const Status *reason);

Registrar *registrar_new(GroupDissolved dissolved, void *context);
void registrar_free(Registrar *registrar);

void registrar_submit(Registrar *registrar, Petition *petition);
/* True if it was still waiting. */
bool petition_withdraw(Petition *petition);
/* Fails if the generation has ended. `ret` is valid until the next call. */
int registrar_hear(Registrar *registrar, const CliqueReport *report, CliqueNews *ret, Status *status);
void registrar_abort(Registrar *registrar, const AbortGroupRequest *request);
void registrar_refuse_all(Registrar *registrar, const Status *reason);
void registrar_visit(Registrar *registrar, void (*visit)(void *context, const Petition *petition), void *context);
