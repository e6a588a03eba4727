/* `session run`: one step, with .npy files for its feeds and fetches. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "ctl/file.h"
#include "ctl/json.h"
#include "ctl/npy.h"
#include "ctl/verb.h"
#include "proto/master.pb-c.h"

/* An argument of the form TENSOR or TENSOR=FILE. Tensor names have no '='. */
typedef struct Binding {
    const char *tensor, *path;
} Binding;

static int parse_binding(const char *text, Arena *arena, Binding *ret, Status *status) {
    int length = (int)strcspn(text, "=");
    const char *tensor = arena_printf(arena, status, "%.*s", length, text);
    if (!tensor)
        return -1;
    *ret = (Binding){tensor, text[length] ? text + length + 1 : NULL};
    return 0;
}

static int add_feeds(RunStepRequest *request, const GPtrArray *arguments, Arena *arena, Status *status) {
    NamedTensorProto *feeds = arena_new(arena, NamedTensorProto, arguments->len, status);
    request->feed = arena_new(arena, NamedTensorProto *, arguments->len, status);
    if (!feeds || !request->feed)
        return -1;
    for (size_t i = 0; i < arguments->len; i++) {
        Binding binding;
        ProtobufCBinaryData file;
        Array array;
        TRY(parse_binding(arguments->pdata[i], arena, &binding, status));
        TRY(file_read(binding.path, MESSAGE_BYTES_MAX, arena, &file, status));
        if (npy_decode(file, arena, &array, status) < 0)
            return status_prefix(status, "Cannot feed %s from %s", binding.tensor, binding.path);
        named_tensor_proto__init(&feeds[i]);
        feeds[i].name = binding.tensor;
        TRY(array_to_proto(&array, arena, &feeds[i].tensor, status));
        request->feed[request->n_feed++] = &feeds[i];
    }
    return 0;
}

/* A step may consume what it returns, so whatever would stop a result from being saved is found first. */
static int add_fetches(RunStepRequest *request, const GPtrArray *arguments, Binding *fetches, Arena *arena,
                       Status *status) {
    request->fetch = arena_new(arena, const char *, arguments->len, status);
    if (!request->fetch)
        return -1;
    g_autoptr(GHashTable) tensors = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) destinations = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < arguments->len; i++) {
        TRY(parse_binding(arguments->pdata[i], arena, &fetches[i], status));
        if (g_hash_table_add(tensors, (char *)fetches[i].tensor))
            request->fetch[request->n_fetch++] = fetches[i].tensor;
        if (!fetches[i].path)
            continue;
        char *destination = file_destination(fetches[i].path, status);
        if (!destination)
            return -1;
        if (!g_hash_table_add(destinations, destination))
            return status_invalid(status, "Two fetches would both be saved as %s", fetches[i].path);
    }
    return 0;
}

static double now_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static int run_step(Transport *transport, const RunStepRequest *request, Arena *arena, RunStepResponse **ret,
                    Status *status) {
    static const Method method = {SERVICE_MASTER, "RunStep", &run_step_response__descriptor};
    RunStepResponse *response = transport->call(transport, &method, &request->base, arena, status);
    if (response && response->status_code == STATUS_OK) {
        *ret = response;
        return 0;
    }
    if (response)
        status_set(status, response->status_code, "%s", response->status_error_message);
    clarify_missing_session(status);
    return -1;
}

static int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static json_t *summarise_times(double *seconds, size_t count) {
    double first = seconds[0], total = 0;
    for (size_t i = 0; i < count; i++)
        total += seconds[i];
    qsort(seconds, count, sizeof *seconds, compare_doubles);
    return json_pack("{sI sf sf sf sf sf}", "steps", (json_int_t)count, "first_seconds", first, "fastest_seconds",
                     seconds[0], "median_seconds", (seconds[(count - 1) / 2] + seconds[count / 2]) / 2,
                     "slowest_seconds", seconds[count - 1], "steps_per_second", (double)count / total);
}

static const TensorProto *find_tensor(const RunStepResponse *response, const char *name) {
    for (size_t i = 0; i < response->n_tensor; i++)
        if (g_str_equal(response->tensor[i]->name, name))
            return response->tensor[i]->tensor;
    return NULL;
}

static int deliver(const Binding *fetch, const RunStepResponse *response, json_t *rows, Status *status) {
    const TensorProto *tensor = find_tensor(response, fetch->tensor);
    if (!tensor)
        return status_set(status, STATUS_DATA_LOSS, "The answer lacks it");
    ARENA(arena);
    Array array;
    TRY(array_from_proto(tensor, &arena, &array, status));

    json_t *row = json_pack("{so ss so}", "name", json_from_text(fetch->tensor), "dtype", dtype_name(array.dtype),
                            "shape", array_shape_to_json(&array));
    json_array_append_new(rows, row);
    json_t *value = array_to_json(&array);
    if (value)
        json_object_set_new(row, "value", value);
    if (!fetch->path)
        return 0;

    ProtobufCBinaryData file;
    TRY(npy_encode(&array, &arena, &file, status));
    TRY(file_replace(fetch->path, file, status));
    json_object_set_new(row, "file", json_from_text(fetch->path));
    return 0;
}

/* One result that cannot be delivered does not hold back the others. */
static int deliver_all(const Binding *fetches, size_t count, const RunStepResponse *response, json_t *rows,
                       Status *status) {
    int result = 0;
    for (size_t i = 0; i < count; i++) {
        STATUS(failure);
        if (deliver(&fetches[i], response, rows, &failure) < 0)
            result = status_set(status, failure.code, "%s%sCannot fetch %s: %s", result ? status->message : "",
                                result ? "; " : "", fetches[i].tensor, failure.message);
    }
    return result;
}

int verb_session_run(Invocation *invocation, Status *status) {
    const CommandLine *options = invocation->options;
    Binding *fetches = arena_new(invocation->arena, Binding, options->fetches->len, status);
    double *seconds = arena_new(invocation->arena, double, options->repeat, status);
    if (!fetches || !seconds)
        return -1;

    RunStepRequest request = RUN_STEP_REQUEST__INIT;
    request.session_handle = invocation->arguments[0];
    request.target = (const char **)options->targets->pdata;
    request.n_target = options->targets->len;
    request.store_errors_in_response_body = true;
    TRY(add_fetches(&request, options->fetches, fetches, invocation->arena, status));
    TRY(add_feeds(&request, options->feeds, invocation->arena, status));

    ARENA(latest);
    RunStepResponse *response;
    size_t step = 0;
    do {
        arena_clear(&latest);
        double start = now_seconds();
        if (run_step(invocation->transport, &request, &latest, &response, status) < 0)
            return step > 0 ? status_prefix(status, "Step %zu of %zu", step + 1, (size_t)options->repeat) : -1;
        seconds[step] = now_seconds() - start;
    } while (++step < options->repeat);

    invocation->result = json_object();
    if (options->given & OPTION(REPEAT))
        json_object_set_new(invocation->result, "timing", summarise_times(seconds, step));
    if (options->fetches->len == 0)
        return 0;
    json_t *rows = json_array();
    json_object_set_new(invocation->result, "fetches", rows);
    return deliver_all(fetches, options->fetches->len, response, rows, status);
}
