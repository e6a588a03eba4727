/* The barriers and tasks of every coordinated group, whichever task leads it. */
#include <math.h>

#include "daemon/control/survey.h"
#include "daemon/coordination/membership.h"
#include "daemon/coordination/services.h"

#define NAMES_SHOWN 3

/* One group, seen under the leader's lock. */
typedef struct Sight {
    const Query *query;
    const char *name;
    const Group *group;
    int64_t now;
} Sight;

static double seconds_between(int64_t start, int64_t end) {
    return (double)MAX(end - start, 0) / G_USEC_PER_SEC;
}

static double seconds_left(const Sight *sight, const Round *round) {
    double left = seconds_between(sight->now, round->deadline);
    return round->ended ? 0 : left > BARRIER_SECONDS_MAX ? INFINITY : left;
}

static const char *task_name(const Sight *sight, int task) {
    return report_text(sight->query, group_task_name(sight->group, task));
}

static const char *task_state(const Sight *sight, int task) {
    MemberState state = group_task(sight->group, task)->state;
    if (state == MEMBER_CONNECTED)
        return "connected";
    return group_has_newcomer(sight->group, task) ? "registering" : state == MEMBER_ERROR ? "failed" : "disconnected";
}

static double seconds_unheard(const Sight *sight, int task) {
    int64_t heard = group_task(sight->group, task)->heard;
    return heard ? seconds_between(heard, sight->now) : INFINITY;
}

static const char *round_state(const Round *round) {
    switch (round->outcome.code) {
    case STATUS_OK: return round->ended ? "passed" : "open";
    case STATUS_DEADLINE_EXCEEDED: return "timed out";
    case STATUS_CANCELLED: return "cancelled";
    default: return "failed";
    }
}

static const char *name_missing(const Sight *sight, const Round *round) {
    g_autofree char *names = group_describe_tasks(sight->group, round->missing, NAMES_SHOWN);
    return report_text(sight->query, names);
}

static int add_open(const Sight *sight, const Round *round, GroupParts *parts) {
    OpenBarrier *row = REPORT_ADD(sight->query, parts, open, open_barrier);
    if (!row)
        return -1;
    *row = (OpenBarrier){row->base,
                         sight->name,
                         report_text(sight->query, round->id),
                         round->counter,
                         (int)round->arrivals->len,
                         (int)(round->arrivals->len + round->missing->len),
                         seconds_between(round->began, sight->now),
                         seconds_left(sight, round),
                         name_missing(sight, round)};
    return 0;
}

static int add_ended(const Sight *sight, const Round *round, GroupParts *parts) {
    EndedBarrier *row = REPORT_ADD(sight->query, parts, recent, ended_barrier);
    if (!row)
        return -1;
    const GArray *arrivals = round->arrivals;
    *row = (EndedBarrier){row->base,
                          sight->name,
                          report_text(sight->query, round->id),
                          round->counter,
                          round_state(round),
                          (int)arrivals->len,
                          (int)(arrivals->len + round->missing->len),
                          seconds_between(round->began, round->ended),
                          seconds_between(round->ended, sight->now),
                          round->missing->len
                              ? name_missing(sight, round)
                              : task_name(sight, g_array_index(arrivals, Arrival, arrivals->len - 1).task)};
    return 0;
}

static int add_detail(const Sight *sight, const Round *round, GroupParts *parts) {
    const Query *query = sight->query;
    BarrierDetail *detail = REPORT_ADD(query, parts, details, barrier_detail);
    if (!detail ||
        !(detail->arrived = proto_new_list(query->arena, arrived_task, round->arrivals->len, query->status)) ||
        !(detail->missing = proto_new_list(query->arena, missing_task, round->missing->len, query->status)))
        return -1;
    detail->group = sight->name;
    detail->id = report_text(query, round->id);
    detail->round = round->counter;
    detail->state = round_state(round);
    detail->cause = report_text(query, round->outcome.message ?: "");
    detail->seconds = seconds_between(round->began, round->ended ?: sight->now);
    detail->left_seconds = seconds_left(sight, round);
    for (; detail->n_arrived < round->arrivals->len; detail->n_arrived++) {
        Arrival arrival = g_array_index(round->arrivals, Arrival, detail->n_arrived);
        ArrivedTask *row = detail->arrived[detail->n_arrived];
        *row = (ArrivedTask){row->base, task_name(sight, arrival.task), seconds_between(round->began, arrival.at),
                             seconds_between(arrival.at, sight->now)};
    }
    for (; detail->n_missing < round->missing->len; detail->n_missing++) {
        int task = g_array_index(round->missing, int, detail->n_missing);
        MissingTask *row = detail->missing[detail->n_missing];
        *row = (MissingTask){row->base, task_name(sight, task), task_state(sight, task), seconds_unheard(sight, task)};
    }
    return 0;
}

static int add_barriers(const Sight *sight, const GroupQuestion *question, GroupParts *parts) {
    g_autoptr(GPtrArray) rounds = group_rounds(sight->group);
    for (size_t i = 0; i < rounds->len; i++) {
        const Round *round = rounds->pdata[i];
        if (question->topic == GROUP_TOPIC__BARRIERS)
            TRY((round->ended ? add_ended : add_open)(sight, round, parts));
        else if (g_str_equal(round->id, question->id))
            return add_detail(sight, round, parts);
    }
    return 0;
}

static int add_members(const Sight *sight, GroupParts *parts) {
    for (int task = 0; task < group_size(sight->group); task++) {
        GroupMember *row = REPORT_ADD(sight->query, parts, tasks, group_member);
        if (!row)
            return -1;
        *row = (GroupMember){row->base,
                             sight->name,
                             task_name(sight, task),
                             task_state(sight, task),
                             seconds_unheard(sight, task),
                             sight->query->control->task->name,
                             report_text(sight->query, group_task(sight->group, task)->error.message ?: "")};
    }
    return 0;
}

