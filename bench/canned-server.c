/* canned-server ADDRESS DIRECTORY
 *
 * Answers each gRPC call with the file that has its method's name, or with nothing, and never looks at the request.
 * What a client then spends on a step is what no server can save it. It polls, so it takes no time to wake. */
#include <grpc/byte_buffer.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpc/support/alloc.h>
#include <malloc.h>
#include <sched.h>
#include <stdio.h>

#include "common/macros.h"

#define MALLOC_KEEP_BYTES (32 << 20)

typedef enum Stage { AWAITED, RECEIVING, ANSWERING } Stage;

typedef struct Exchange {
    Stage stage;
    grpc_call *call;
    grpc_call_details details;
    grpc_metadata_array metadata;
    grpc_byte_buffer *request;
} Exchange;

static grpc_server *server;
static grpc_completion_queue *queue;
static GHashTable *answers;
static const char *directory;

static void await_call(void) {
    Exchange *exchange = g_new0(Exchange, 1);
    grpc_server_request_call(server, &exchange->call, &exchange->details, &exchange->metadata, queue, queue, exchange);
}

static grpc_byte_buffer *answer_to(grpc_slice method) {
    char *path = grpc_slice_to_c_string(method);
    g_autofree char *name = g_path_get_basename(path);
    gpr_free(path);
    grpc_slice *answer = g_hash_table_lookup(answers, name);
    if (!answer) {
        g_autofree char *file = g_build_filename(directory, name, NULL);
        char *bytes = NULL;
        size_t size = 0;
        g_file_get_contents(file, &bytes, &size, NULL);
        grpc_slice slice = grpc_slice_from_static_buffer(bytes, size);
        g_hash_table_insert(answers, g_steal_pointer(&name), answer = g_memdup2(&slice, sizeof slice));
    }
    return grpc_raw_byte_buffer_create(answer, 1);
}

static void advance(Exchange *exchange) {
    Stage stage = exchange->stage++;
    if (stage == AWAITED) {
        await_call();
        grpc_op receive = {GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &exchange->request};
        grpc_call_start_batch(exchange->call, &receive, 1, exchange, NULL);
    } else if (stage == RECEIVING) {
        grpc_byte_buffer *answer = answer_to(exchange->details.method);
        grpc_op ops[] = {{GRPC_OP_SEND_INITIAL_METADATA},
                         {GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = answer},
                         {GRPC_OP_SEND_STATUS_FROM_SERVER}};
        grpc_call_start_batch(exchange->call, ops, G_N_ELEMENTS(ops), exchange, NULL);
        grpc_byte_buffer_destroy(answer);
    } else {
        grpc_byte_buffer_destroy(exchange->request);
        grpc_call_details_destroy(&exchange->details);
        grpc_metadata_array_destroy(&exchange->metadata);
        grpc_call_unref(exchange->call);
        g_free(exchange);
    }
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("Usage: canned-server ADDRESS DIRECTORY\n", stderr);
        return 2;
    }
    directory = argv[2];
    answers = g_hash_table_new(g_str_hash, g_str_equal);
    mallopt(M_TRIM_THRESHOLD, MALLOC_KEEP_BYTES);
    mallopt(M_MMAP_THRESHOLD, MALLOC_KEEP_BYTES);
    grpc_init();
    grpc_arg unlimited = {GRPC_ARG_INTEGER, GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, {.integer = INT32_MAX}};
    server = grpc_server_create(&(grpc_channel_args){1, &unlimited}, NULL);
    queue = grpc_completion_queue_create_for_next(NULL);
    grpc_server_register_completion_queue(server, queue, NULL);
    if (!grpc_server_add_http2_port(server, argv[1], grpc_insecure_server_credentials_create()))
        return 1;
    grpc_server_start(server);
    await_call();
    for (;;) {
        grpc_event event = grpc_completion_queue_next(queue, gpr_inf_past(GPR_CLOCK_MONOTONIC), NULL);
        if (event.type == GRPC_OP_COMPLETE)
            advance(event.tag);
        else
            sched_yield();
    }
}
