/* Carries out a schedule. A lane runs until it needs a buffer, and goes on as a job once that has come. An instance
 * ends when its lanes have, and all that it offered has been taken. */
#include "daemon/collective/instance.h"
#include "kernels/math/elements.h"
#include "kernels/tensor-proto.h"

/* More than this is not merged or copied on the RPC thread. */
#define LIGHT_BYTES (2 << 20)

struct Lane {
    Instance *instance; /* A reference while its job is posted or its call is open. */
    const Move *move;
    Job job;
    PeerCall *pull;
    Tensor *received;
};

static void *at(const Tensor *tensor, int64_t offset) {
    return elements_at(tensor->data, tensor->dtype, offset);
}

static void post(Job *job, size_t bytes) {
    (bytes > LIGHT_BYTES ? workers_post : workers_post_nearby)(job);
}

static void divide(DType dtype, void *data, int64_t count, int32_t divisor) {
    Tile divisors;
    int64_t element, per_tile = elements_per_tile(dtype);
    elements_fill(&divisors, elements_as(dtype, &element, DT_INT32, &divisor, 1), dtype_size(dtype),
                  MIN(count, per_tile));
    for (int64_t done = 0; done < count; done += per_tile) {
        void *part = elements_at(data, dtype, done);
        elements_apply(FORMULA_DIV, dtype, part, part, &divisors, MIN(per_tile, count - done));
    }
}

/* Merges the members' parts in the order of their ranks, so that all get the same bits. */
static Tensor *fold(const CollectiveSpec *spec, const Tensor *parts, Status *status) {
    Tensor *result = tensor_new(spec->dtype, &spec->shape, status);
    if (!result || result->count == 0)
        return result;
    memcpy(result->data, parts->data, tensor_bytes(result));
    for (int rank = 1; rank < spec->group_size; rank++)
        elements_apply(spec->merge, spec->dtype, result->data, result->data, at(parts, rank * result->count),
                       result->count);
    if (spec->divides)
        divide(spec->dtype, result->data, result->count, spec->group_size);
    return result;
}

static void finish_by_folding(Job *job) {
    _unref_ Instance *instance = container_of(job, Instance, job);
    STATUS(status);
    Tensor *result = fold(&instance->spec, instance->work, &status);
    REC_LOCKED(&instance->collectives->lock);
    instance_end(instance, result, &status);
}

void exchange_note_progress(Instance *instance) {
    if (--instance->unfinished > 0 || !instance->call)
        return;
    /* Whoever gets the result should be free to overwrite it. */
    tensor_unref(g_steal_pointer(&instance->input));
    if (instance->schedule.folds) {
        instance->job.run = finish_by_folding;
        object_ref(instance);
        post(&instance->job, tensor_bytes(instance->work));
    } else {
        instance_end(instance, g_steal_pointer(&instance->work), &(Status){0});
    }
}

void lane_deliver(Lane *lane, Tensor *tensor) {
    lane->received = tensor;
    object_ref(lane->instance);
    post(&lane->job, tensor_bytes(tensor));
}

static Tensor *join_pieces(const RecvBufRespExtra *extra, DType dtype, int64_t count, Status *status) {
    size_t bytes = 0;
    for (size_t i = 0; extra && i < extra->n_tensor_content; i++)
        bytes += extra->tensor_content[i].len;
    if (bytes != count * dtype_size(dtype)) {
        status_invalid(status, "It has %zu bytes instead of %zu", bytes, count * dtype_size(dtype));
        return NULL;
    }
    Tensor *tensor = tensor_new(dtype, SHAPE(count), status);
    char *out = tensor ? tensor->data : NULL;
    for (size_t i = 0; out && extra && i < extra->n_tensor_content; i++)
        if (extra->tensor_content[i].len > 0)
            out = mempcpy(out, extra->tensor_content[i].data, extra->tensor_content[i].len);
    return tensor;
}

