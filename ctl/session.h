/* The calls of TensorFlow's protocol that open, step and close a session. */
#pragma once

#include "ctl/verb.h"
#include "proto/master.pb-c.h"

/* Returns the handle. `config` may be NULL. */
const char *session_open(const Invocation *invocation, GraphDef *graph, ConfigProto *config, Status *status);
/* For a session that flowctl has no more use for. A failure is ignored. */
void session_discard(const Invocation *invocation, const char *handle);

/* The response lives in `arena`. */
RunStepResponse *session_step(Transport *transport, RunStepRequest *request, Arena *arena, Status *status);
/* Runs a step whose only result is one string. */
int session_fetch_string(const Invocation *invocation, const char *handle, const char *tensor, ProtobufCBinaryData *ret,
                         Status *status);

/* A scalar that borrows the bytes. */
TensorProto *string_tensor(ProtobufCBinaryData bytes, Arena *arena, Status *status);
/* Appends a feed to a list that has room for it. */
int step_add_feed(RunStepRequest *request, const char *name, TensorProto *tensor, Arena *arena, Status *status);
