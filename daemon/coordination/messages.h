/* What the two coordination protocols have in common: the meaning of the key calls, most responses, and errors. */
#pragma once

#include "daemon/coordination/leader.h"
#include "proto/coordination.pb-c.h"

/* A key or an id as text in the call's arena. */
const char *call_text(LeaderCall *call, ProtobufCBinaryData bytes, Status *status);
/* How long a call may wait, so that the caller still hears why it failed. */
int64_t time_to_answer(const LeaderCall *call, int64_t without_deadline);
int64_t registration_deadline(const LeaderCall *call);
int64_t microseconds_of(int64_t milliseconds);
/* Keeps `bytes` alive for as long as the call. */
int lend_bytes(LeaderCall *call, GBytes *bytes, ProtobufCBinaryData *ret, Status *status);

int start_report(LeaderCall *call, int task, int code, const char *message, Status *status);
int start_insert(LeaderCall *call, const KeyValue *kv, bool overwrite, Status *status);
int start_get(LeaderCall *call, ProtobufCBinaryData key, Status *status);
int start_try_get(LeaderCall *call, ProtobufCBinaryData key, Status *status);
int start_increment(LeaderCall *call, ProtobufCBinaryData key, int64_t increment, Status *status);
int start_list(LeaderCall *call, ProtobufCBinaryData directory, Status *status);
int start_delete(LeaderCall *call, ProtobufCBinaryData key, Status *status);

/* For a response that describes many tasks and goes to many. `build` makes it only if there is none under `key` since
 * the tasks last changed, and may point into the group. `key` is NULL for one that is not worth keeping. */
const void *respond_shared(LeaderCall *call, const char *key, Responder *build, const Reply *answer, Status *status);
const void *respond_with_incarnation(LeaderCall *call, const Reply *answer, Status *status);
const void *respond_with_counter(LeaderCall *call, const Reply *answer, Status *status);
const void *respond_with_value(LeaderCall *call, const Reply *answer, Status *status);
const void *respond_with_entries(LeaderCall *call, const Reply *answer, Status *status);

/* The payloads by which an agent tells the leader's errors from the network's, and keeps its barrier counters in step.
 */
ProtobufCBinaryData error_details(LeaderCall *call, const Reply *answer);
