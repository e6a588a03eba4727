/* TF_CONFIG: {"cluster": {"ps": ["a:2222"], "worker": {"3": "b:2222"}}, "task": {"type": "worker", "index": 3}} */
#pragma once

#include "daemon/cluster/cluster.h"

/* Which task this process is. */
typedef struct Identity {
    char *job;     /* NULL if it is not known yet. */
    int64_t index; /* Negative likewise. */
} Identity;

/* Fills in the parts of `self` that are not known yet from "task". `source` names the text in errors. */
Cluster *tf_config_parse(const char *text, size_t size, const char *source, Identity *self, Status *status);
