#include "kernels/strings/print.h"

#include <string.h>

#include "kernels/io/data-dirs.h"
#include "kernels/io/file-op.h"
#include "kernels/io/file.h"
#include "kernels/strings/describe.h"

/* The most that one call sends to the log. */
#define MAX_LOGGED (64 << 10)

static void (*receive)(const char *node, const char *line);

void print_set_receiver(void (*receiver)(const char *node, const char *line)) {
    receive = receiver;
}

static int log_text(const Call *call, const Buffer *text) {
    if (text->failed)
        return -1;
    g_autoptr(GString) line = g_string_new(NULL);
    size_t size = MIN(text->size, MAX_LOGGED);
    for (size_t i = 0; i < size && receive; i++) {
        char byte = text->data[i];
        if (byte != '\n')
            g_string_append_len(line, byte ? &byte : "\\x00", byte ? 1 : 4);
        if (i == size - 1 && size < text->size)
            g_string_append_printf(line, "... (%zu more bytes)", text->size - size);
        if (byte == '\n' || i == size - 1) {
            receive(call->kernel->name, line->str);
            g_string_truncate(line, 0);
        }
    }
    return 0;
}

typedef struct Print {
    char *message;
    int64_t first_n, edge;
    atomic_long calls;
} Print;

static int print_init(const OpNode *node, void *state, Status *status) {
    *(Print *)state = (Print){attr_string(node, "message"), attr_int(node, "first_n"), attr_int(node, "summarize")};
    return 0;
}

static void print_destroy(void *state) {
    g_free(((Print *)state)->message);
}

static int print_cpu(Call *call) {
    Print *print = call->state;
    if (print->first_n < 0 || print->calls++ < print->first_n) {
        BUFFER(text, call->status);
        buffer_append(&text, print->message, strlen(print->message));
        for (int i = 1; i < call->n_in; i++) {
            bool is_scalar = call->in[i]->shape.rank == 0;
            buffer_append(&text, "[", is_scalar);
            describe_tensor(&text, call->in[i], print->edge);
            buffer_append(&text, "]", is_scalar);
        }
        TRY(log_text(call, &text));
    }
    return call_forward(call, 0, call->in[0]);
}

typedef struct PrintV2 {
    char *end;
    String *file; /* NULL for the log. */
} PrintV2;

static int print_v2_init(const OpNode *node, void *state, Status *status) {
    PrintV2 *print = state;
    print->end = attr_string(node, "end");
    g_autofree char *stream = attr_string(node, "output_stream");
    if (!g_str_has_prefix(stream, "file://"))
        return attr_choice(node, "output_stream", "stdout|stderr|log(info)|log(warning)|log(error)", status) < 0 ? -1
                                                                                                                 : 0;
    /* Here the prefix only marks a file, and a relative path may follow it. */
    const char *path = stream + strlen("file://");
    return (print->file = string_new(path, strlen(path), status)) ? 0 : -1;
}

static void print_v2_destroy(void *state) {
    PrintV2 *print = state;
    g_free(print->end);
    object_unref(print->file);
}

static int print_v2(Call *call) {
    const PrintV2 *print = call->state;
    TRY(tensor_check_rank(call->in[0], 0, "input", call->status));
    BUFFER(text, call->status);
    buffer_append_string(&text, tensor_object(call->in[0], 0));
    buffer_append(&text, print->end, strlen(print->end));
    if (!print->file)
        return log_text(call, &text);
    const char *path = text.failed ? NULL : data_path_from_string(print->file, call->status);
    return path ? file_append(path, text.data, text.size, call->status) : -1;
}

OP_TABLE({"Print", "input: T, data: U[] -> output: T", "message: string = ''; first_n: int = -1; summarize: int = 3",
          .flags = OP_STATEFUL | OP_SLOW, OP_STATE(Print, print_init), .destroy = print_destroy, .cpu = print_cpu},
         {"PrintV2", "input: string ->", "output_stream: string = 'stderr'; end: string = '\n'",
          OP_STATE(PrintV2, print_v2_init), .destroy = print_v2_destroy, FILE_OP(print_v2)}, );
