/* NCCL, for non-blocking communicators that are used in groups. Ranks leave their parts in files, beside the state file
 * or else in the cache, and nothing moves except while ncclCommGetAsyncError() is called. Ranks that disagree about an
 * operation abort the process. As in NCCL's kernels, a rank that is aborted in the middle of one lets the others finish
 * it, with wrong values. */
#include <glib/gstdio.h>
#include <nccl.h>
#include <string.h>

#include "tests/gpu/simulated/numbers.h"
#include "tests/gpu/simulated/streams.h"

#define COMMUNICATOR "communicator"
#define POLLS_IN_PROGRESS 2

/* nccl.h declares the group calls with empty parentheses. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

typedef enum Kind { JOIN, ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, BROADCAST } Kind;

/* Heads each part, and must be the same for all ranks. */
typedef struct Operation {
    int64_t size, kind, type, merge, root, count;
} Operation;

struct ncclComm {
    ncclUniqueId id;
    int size, rank, card;
    ncclResult_t state;
    int polls_left;
    bool busy, published, aborted;
    int64_t sequence;
    Operation operation;
    const void *input;
    void *output;
    cudaStream_t stream;
};

typedef struct Half {
    Work work;
    ncclComm_t comm;
} Half;

static _Thread_local bool in_group;
static _Thread_local GSList *grouped;
static int busy_on_card[CARDS_MAX];

static char *path_of_part(const struct ncclComm *comm, int rank, int64_t sequence) {
    const char *state = g_getenv("SIMULATED_GPU_STATE");
    g_autofree char *directory = state ? g_path_get_dirname(state) : g_strdup(g_getenv("SIMULATED_GPU_CACHE"));
    return g_strdup_printf("%s/nccl-%s-%d-%" G_GINT64_FORMAT, directory, comm->id.internal, rank, sequence);
}

static DType dtype_of(int64_t type) {
    static const DType dtypes[ncclNumTypes] = {[ncclUint8] = DT_UINT8,
                                               [ncclFloat16] = DT_HALF,
                                               [ncclBfloat16] = DT_BFLOAT16,
                                               [ncclFloat32] = DT_FLOAT,
                                               [ncclFloat64] = DT_DOUBLE};
    REQUIRE(type >= 0 && type < ncclNumTypes && dtypes[type], "this type is not simulated");
    return dtypes[type];
}

static size_t count_bytes(const Operation *operation) {
    return operation->count * dtype_size(dtype_of(operation->type));
}

static size_t input_bytes(const struct ncclComm *comm) {
    const Operation *operation = &comm->operation;
    if (operation->kind == BROADCAST && operation->root != comm->rank)
        return 0;
    return count_bytes(operation) * (operation->kind == REDUCE_SCATTER ? comm->size : 1);
}

static size_t output_bytes(const struct ncclComm *comm) {
    return count_bytes(&comm->operation) * (comm->operation.kind == ALL_GATHER ? comm->size : 1);
}

/* NULL data stands for whatever a buffer held. */
static void publish(ncclComm_t comm, const void *data, size_t size) {
    g_autofree char *path = path_of_part(comm, comm->rank, comm->sequence);
    g_autofree char *read_by_all = path_of_part(comm, comm->rank, comm->sequence - 2);
    g_autofree char *part = g_malloc0(sizeof(Operation) + size);
    memcpy(part, &comm->operation, sizeof(Operation));
    if (data && size > 0)
        memcpy(part + sizeof(Operation), data, size);
    REQUIRE(!g_file_test(path, G_FILE_TEST_EXISTS), "two communicators have rank %d", comm->rank);
    REQUIRE(g_file_set_contents_full(path, part, (gssize)(sizeof(Operation) + size),
                                     G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_ONLY_EXISTING, 0600, NULL),
            "cannot write %s", path);
    g_unlink(read_by_all);
    comm->published = true;
}

static bool all_have_published(ncclComm_t comm) {
    for (int rank = 0; rank < comm->size; rank++) {
        g_autofree char *path = path_of_part(comm, rank, comm->sequence);
        if (!g_file_test(path, G_FILE_TEST_EXISTS))
            return false;
    }
    return true;
}

static GPtrArray *read_parts(ncclComm_t comm) {
    GPtrArray *parts = g_ptr_array_new_with_free_func(g_free);
    for (int rank = 0; rank < comm->size; rank++) {
        g_autofree char *path = path_of_part(comm, rank, comm->sequence);
        char *part;
        REQUIRE(g_file_get_contents(path, &part, NULL, NULL), "the stream would wait for rank %d, maybe for ever",
                rank);
        REQUIRE(memcmp(part, &comm->operation, sizeof(Operation)) == 0,
                "ranks %d and %d disagree about their operation %d", rank, comm->rank, (int)comm->sequence);
        g_ptr_array_add(parts, part);
    }
    return parts;
}