int report_group_parts(const Query *query, const void *request, void *response) {
    const GroupQuestion *question = request;
    Leader *leader = query->control->leader;
    g_autofree char *trouble = NULL, *cluster_leader = membership_describe(query->control->membership, &trouble);
    LEADER_LOCKED(leader);
    const GPtrArray *fronts = leader_fronts(leader);
    for (size_t i = 0; i < fronts->len; i++) {
        Front *front = fronts->pdata[i];
        STATUS(not_led_here);
        if ((*question->group && !g_str_equal(question->group, front->name)) ||
            (g_str_equal(front->name, CLUSTER_GROUP) && !g_str_equal(cluster_leader, query->control->task->name)) ||
            /* Any task could lead a TensorFlow job, so one does only once it has been called. */
            (g_str_equal(front->name, TF_GROUP) ? !front->group : front_need_group(front, &not_led_here) < 0))
            continue;
        Sight sight = {query, front->name, front->group, leader_now(leader)};
        TRY(question->topic == GROUP_TOPIC__TASKS ? add_members(&sight, response)
                                                  : add_barriers(&sight, question, response));
    }
    return 0;
}

int check_group_name(const char *group, Status *status) {
    if (*group && !g_strv_contains((const char *[]){CLUSTER_GROUP, TF_GROUP, JAX_GROUP, NULL}, group))
        return status_invalid(status, "A group is " CLUSTER_GROUP ", " TF_GROUP " or " JAX_GROUP ", not '%s'", group);
    return 0;
}

#define APPEND_ALL(query, to, from, field) \
    for (size_t item = 0; item < (from)->n_##field; item++) \
    TRY(REPORT_APPEND(query, to, field, (from)->field[item]))

static int merge(const Query *query, GroupParts *all, const GroupParts *parts) {
    APPEND_ALL(query, all, parts, open);
    APPEND_ALL(query, all, parts, recent);
    APPEND_ALL(query, all, parts, details);
    APPEND_ALL(query, all, parts, tasks);
    return 0;
}

/* Fails if the cluster's group was asked for and its leader does not answer. */
static int gather(const Query *query, const char *group, GroupTopic topic, const char *id, GroupParts *all) {
    TRY(check_group_name(group, query->status));
    GroupQuestion question = {PROTOBUF_C_MESSAGE_INIT(&group_question__descriptor), group, topic, id};
    g_autofree char *trouble = NULL, *leader = membership_describe(query->control->membership, &trouble);
    bool only_leader = g_str_equal(group, CLUSTER_GROUP);
    Survey everyone = {0}, survey = {0};
    TRY(survey_add_own_cluster(query, &everyone));
    for (size_t i = 0; i < everyone.n_answers; i++)
        if (!only_leader || g_str_equal(everyone.answers[i]->task->name, leader))
            TRY(REPORT_APPEND(query, &survey, answers, everyone.answers[i]));
    TRY(survey_ask(query, &survey, CONTROL_METHOD("DescribeGroups"), &question, &group_parts__descriptor));
    for (size_t i = 0; i < survey.n_answers; i++) {
        const Answer *answer = survey.answers[i];
        if (answer->is_self)
            TRY(report_group_parts(query, &question, all));
        else if (answer->response)
            TRY(merge(query, all, answer->response));
        else if (only_leader)
            return status_set(query->status, STATUS_UNAVAILABLE, "Cannot reach the leader, %s: %s", leader,
                              answer->code == STATUS_UNIMPLEMENTED ? "it is not flowd" : answer->cause);
        else
            TRY(REPORT_APPEND(query, all, unseen_tasks, answer->task->name));
    }
    return 0;
}

int report_barriers(const Query *query, const void *request, void *message) {
    BarrierList *response = message;
    GroupParts all = GROUP_PARTS__INIT;
    TRY(gather(query, ((const GroupRequest *)request)->group, GROUP_TOPIC__BARRIERS, "", &all));
    *response = (BarrierList){response->base, all.n_open,         all.open,        all.n_recent,
                              all.recent,     all.n_unseen_tasks, all.unseen_tasks};
    return 0;
}

int report_barrier(const Query *query, const void *message, void *response) {
    const BarrierRequest *request = message;
    GroupParts all = GROUP_PARTS__INIT;
    TRY(gather(query, request->group, GROUP_TOPIC__BARRIER, request->id, &all));
    if (!all.n_details)
        return status_set(query->status, STATUS_NOT_FOUND, "No barrier '%s' is open or has ended lately%s%s",
                          request->id, all.n_unseen_tasks ? ", unless on a task that is unseen, such as " : "",
                          all.n_unseen_tasks ? all.unseen_tasks[0] : "");
    if (all.n_details > 1 && !*request->group)
        return status_invalid(query->status, "The groups %s and %s both have a barrier '%s'; choose with --group",
                              all.details[0]->group, all.details[1]->group, request->id);
    *(BarrierDetail *)response = *all.details[0];
    return 0;
}

int report_members(const Query *query, const void *request, void *message) {
    MemberList *response = message;
    GroupParts all = GROUP_PARTS__INIT;
    TRY(gather(query, ((const GroupRequest *)request)->group, GROUP_TOPIC__TASKS, "", &all));
    g_autofree char *trouble = NULL, *leader = membership_describe(query->control->membership, &trouble);
    *response = (MemberList){response->base,
                             report_text(query, leader),
                             report_text(query, trouble ?: ""),
                             all.n_tasks,
                             all.tasks,
                             all.n_unseen_tasks,
                             all.unseen_tasks};
    return 0;
}
