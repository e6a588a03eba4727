/* The other tasks, as this one can reach them. */
#include "daemon/control/survey.h"
#include "proto/master.pb-c.h"

static const Empty no_request = EMPTY__INIT;

static void describe_member(const Answer *answer, ClusterMember *member) {
    const TaskStatus *status = answer->response;
    member->state = status ? "up" : answer->code == STATUS_UNAVAILABLE ? "down" : "refusing";
    member->cause = status ? "" : answer->cause;
    if (!status)
        return;
    member->server = "flowd";
    member->version = status->version;
    member->uptime_seconds = status->uptime_seconds;
    member->memory_bytes = status->memory_bytes;
    member->sessions = status->sessions + status->worker_sessions;
}

/* Any gRPC server fails to know flowd's service, so these are asked what only TensorFlow's can answer. */
static int recognise_stock(const Query *query, const Survey *survey, TaskList *list) {
    Survey others = {0};
    g_autoptr(GPtrArray) members = g_ptr_array_new();
    for (size_t i = 0; i < survey->n_answers; i++)
        if (survey->answers[i]->code == STATUS_UNIMPLEMENTED) {
            TRY(REPORT_APPEND(query, &others, answers, survey->answers[i]));
            g_ptr_array_add(members, list->cluster[i]);
        }
    TRY(survey_ask(query, &others, WORKER_METHOD("GetStatus"), &no_request, &get_status_response__descriptor));
    for (size_t i = 0; i < others.n_answers; i++) {
        ClusterMember *member = members->pdata[i];
        bool is_stock = others.answers[i]->response;
        member->state = is_stock ? "up" : "down";
        member->server = is_stock ? "stock" : "";
        member->cause = others.answers[i]->code == STATUS_UNIMPLEMENTED ? "Some other service answers there"
                                                                        : others.answers[i]->cause;
    }
    return 0;
}

int report_tasks(const Query *query, const void *request, void *message) {
    TaskList *response = message;
    Survey survey = {0};
    TaskStatus own = TASK_STATUS__INIT;
    TRY(survey_add_own_cluster(query, &survey));
    TRY(survey_ask(query, &survey, CONTROL_METHOD("GetStatus"), &no_request, &task_status__descriptor));
    TRY(report_status(query, NULL, &own));
    for (size_t i = 0; i < survey.n_answers; i++) {
        const Answer *answer = survey.answers[i];
        ClusterMember *member = REPORT_ADD(query, response, cluster, cluster_member);
        if (!member)
            return -1;
        member->task = answer->task->name;
        member->address = report_text(query, answer->task->address);
        describe_member(answer->is_self ? &(Answer){.response = &own} : answer, member);
    }
    return recognise_stock(query, &survey, response);
}

static int add_devices(const Query *query, const GetStatusResponse *worker, DeviceList *list) {
    for (size_t i = 0; i < worker->n_device_attributes; i++) {
        DeviceSummary *row = REPORT_ADD(query, list, devices, device_summary);
        if (!row)
            return -1;
        row->name = report_text(query, worker->device_attributes[i]->name);
        row->type = report_text(query, worker->device_attributes[i]->device_type);
        row->memory_limit_bytes = worker->device_attributes[i]->memory_limit;
        row->description = report_text(query, worker->device_attributes[i]->physical_device_desc);
    }
    return 0;
}

static int add_own_gpus(const Query *query, DeviceList *list) {
    if (gpus_absence())
        return REPORT_APPEND(query, list, no_gpu, report_text(query, gpus_absence()));
    for (int i = 0; i < gpu_count; i++) {
        list->gpu_bytes += (int64_t)gpu_bytes_held(gpu_at(i));
        const char *loss = gpu_loss(gpu_at(i));
        if (loss)
            TRY(REPORT_APPEND(query, list, no_gpu, report_printf(query, "GPU %d has failed: %s", i, loss)));
    }
    return 0;
}

int report_devices(const Query *query, const void *request, void *message) {
    DeviceList *response = message;
    const Task *task = query->control->task;
    g_autoptr(GPtrArray) devices = task_devices(task, task->name);
    GetStatusResponse own = GET_STATUS_RESPONSE__INIT;
    own.n_device_attributes = devices->len;
    if (!(own.device_attributes = devices_to_proto(devices, query->arena, query->status)))
        return -1;
    TRY(add_own_gpus(query, response));
    Survey survey = {0};
    TRY(survey_add_own_cluster(query, &survey));
    TRY(survey_ask(query, &survey, WORKER_METHOD("GetStatus"), &no_request, &get_status_response__descriptor));
    for (size_t i = 0; i < survey.n_answers; i++) {
        const Answer *answer = survey.answers[i];
        if (answer->is_self || answer->response)
            TRY(add_devices(query, answer->response ?: &own, response));
        else
            TRY(REPORT_APPEND(query, response, unreachable, answer->task->name));
    }
    return 0;
}
