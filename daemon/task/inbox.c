#include "daemon/task/inbox.h"

#include "daemon/exec/transfer-ops.h"
#include "daemon/task/outbox.h"
#include "kernels/tensor-proto.h"

typedef struct Source {
    Peer *peer;
    uint64_t incarnation;
    bool is_stock, collecting;
    int64_t n_to_come;              /* At least. A receive in a loop may run any number of times. */
    GHashTable *wanted;             /* Keys that a batch has yet to bring. */
    GHashTable *early, *on_request; /* Keys that came, or were announced, before they were wanted. */
    Tensor *unfinished;             /* One that is coming in pieces. */
    size_t unfinished_bytes;
} Source;

typedef struct Errand {
    LIST_ENTRY(Errand) link;
    Inbox *inbox;
    Source *source;
    PeerCall *call;
    char *key; /* NULL if it collects. */
} Errand;

struct Inbox {
    Object object;
    Task *task;
    Cluster *cluster;
    char *own_name;
    int64_t step_id;
    Rendezvous *rendezvous;
    Plan *plan;

    GMutex lock;
    GHashTable *sources; /* By task name. */
    LIST_HEAD(, Errand) errands;
    bool closed;
};

static void source_free(void *pointer) {
    Source *source = pointer;
    object_unref(source->peer);
    g_hash_table_destroy(source->wanted);
    g_hash_table_destroy(source->early);
    g_hash_table_destroy(source->on_request);
    tensor_unref(source->unfinished);
    g_free(source);
}

static void inbox_destroy(Object *object) {
    Inbox *inbox = (Inbox *)object;
    g_hash_table_destroy(inbox->sources);
    object_unref(inbox->rendezvous);
    object_unref(inbox->cluster);
    object_unref(inbox->plan);
    g_free(inbox->own_name);
    g_free(inbox);
}

Inbox *inbox_new(Task *task, Cluster *cluster, const char *own_name, int64_t step_id, Rendezvous *rendezvous,
                 Plan *plan) {
    Inbox inbox = {{1, inbox_destroy},
                   task,
                   object_ref(cluster),
                   g_strdup(own_name),
                   step_id,
                   object_ref(rendezvous),
                   object_ref(plan),
                   .sources = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, source_free)};
    return g_memdup2(&inbox, sizeof inbox);
}

static void on_part(void *context, void *response, const Status *outcome);
static void on_response(void *context, void *response, const Status *outcome);

/* Asks for `key`, or with that NULL for a batch. */
static int send_errand(Inbox *inbox, Source *source, const char *key, Status *status) {
    RecvTensorRequest one = RECV_TENSOR_REQUEST__INIT;
    CollectRequest batch = COLLECT_REQUEST__INIT;
    one.step_id = batch.step_id = inbox->step_id;
    one.rendezvous_key = key;
    batch.receiving_task = inbox->own_name;
    batch.incarnation = source->incarnation;
    batch.expected = key ? 0 : source->n_to_come;
    PeerRequest request =
        key ? (PeerRequest){WORKER_METHOD("RecvTensor"), &one, NULL, &recv_tensor_response__descriptor}
            : (PeerRequest){COLLECT_TENSORS_PATH, &batch, NULL, &collect_response__descriptor};
    request.in_every_step = !source->is_stock;
    PeerCall *call = peer_call_new(source->peer, &request, status);
    if (!call)
        return -1;
    Errand *errand = g_memdup2(&(Errand){.inbox = object_ref(inbox), source, call, g_strdup(key)}, sizeof(Errand));
    g_mutex_lock(&inbox->lock);
    LIST_INSERT_HEAD(&inbox->errands, errand, link);
    if (inbox->closed)
        peer_call_cancel(call);
    g_mutex_unlock(&inbox->lock);
    peer_call_on_part(call, on_part);
    peer_call_start(call, on_response, errand);
    return 0;
}

/* Returns 1 once the tensor is whole. */
static int add_piece(Source *source, const TensorProto *piece, Status *status) {
    Shape shape;
    if (!piece || !dtype_in(piece->dtype, TYPES_NUMBER | TYPE(DT_BOOL)))
        return status_invalid(status, "A piece of a tensor has the wrong type");
    if (!source->unfinished && (shape_from_proto(piece->tensor_shape, &shape, status) < 0 ||
                                !(source->unfinished = tensor_new(piece->dtype, &shape, status))))
        return -1;
    size_t missing = tensor_bytes(source->unfinished) - source->unfinished_bytes, size = piece->tensor_content.len;
    if (size == 0 || size > missing)
        return status_invalid(status, "A piece of a tensor has the wrong size");
    memcpy((char *)source->unfinished->data + source->unfinished_bytes, piece->tensor_content.data, size);
    source->unfinished_bytes = size < missing ? source->unfinished_bytes + size : 0;
    return size == missing;
}

static int take(Inbox *inbox, Source *source, const ParcelProto *parcel, Status *status) {
    _cleanup_(tensor_unrefp) Tensor *tensor = NULL;
    if (parcel->is_piece) {
        int whole = add_piece(source, parcel->tensor, status);
        if (whole <= 0)
            return whole;
        tensor = g_steal_pointer(&source->unfinished);
    } else if (parcel->tensor && !(tensor = tensor_from_proto(parcel->tensor, status))) {
        return -1;
    }
    g_mutex_lock(&inbox->lock);
    bool is_wanted = g_hash_table_remove(source->wanted, parcel->key);
    if (!is_wanted)
        g_hash_table_add(parcel->on_request ? source->on_request : source->early, g_strdup(parcel->key));
    g_mutex_unlock(&inbox->lock);
    if (parcel->on_request)
        return is_wanted ? send_errand(inbox, source, parcel->key, status) : 0;
    return rendezvous_send(inbox->rendezvous, parcel->key, tensor, status);
}

