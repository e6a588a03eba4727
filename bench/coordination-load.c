/* Plays all the processes of a JAX job against a coordinator, and prints how long each phase took as JSON.
 *
 * Each process has a connection of its own, as in a real job. Those are bare sockets under gRPC's least stack: with
 * ordinary channels this program would need more of the processor than either server. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc.h>
#include <grpc/grpc_posix.h>
#include <grpc/grpc_security.h>
#include <netinet/tcp.h>
#include <stdio.h>

#include "common/macros.h"
#include "proto/coordination_jax.pb-c.h"

#define SERVICE "/xla.coordination.CoordinationService/"
#define MOST_PAIRS 20000
#define MOST_PAIRS_EACH 2000
#define MOST_VALUE_BYTES (256 << 20) /* Of all pairs together. */
#define TIMEOUT_SECONDS 120

typedef struct Process {
    int id;
    grpc_channel *channel;
    JaxCaller caller;
    int n_answered; /* In this phase. */
    grpc_call *call;
    grpc_byte_buffer *response;
    grpc_metadata_array headers, trailers;
    grpc_status_code code;
    grpc_slice details;
} Process;

static grpc_completion_queue *queue;
static Process *processes;
static int n_processes;
static ProtobufCBinaryData value;
static struct sockaddr_in coordinator;

static grpc_channel *connect_to_coordinator(void) {
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(fd, (struct sockaddr *)&coordinator, sizeof coordinator) < 0)
        g_error("Cannot connect: %s", g_strerror(errno));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    fcntl(fd, F_SETFL, O_NONBLOCK);
    grpc_arg options[] = {{GRPC_ARG_INTEGER, GRPC_ARG_MINIMAL_STACK, {.integer = 1}},
                          {GRPC_ARG_INTEGER, GRPC_ARG_ENABLE_CHANNELZ, {.integer = 0}},
                          {GRPC_ARG_INTEGER, GRPC_ARG_HTTP2_BDP_PROBE, {.integer = 0}}};
    grpc_channel_credentials *plaintext = grpc_insecure_credentials_create();
    grpc_channel *channel = grpc_channel_create_from_fd("localhost", fd, plaintext, &(grpc_channel_args){3, options});
    grpc_channel_credentials_release(plaintext);
    return channel;
}

static void send_request(Process *process, const char *path, const ProtobufCMessage *request) {
    grpc_slice slice = grpc_slice_malloc(protobuf_c_message_get_packed_size(request));
    protobuf_c_message_pack(request, GRPC_SLICE_START_PTR(slice));
    grpc_byte_buffer *payload = grpc_raw_byte_buffer_create(&slice, 1);
    gpr_timespec timeout = gpr_time_from_seconds(TIMEOUT_SECONDS, GPR_TIMESPAN);
    process->call = grpc_channel_create_call(process->channel, NULL, 0, queue, grpc_slice_from_static_string(path),
                                             NULL, gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), timeout), NULL);
    grpc_metadata_array_init(&process->headers);
    grpc_metadata_array_init(&process->trailers);
    grpc_op ops[] = {
        {GRPC_OP_SEND_INITIAL_METADATA},
        {GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = payload},
        {GRPC_OP_SEND_CLOSE_FROM_CLIENT},
        {GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata.recv_initial_metadata = &process->headers},
        {GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &process->response},
        {GRPC_OP_RECV_STATUS_ON_CLIENT,
         .data.recv_status_on_client = {&process->trailers, &process->code, &process->details}},
    };
    if (grpc_call_start_batch(process->call, ops, G_N_ELEMENTS(ops), process, NULL) != GRPC_CALL_OK)
        g_error("Cannot call %s", path);
    grpc_byte_buffer_destroy(payload);
    grpc_slice_unref(slice);
}

static void take_service_incarnation(Process *process) {
    grpc_byte_buffer_reader reader;
    grpc_byte_buffer_reader_init(&reader, process->response);
    grpc_slice bytes = grpc_byte_buffer_reader_readall(&reader);
    ProtobufCMessage *response = protobuf_c_message_unpack(&incarnation_response__descriptor, NULL,
                                                           GRPC_SLICE_LENGTH(bytes), GRPC_SLICE_START_PTR(bytes));
    process->caller.service_incarnation = ((IncarnationResponse *)response)->leader_incarnation;
    protobuf_c_message_free_unpacked(response, NULL);
    grpc_slice_unref(bytes);
    grpc_byte_buffer_reader_destroy(&reader);
}