static void on_pulled(void *context, void *message, const Status *outcome) {
    Lane *lane = context;
    _unref_ Instance *instance = lane->instance;
    const RecvBufResponse *response = message;
    STATUS(status);
    Tensor *tensor = NULL;
    if (response && response->tensor)
        tensor = tensor_from_proto(response->tensor, &status);
    else if (response)
        tensor = join_pieces(response->transport_options ? response->transport_options->value : NULL,
                             instance->spec.dtype, lane->move->count, &status);
    if (status.code)
        status_prefix(&status, "Cannot read a buffer from %s", instance->group->members[lane->move->peer].device);
    REC_LOCKED(&instance->collectives->lock);
    g_clear_pointer(&lane->pull, object_unref);
    if (tensor)
        lane_deliver(lane, tensor);
    else
        instance_fail(instance, response ? &status : outcome);
}

static int pull(Lane *lane, const Member *from, const char *key, Status *status) {
    Instance *instance = lane->instance;
    RecvBufRequest request = RECV_BUF_REQUEST__INIT;
    request.step_id = instance_executor_id(instance);
    request.buf_rendezvous_key = key;
    request.num_bytes = lane->move->count * (int64_t)dtype_size(instance->spec.dtype);
    request.src_device = from->device;
    request.dst_device = instance->kernel->device;
    request.src_incarnation = from->incarnation;
    request.signature = instance->group->generation ? instance->signature : "";
    request.occurrence = instance->occurrence;
    _unref_ Peer *peer = instance_peer(instance, from->task, status);
    PeerRequest call = {
        WORKER_METHOD("RecvBuf"), &request, NULL, &recv_buf_response__descriptor, .waits_for_peer = true,
        .in_every_step = true};
    if (!peer || !(lane->pull = peer_call_new(peer, &call, status)))
        return -1;
    object_ref(instance);
    peer_call_start(lane->pull, on_pulled, lane);
    return 0;
}

/* Takes the lock. Fails, with or without a status, if the instance is over. */
static int transfer(Lane *lane, bool sends, Status *status) {
    Instance *instance = lane->instance;
    const Move *move = lane->move;
    const Member *peer = &instance->group->members[move->peer];
    g_autofree char *key = g_strconcat(instance->key, move->key, NULL);
    REC_LOCKED(&instance->collectives->lock);
    if (!instance->call)
        return -1;
    if (!sends && !instance_is_on(instance, peer->task))
        return pull(lane, peer, key, status);
    if (!sends) {
        slot_await(instance, key, lane);
        return 0;
    }
    bool of_input = move->kind == MOVE_SEND_INPUT;
    Tensor *part =
        tensor_view(of_input ? instance->input : instance->work, instance->spec.dtype, SHAPE(move->count),
                    (of_input ? move->input_offset : move->offset) * dtype_size(instance->spec.dtype), status);
    if (!part)
        return -1;
    slot_offer(instance, key, part);
    return 0;
}

static int absorb(Lane *lane, Status *status) {
    const Instance *instance = lane->instance;
    const Move *move = lane->move;
    _cleanup_(tensor_unrefp) Tensor *received = g_steal_pointer(&lane->received);
    if (received->dtype != instance->spec.dtype || received->count != move->count)
        return status_invalid(status, "Mismatch in instance %d of group %d: %s runs %s, but %s sends %s%s",
                              instance->spec.instance_key, instance->spec.group_key, instance->kernel->device,
                              instance->signature, instance->group->members[move->peer].device,
                              dtype_name(received->dtype), SHAPE_TEXT(&received->shape));
    if (move->kind == MOVE_MERGE)
        elements_apply(instance->spec.merge, received->dtype, at(instance->work, move->offset),
                       at(instance->input, move->input_offset), received->data, move->count);
    else if (move->count > 0)
        memcpy(at(instance->work, move->offset), received->data, tensor_bytes(received));
    return 0;
}

