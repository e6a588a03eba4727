/* Loads a SavedModel with nothing but TensorFlow's own protocol. The task reads every file, so its rules on file access
 * hold, and the directory need not be on flowctl's host. */
#pragma once

#include "ctl/verb.h"

/* The constant that holds a ModelManifest. */
#define MANIFEST_NODE "flowctl/manifest"

/* Returns the handle of a new, isolated session that is ready to serve. `tags` is a list with commas, or NULL. */
const char *saved_model_load(const Invocation *invocation, const char *path, const char *tags, Status *status);
