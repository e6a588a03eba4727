/* A step that a client feeds and fetches over several calls. It starts with the first, and ends once all is fed and
 * fetched. */
#pragma once

#include "daemon/master/step-call.h"

/* Returns the partial run's number. */
int64_t partial_run_create(Session *session, const PartialRunSetupRequest *request, Status *status);
/* Answers the call, now or later, unless it fails. */
int partial_run_continue(Session *session, RpcCall *call, const RunStepRequest *request, Status *status);