static int take_one(const Errand *errand, const RecvTensorResponse *response, Status *status) {
    _cleanup_(tensor_unrefp) Tensor *tensor = NULL;
    if (!response->is_dead && !(tensor = tensor_from_proto(response->tensor, status)))
        return -1;
    return rendezvous_send(errand->inbox->rendezvous, errand->key, tensor, status);
}

static int take_all(Inbox *inbox, Source *source, const CollectResponse *response, Status *status) {
    for (size_t i = 0; i < response->n_parcel; i++) {
        TRY(take(inbox, source, response->parcel[i], status));
        source->n_to_come -= !source->unfinished;
    }
    return 0;
}

static void on_part(void *context, void *response, const Status *outcome) {
    const Errand *errand = context;
    workers_expect_to_finish();
    STATUS(status);
    if (!response || (!errand->key && take_all(errand->inbox, errand->source, response, &status) < 0))
        rendezvous_abort(errand->inbox->rendezvous, response ? &status : outcome);
}

static int take_batch(Inbox *inbox, Source *source, const CollectResponse *response, Status *status) {
    TRY(take_all(inbox, source, response, status));
    g_mutex_lock(&inbox->lock);
    bool goes_on = source->collecting = g_hash_table_size(source->wanted) > 0;
    g_mutex_unlock(&inbox->lock);
    return goes_on ? send_errand(inbox, source, NULL, status) : 0;
}

static int ask_one_by_one(Inbox *inbox, Source *source, Status *status) {
    peer_note_stock(source->peer, source->incarnation);
    g_mutex_lock(&inbox->lock);
    source->is_stock = true;
    g_autofree void **borrowed = g_hash_table_get_keys_as_array(source->wanted, NULL);
    g_auto(GStrv) keys = g_strdupv((char **)borrowed);
    g_mutex_unlock(&inbox->lock);
    for (char **key = keys; *key; key++)
        TRY(send_errand(inbox, source, *key, status));
    return 0;
}

static void on_response(void *context, void *response, const Status *outcome) {
    g_autofree Errand *errand = context;
    g_autofree char *key = errand->key;
    _unref_ Inbox *inbox = errand->inbox;
    _unref_ PeerCall *call = errand->call;
    g_mutex_lock(&inbox->lock);
    LIST_REMOVE(errand, link);
    g_mutex_unlock(&inbox->lock);

    workers_expect_to_finish();
    STATUS(status);
    if (response && key)
        take_one(errand, response, &status);
    else if (response)
        take_batch(inbox, errand->source, response, &status);
    else if (!key && peer_call_was_unknown(call))
        ask_one_by_one(inbox, errand->source, &status);
    else
        status_copy(&status, outcome);
    if (status.code)
        rendezvous_abort(inbox->rendezvous, &status);
}

/* Transfers are numbered first. */
static int64_t count_receives(const Plan *plan, const char *task) {
    int64_t count = 0;
    for (int i = 0; i < plan->n_instructions && transfer_tensor_name(plan->instructions[i].kernel); i++)
        count += g_strcmp0(transfer_source_task(plan->instructions[i].kernel), task) == 0;
    return count;
}

/* The lock is held. */
static Source *find_source(Inbox *inbox, const char *name, const char *key, Status *status) {
    Source *source = g_hash_table_lookup(inbox->sources, name);
    if (source)
        return source;
    const ClusterTask *member = g_hash_table_lookup(inbox->cluster->tasks_by_name, name);
    if (!member) {
        status_invalid(status, "Cannot receive from %s, which is not in the cluster that %s knows", name,
                       inbox->own_name);
        return NULL;
    }
    source = g_new0(Source, 1);
    source->peer = peers_get(inbox->task->peers, member->name, member->address);
    source->incarnation = rendezvous_key_incarnation(key);
    source->n_to_come = count_receives(inbox->plan, name);
    source->is_stock = peer_is_stock(source->peer, source->incarnation);
    source->wanted = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    source->early = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    source->on_request = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_hash_table_insert(inbox->sources, member->name, source);
    return source;
}

int inbox_want(void *context, const char *source_task, const char *key, Status *status) {
    Inbox *inbox = context;
    Source *source;
    bool by_key;
    {
        LOCKED(&inbox->lock);
        if (!(source = find_source(inbox, source_task, key, status)))
            return -1;
        if (g_hash_table_remove(source->early, key))
            return 0;
        if (!(by_key = source->is_stock || g_hash_table_remove(source->on_request, key))) {
            g_hash_table_add(source->wanted, g_strdup(key));
            if (source->collecting)
                return 0;
            source->collecting = true;
        }
    }
    return send_errand(inbox, source, by_key ? key : NULL, status);
}

int inbox_want_alone(void *context, const char *source_task, const char *key, Status *status) {
    Inbox *inbox = context;
    g_mutex_lock(&inbox->lock);
    Source *source = find_source(inbox, source_task, key, status);
    g_mutex_unlock(&inbox->lock);
    return source ? send_errand(inbox, source, key, status) : -1;
}

void inbox_close(Inbox *inbox) {
    if (!inbox)
        return;
    LOCKED(&inbox->lock);
    inbox->closed = true;
    Errand *errand;
    LIST_FOREACH (errand, &inbox->errands, link)
        peer_call_cancel(errand->call);
}