static const char *data_of(const GPtrArray *parts, int64_t rank) {
    return (char *)parts->pdata[rank] + sizeof(Operation);
}

static void merge(ncclComm_t comm, const GPtrArray *parts) {
    const Operation *operation = &comm->operation;
    DType dtype = dtype_of(operation->type);
    int64_t first = operation->kind == REDUCE_SCATTER ? comm->rank * operation->count : 0;
    for (int64_t i = 0; i < operation->count; i++) {
        double result = operation->merge == ncclProd;
        for (int rank = 0; rank < comm->size; rank++) {
            double value = number_load(dtype, data_of(parts, rank), first + i);
            result = operation->merge == ncclProd ? result * value : result + value;
        }
        number_store(dtype, comm->output, i, operation->merge == ncclAvg ? result / comm->size : result);
    }
}

static void run_sending(const Work *work) {
    ncclComm_t comm = container_of(work, Half, work)->comm;
    if (!comm->aborted)
        publish(comm, comm->input, input_bytes(comm));
}

static void run_receiving(const Work *work) {
    ncclComm_t comm = container_of(work, Half, work)->comm;
    if (comm->aborted)
        return;
    g_autoptr(GPtrArray) parts = read_parts(comm);
    size_t bytes = count_bytes(&comm->operation);
    if (comm->operation.kind == BROADCAST)
        memcpy(comm->output, data_of(parts, comm->operation.root), bytes);
    else if (comm->operation.kind == ALL_GATHER)
        for (int rank = 0; rank < comm->size; rank++)
            memcpy((char *)comm->output + rank * bytes, data_of(parts, rank), bytes);
    else
        merge(comm, parts);
    simulated_state()->nccl_operations++;
}

/* The stream's pending work, as the module sees it. */
static void add_half(ncclComm_t comm, void (*run)(const Work *work)) {
    Half *half = work_new(sizeof(Half), "a collective", run);
    half->comm = comm;
    size_t alignment = dtype_size(dtype_of(comm->operation.type));
    if (input_bytes(comm) > 0)
        work_use(&half->work, comm->input, input_bytes(comm), alignment);
    work_use(&half->work, comm->output, output_bytes(comm), alignment);
    stream_add(comm->stream, &half->work, NULL);
}

static void end_operation(ncclComm_t comm) {
    busy_on_card[comm->card] -= comm->operation.kind != JOIN;
    comm->busy = comm->published = false;
    comm->sequence++;
}

static ncclResult_t advance_joining(ncclComm_t comm) {
    if (simulated_state()->nccl_refuses)
        return ncclSystemError;
    struct cudaDeviceProp card;
    cudaGetDeviceProperties(&card, comm->card);
    if (!comm->published)
        publish(comm, &card.uuid, sizeof card.uuid);
    if (!all_have_published(comm))
        return ncclInProgress;
    g_autoptr(GPtrArray) parts = read_parts(comm);
    for (int rank = 0; rank < comm->size; rank++)
        REQUIRE(rank == comm->rank || memcmp(data_of(parts, rank), &card.uuid, sizeof card.uuid) != 0,
                "ranks %d and %d share a card", rank, comm->rank);
    end_operation(comm);
    return ncclSuccess;
}

static void advance_operation(ncclComm_t comm) {
    if (comm->state == ncclInProgress) {
        add_half(comm, run_sending);
        simulated_state()->nccl_launches++;
        comm->state = ncclSuccess;
    } else if (simulated_state()->nccl_breaks) {
        comm->state = ncclRemoteError;
    } else if (simulated_state()->nccl_stalls) {
        return;
    } else if (!comm->published) {
        cudaStreamSynchronize(comm->stream);
        add_half(comm, run_receiving);
    } else if (all_have_published(comm)) {
        cudaStreamSynchronize(comm->stream);
        end_operation(comm);
    }
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    ENTER();
    handle_check(comm, COMMUNICATOR);
    REQUIRE(!in_group, "the group has not been ended");
    if (comm->polls_left > 0)
        comm->polls_left--;
    else if (comm->state == ncclInProgress && comm->operation.kind == JOIN)
        comm->state = advance_joining(comm);
    else if (comm->busy && (comm->state == ncclInProgress || comm->state == ncclSuccess))
        advance_operation(comm);
    *asyncError = comm->state;
    return ncclSuccess;
}

