#include "daemon/rpc/fanout.h"

typedef struct Branch {
    Fanout *fanout;
    const char *task;
    PeerCall *call;
    void *response;
} Branch;

struct Fanout {
    Object object;
    FanoutOptions options;
    GArray *branches;
    GMutex lock;
    guint n_open;
    Status status;
};

static Branch *branch_at(const Fanout *fanout, size_t index) {
    return &g_array_index(fanout->branches, Branch, index);
}

static void fanout_destroy(Object *object) {
    Fanout *fanout = (Fanout *)object;
    for (size_t i = 0; i < fanout->branches->len; i++)
        object_unref(branch_at(fanout, i)->call);
    g_array_unref(fanout->branches);
    status_clear(&fanout->status);
    g_free(fanout);
}

Fanout *fanout_new(const FanoutOptions *options) {
    Fanout *fanout = g_new(Fanout, 1);
    *fanout = (Fanout){{1, fanout_destroy}, *options, g_array_new(FALSE, FALSE, sizeof(Branch))};
    return fanout;
}

void fanout_add(Fanout *fanout, Peer *peer, const PeerRequest *request) {
    PeerCall *call = fanout->status.code ? NULL : peer_call_new(peer, request, &fanout->status);
    if (call)
        g_array_append_vals(fanout->branches, &(Branch){fanout, peer_task(peer), call}, 1);
}

static void on_response(void *context, void *response, const Status *status) {
    Branch *branch = context;
    _unref_ Fanout *fanout = branch->fanout;
    _unref_ void *owner = fanout->options.owner;
    STATUS(in_body);
    if (response && fanout->options.check && fanout->options.check(response, &in_body) < 0) {
        status_blame_task(&in_body, branch->task);
        status = &in_body;
    }
    g_mutex_lock(&fanout->lock);
    branch->response = response;
    bool is_first_error = status->code && !fanout->status.code, is_last = --fanout->n_open == 0;
    if (is_first_error)
        status_copy(&fanout->status, status);
    bool ends_early = fanout->status.code && !fanout->options.patient;
    g_mutex_unlock(&fanout->lock);

    if (ends_early ? is_first_error : is_last)
        fanout->options.done(owner, fanout, &fanout->status);
    if (ends_early && is_first_error)
        fanout_cancel(fanout);
}

void fanout_start(Fanout *fanout) {
    guint count = fanout->n_open = fanout->branches->len;
    if (count == 0 || fanout->status.code) {
        fanout->options.done(fanout->options.owner, fanout, &fanout->status);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        object_ref(fanout);
        object_ref(fanout->options.owner);
        peer_call_start(branch_at(fanout, i)->call, on_response, branch_at(fanout, i));
    }
}

void fanout_cancel(Fanout *fanout) {
    for (size_t i = 0; fanout && i < fanout->branches->len; i++)
        peer_call_cancel(branch_at(fanout, i)->call);
}

void *fanout_response(const Fanout *fanout, size_t index) {
    return branch_at(fanout, index)->response;
}