/* Returns 1 at the lane's end, and 0 if it waits. */
static int run_moves(Lane *lane, Status *status) {
    const Instance *instance = lane->instance;
    for (;; lane->move++) {
        const Move *move = lane->move;
        if (move->kind == MOVE_SEND || move->kind == MOVE_SEND_INPUT)
            TRY(transfer(lane, true, status));
        else if (move->kind == MOVE_DIVIDE)
            divide(instance->spec.dtype, at(instance->work, move->offset), move->count, instance->spec.group_size);
        else if (move->kind == MOVE_KEEP)
            memcpy(at(instance->work, move->offset), at(instance->input, move->input_offset),
                   move->count * dtype_size(instance->spec.dtype));
        else if (lane->received)
            TRY(absorb(lane, status));
        else
            return transfer(lane, false, status);
        if (move->ends_lane)
            return 1;
    }
}

/* Each lane that ends makes room in the window for another. */
static void run_lanes_from(Lane *lane) {
    Instance *instance = lane->instance;
    STATUS(status);
    for (int result; lane && (result = run_moves(lane, &status)) != 0;) {
        REC_LOCKED(&instance->collectives->lock);
        if (result < 0) {
            instance_fail(instance, &status);
            return;
        }
        lane = instance->next_lane < instance->schedule.n_lanes ? &instance->lanes[instance->next_lane++] : NULL;
        exchange_note_progress(instance);
    }
}

static void resume_lane(Job *job) {
    Lane *lane = container_of(job, Lane, job);
    _unref_ Instance *instance = lane->instance;
    run_lanes_from(lane);
}

static Tensor *new_work(const Instance *instance, Status *status) {
    const CollectiveSpec *spec = &instance->spec;
    if (instance->schedule.folds)
        return tensor_new(spec->dtype, SHAPE(spec->group_size, shape_product(&spec->shape, 0, spec->shape.rank)),
                          status);
    return instance_new_result(instance, NULL, status);
}

/* Returns how many lanes to start. */
static int prepare(Instance *instance) {
    STATUS(status);
    instance_move_input(instance, NULL, &status);
    REC_LOCKED(&instance->collectives->lock);
    const Schedule *schedule = &instance->schedule;
    instance->schedule = schedule_new(&instance->spec, instance->group, instance->rank, instance->source_rank);
    if (status.code || !(instance->work = new_work(instance, &status)) ||
        !(instance->lanes = arena_new(&instance->arena, Lane, schedule->n_lanes, &status))) {
        status_blame_task(&status, instance->scope.task);
        instance_fail(instance, &status);
        return -1;
    }
    const Move *moves = (Move *)schedule->moves->data;
    for (size_t i = 0, lane = 0; i < schedule->moves->len; i++)
        if (i == 0 || moves[i - 1].ends_lane)
            instance->lanes[lane++] = (Lane){instance, &moves[i], .job.run = resume_lane};
    instance->unfinished = schedule->n_lanes + 1;
    return instance->next_lane = schedule->window ? MIN(schedule->window, schedule->n_lanes) : schedule->n_lanes;
}

static void start_here(Instance *instance) {
    int n_first = prepare(instance);
    if (n_first < 0)
        return;
    for (int i = 0; i < n_first; i++)
        run_lanes_from(&instance->lanes[i]);
    REC_LOCKED(&instance->collectives->lock);
    exchange_note_progress(instance);
}

static void start_as_job(Job *job) {
    _unref_ Instance *instance = container_of(job, Instance, job);
    start_here(instance);
}

void exchange_post(Instance *instance) {
    REC_LOCKED(&instance->collectives->lock);
    if (!instance->call)
        return;
    instance->phase = PHASE_EXCHANGING;
    instance->job.run = start_as_job;
    object_ref(instance);
    workers_post(&instance->job);
}

void exchange_start(Instance *instance) {
    if (instance->input && instance->input->gpu && workers_on_rpc_thread())
        exchange_post(instance);
    else
        start_here(instance);
}

void exchange_cancel(Instance *instance) {
    slots_withdraw(instance);
    for (int i = 0; instance->lanes && i < instance->schedule.n_lanes; i++)
        peer_call_cancel(instance->lanes[i].pull);
}
