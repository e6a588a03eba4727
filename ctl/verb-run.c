/* `session run`: one step, with .npy files for its feeds and fetches. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "ctl/file.h"
#include "ctl/json.h"
#include "ctl/npy.h"
#include "ctl/signature.h"

/* An argument of the form NAME or NAME=FILE. Without a signature the name is the tensor's, and so has no '='. */
typedef struct Binding {
    const char *name, *tensor, *path;
    const Port *port;
} Binding;

typedef struct Step {
    Arena *arena;
    const Signature *signature; /* NULL unless one was named. */
    RunStepRequest request;
    Binding *fetches;
    size_t n_fetches;
} Step;

static int parse_binding(const Step *step, bool is_feed, const char *text, Binding *ret, Status *status) {
    int length = (int)strcspn(text, "=");
    const char *name = arena_printf(step->arena, status, "%.*s", length, text);
    const Port *port = NULL;
    if (!name || (step->signature && !(port = signature_find(step->signature, is_feed, name, status))))
        return -1;
    *ret = (Binding){name, port ? port->tensor : name, text[length] ? text + length + 1 : NULL, port};
    return 0;
}

static int add_feeds(Step *step, const GPtrArray *arguments, Status *status) {
    size_t implied = step->signature ? step->signature->inputs.count + step->signature->n_assets : 0;
    if (!(step->request.feed = arena_new(step->arena, NamedTensorProto *, arguments->len + implied, status)))
        return -1;
    for (size_t i = 0; i < arguments->len; i++) {
        Binding binding;
        ProtobufCBinaryData file;
        Array array;
        TensorProto *tensor;
        TRY(parse_binding(step, true, arguments->pdata[i], &binding, status));
        TRY(file_read(binding.path, MESSAGE_BYTES_MAX, step->arena, &file, status));
        if (npy_decode(file, step->arena, &array, status) < 0 ||
            (binding.port && port_accepts(binding.port, &array, status) < 0))
            return status_prefix(status, "Cannot feed %s from %s", binding.name, binding.path);
        TRY(array_to_proto(&array, step->arena, &tensor, status));
        TRY(step_add_feed(&step->request, binding.tensor, tensor, step->arena, status));
    }
    return 0;
}

/* With none named, they are all of the signature's outputs. */
static int bind_fetches(Step *step, const GPtrArray *arguments, Status *status) {
    const Ports *all = step->signature && arguments->len == 0 ? &step->signature->outputs : NULL;
    step->n_fetches = all ? all->count : arguments->len;
    if (!(step->fetches = arena_new(step->arena, Binding, step->n_fetches, status)))
        return -1;
    for (size_t i = 0; i < step->n_fetches; i++)
        if (all)
            step->fetches[i] = (Binding){all->items[i].name, all->items[i].tensor};
        else
            TRY(parse_binding(step, false, arguments->pdata[i], &step->fetches[i], status));
    return 0;
}

/* A step may consume what it returns, so whatever would stop a result from being saved is found first. */
static int add_fetches(Step *step, Status *status) {
    RunStepRequest *request = &step->request;
    if (!(request->fetch = arena_new(step->arena, const char *, step->n_fetches, status)))
        return -1;
    g_autoptr(GHashTable) tensors = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) destinations = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (const Binding *fetch = step->fetches; fetch < step->fetches + step->n_fetches; fetch++) {
        if (g_hash_table_add(tensors, (char *)fetch->tensor))
            request->fetch[request->n_fetch++] = fetch->tensor;
        if (!fetch->path)
            continue;
        char *destination = file_destination(fetch->path, status);
        if (!destination)
            return -1;
        if (!g_hash_table_add(destinations, destination))
            return status_invalid(status, "Two fetches would both be saved as %s", fetch->path);
    }
    return 0;
}

static double now_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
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

    json_t *row = json_pack("{so ss so}", "name", json_from_text(fetch->name), "dtype", dtype_name(array.dtype),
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
                                result ? "; " : "", fetches[i].name, failure.message);
    }
    return result;
}

int verb_session_run(Invocation *invocation, Status *status) {
    const CommandLine *options = invocation->options;
    double *seconds = arena_new(invocation->arena, double, options->repeat, status);
    if (!seconds)
        return -1;

    Signature signature;
    Step step = {invocation->arena, options->signature ? &signature : NULL, RUN_STEP_REQUEST__INIT};
    step.request.session_handle = invocation->arguments[0];
    step.request.target = (const char **)options->targets->pdata;
    step.request.n_target = options->targets->len;
    if (step.signature)
        TRY(signature_get(invocation, step.request.session_handle, options->signature, &signature, status));
    TRY(bind_fetches(&step, options->fetches, status));
    TRY(add_fetches(&step, status));
    TRY(add_feeds(&step, options->feeds, status));
    /* Only the step can tell whether the outputs that were asked for need them. */
    g_autoptr(GString) missing = g_string_new(NULL);
    if (step.signature)
        TRY(signature_complete_feeds(&signature, &step.request, missing, invocation->arena, status));

    ARENA(latest);
    const RunStepResponse *response;
    size_t done = 0;
    do {
        arena_clear(&latest);
        double start = now_seconds();
        if (!(response = session_step(invocation->transport, &step.request, &latest, status))) {
            if (missing->len > 0 && status->code == STATUS_INVALID_ARGUMENT)
                status_prefix(status, "With no --feed for %s", missing->str);
            return done > 0 ? status_prefix(status, "Step %zu of %zu", done + 1, (size_t)options->repeat) : -1;
        }
        seconds[done] = now_seconds() - start;
    } while (++done < options->repeat);

    invocation->result = json_object();
    if (options->given & OPTION(REPEAT))
        json_object_set_new(invocation->result, "timing", summarise_times(seconds, done));
    if (step.n_fetches == 0)
        return 0;
    json_t *rows = json_array();
    json_object_set_new(invocation->result, "fetches", rows);
    return deliver_all(step.fetches, step.n_fetches, response, rows, status);
}
