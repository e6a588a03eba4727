/* Asks other tasks one question, all at once, and does not wait long for those that are down. */
#pragma once

#include "daemon/control/reports.h"

typedef struct Answer {
    const ClusterTask *task;
    bool is_self; /* Then it is not asked. */
    void *response;
    /* Without a response. */
    StatusCode code;
    const char *cause;
} Answer;

/* It lives in the query's arena, and starts as {0}. */
typedef struct Survey {
    Answer **answers;
    size_t n_answers;
} Survey;

/* Adds the tasks of `cluster` at addresses that the survey does not have yet. */
int survey_add_cluster(const Query *query, Survey *survey, Cluster *cluster, const char *own_name);
int survey_add_own_cluster(const Query *query, Survey *survey);
/* Replaces the answers. `path` must be static. */
int survey_ask(const Query *query, const Survey *survey, const char *path, const void *request,
               const ProtobufCMessageDescriptor *response_type);