static Process *await_answer(void) {
    Process *process = grpc_completion_queue_next(queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL).tag;
    if (process->code != GRPC_STATUS_OK)
        g_error("Process %d: %s", process->id, grpc_slice_to_c_string(process->details));
    if (!process->caller.service_incarnation)
        take_service_incarnation(process);
    grpc_byte_buffer_destroy(process->response);
    grpc_metadata_array_destroy(&process->headers);
    grpc_metadata_array_destroy(&process->trailers);
    grpc_slice_unref(process->details);
    grpc_call_unref(process->call);
    process->n_answered++;
    return process;
}

static ProtobufCBinaryData bytes_of(const char *text) {
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

static void insert(Process *process, const char *key) {
    KeyValue kv = KEY_VALUE__INIT;
    kv.key = bytes_of(key);
    kv.value = value;
    JaxInsertRequest request = JAX_INSERT_REQUEST__INIT;
    request.caller = &process->caller;
    request.kv = &kv;
    send_request(process, SERVICE "InsertKeyValue", &request.base);
}

static void get(Process *process, const char *key) {
    JaxKeyRequest request = JAX_KEY_REQUEST__INIT;
    request.caller = &process->caller;
    request.key = bytes_of(key);
    send_request(process, SERVICE "GetKeyValue", &request.base);
}

/* Connect, register, insert a key, get the next process's, and pass a barrier. */
static void start_up(Process *process) {
    g_autofree char *key = g_strdup_printf("address/%d", (process->id + (process->n_answered == 2)) % n_processes);
    if (process->n_answered == 0) {
        process->channel = connect_to_coordinator();
        JaxRegisterRequest request = JAX_REGISTER_REQUEST__INIT;
        request.task = process->id;
        request.incarnation = process->caller.task_incarnation;
        send_request(process, SERVICE "RegisterTask", &request.base);
    } else if (process->n_answered == 3) {
        JaxBarrierRequest request = JAX_BARRIER_REQUEST__INIT;
        request.caller = &process->caller;
        request.id = bytes_of("started");
        request.timeout_ms = TIMEOUT_SECONDS * 1000;
        request.task = process->id;
        send_request(process, SERVICE "Barrier", &request.base);
    } else {
        (process->n_answered == 1 ? insert : get)(process, key);
    }
}

static void insert_or_get(Process *process) {
    g_autofree char *key = g_strdup_printf("data/%d/%d", process->id, process->n_answered / 2);
    (process->n_answered % 2 ? get : insert)(process, key);
}

/* Each process makes `n_calls` calls, one after another. Returns seconds. */
static double time_phase(void (*call)(Process *process), int n_calls) {
    int64_t start = g_get_monotonic_time();
    for (int i = 0; i < n_processes; i++) {
        processes[i].n_answered = 0;
        call(&processes[i]);
    }
    for (int left = n_processes * n_calls; left > 0; left--) {
        Process *process = await_answer();
        if (process->n_answered < n_calls)
            call(process);
    }
    return (double)(g_get_monotonic_time() - start) / G_USEC_PER_SEC;
}

int main(int argc, char **argv) {
    guint64 port, count, size;
    if (argc != 4 || !g_ascii_string_to_unsigned(argv[1], 10, 1, UINT16_MAX, &port, NULL) ||
        !g_ascii_string_to_unsigned(argv[2], 10, 1, 100000, &count, NULL) ||
        !g_ascii_string_to_unsigned(argv[3], 10, 1, MOST_VALUE_BYTES, &size, NULL)) {
        fputs("Usage: coordination-load LOOPBACK_PORT PROCESSES VALUE_BYTES\n", stderr);
        return 2;
    }
    grpc_init();
    queue = grpc_completion_queue_create_for_next(NULL);
    n_processes = (int)count;
    value = (ProtobufCBinaryData){size, g_malloc0(size)};
    processes = g_new(Process, n_processes);
    coordinator = (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    for (int i = 0; i < n_processes; i++) {
        processes[i] = (Process){i, NULL, JAX_CALLER__INIT};
        processes[i].caller.task_incarnation = i + 1;
    }
    double startup = time_phase(start_up, 4);
    int n_calls = 2 * (int)CLAMP(MIN(MOST_PAIRS, MOST_VALUE_BYTES / size) / count, 1, MOST_PAIRS_EACH);
    double rate = n_calls * n_processes / time_phase(insert_or_get, n_calls);
    printf("{\"startup_seconds\": %.4f, \"calls_per_second\": %.0f}\n", startup, rate);
    return 0;
}