ncclResult_t ncclGroupStart(void) {
    REQUIRE(!in_group, "nested groups are not simulated");
    in_group = true;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    ENTER();
    REQUIRE(in_group, "no group has been started");
    in_group = false;
    g_autoptr(GSList) comms = g_steal_pointer(&grouped);
    for (GSList *link = comms; link; link = link->next) {
        ncclComm_t comm = link->data;
        comm->state = ncclInProgress;
        comm->polls_left = POLLS_IN_PROGRESS;
    }
    return comms ? ncclInProgress : ncclSuccess;
}

static ncclResult_t begin_operation(ncclComm_t comm, Operation operation) {
    REQUIRE(in_group, "calls outside a group are not simulated");
    REQUIRE(comm->state == ncclSuccess, "the communicator is in progress or has failed");
    REQUIRE(!comm->busy, "overlapping operations are not simulated");
    comm->operation = operation;
    comm->busy = true;
    grouped = g_slist_prepend(grouped, comm);
    return ncclSuccess;
}

static ncclResult_t enqueue(ncclComm_t comm, Operation operation, const char *input, char *output,
                            cudaStream_t stream) {
    ENTER();
    handle_check(comm, COMMUNICATOR);
    require_no_capture(__func__);
    REQUIRE(operation.root >= 0 && operation.root < comm->size, "there is no rank %d", (int)operation.root);
    REQUIRE(operation.merge == ncclSum || operation.merge == ncclProd || operation.merge == ncclAvg, "not simulated");
    REQUIRE(busy_on_card[comm->card]++ == 0, "two communicators at once on a card may deadlock");
    operation.size = comm->size;
    ncclResult_t result = begin_operation(comm, operation);
    bool in_place = input == output && (operation.kind == ALL_REDUCE || operation.kind == BROADCAST);
    REQUIRE(in_place || input_bytes(comm) == 0 || input + input_bytes(comm) <= output ||
                output + output_bytes(comm) <= input,
            "the buffers overlap");
    comm->input = input;
    comm->output = output;
    comm->stream = stream;
    return result;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
    return enqueue(comm, (Operation){0, ALL_REDUCE, datatype, op, 0, (int64_t)count}, sendbuff, recvbuff, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount, ncclDataType_t datatype,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return enqueue(comm, (Operation){0, REDUCE_SCATTER, datatype, op, 0, (int64_t)recvcount}, sendbuff, recvbuff,
                   stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
    return enqueue(comm, (Operation){0, ALL_GATHER, datatype, ncclSum, 0, (int64_t)sendcount}, sendbuff, recvbuff,
                   stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root,
                           ncclComm_t comm, cudaStream_t stream) {
    return enqueue(comm, (Operation){0, BROADCAST, datatype, ncclSum, root, (int64_t)count}, sendbuff, recvbuff,
                   stream);
}

static void note_sockets(void) {
    simulated_state()->nccl_exposed |=
        g_strcmp0(g_getenv("NCCL_SOCKET_IFNAME"), "=lo") != 0 || g_strcmp0(g_getenv("NCCL_RAS_ENABLE"), "0") != 0;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    ENTER();
    note_sockets();
    g_autofree char *name = g_uuid_string_random();
    *uniqueId = (ncclUniqueId){0};
    g_strlcpy(uniqueId->internal, name, sizeof uniqueId->internal);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank, ncclConfig_t *config) {
    ENTER();
    note_sockets();
    const ncclConfig_t fresh = NCCL_CONFIG_INITIALIZER;
    REQUIRE(config->magic == fresh.magic && config->size == fresh.size, "the configuration is not initialised");
    REQUIRE(config->blocking == 0, "a blocking communicator cannot be aborted");
    REQUIRE(rank >= 0 && rank < nranks, "there is no rank %d", rank);
    REQUIRE(!commId.internal[sizeof commId.internal - 1] && g_uuid_string_is_valid(commId.internal),
            "the id is not from ncclGetUniqueId");
    *comm = handle_new(COMMUNICATOR, sizeof **comm, true);
    **comm = (struct ncclComm){commId, nranks, rank, current_card()};
    simulated_state()->nccl_communicators++;
    return begin_operation(*comm, (Operation){nranks, JOIN});
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    ENTER();
    handle_check(comm, COMMUNICATOR);
    REQUIRE(!in_group, "the group has not been ended");
    comm->aborted = true;
    if (comm->busy && comm->operation.kind != JOIN) {
        if (!comm->published)
            publish(comm, NULL, input_bytes(comm));
        cudaStreamSynchronize(comm->stream);
        end_operation(comm);
    }
    simulated_state()->nccl_communicators--;
    handle_free(comm, COMMUNICATOR);
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    return "a simulated error";
}

const char *ncclGetLastError(ncclComm_t comm) {
    return "";
}
