/* The eager contexts of one task, by id. One that no call has named for its keep-alive time is closed, which is the
 * only cleanup that most programs get: they exit without closing theirs. Thread-safe. */
#pragma once

#include "daemon/eager/context.h"

typedef struct Contexts Contexts;

Contexts *contexts_new(Task *task);
/* Closes them all, and refuses new ones. */
void contexts_stop(Contexts *contexts, const Status *reason);
void contexts_free(Contexts *contexts);

/* These return new references. */
Context *contexts_create(Contexts *contexts, const CreateContextRequest *request, const char *client, Status *status);
/* Counts as a use. */
Context *contexts_use(Contexts *contexts, uint64_t id, Status *status);
GPtrArray *contexts_list(Contexts *contexts);
int contexts_count(Contexts *contexts);

void contexts_close(Contexts *contexts, Context *context, const Status *reason);
