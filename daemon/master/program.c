#include "daemon/master/program.h"

#include "daemon/collective/collectives.h"
#include "proto/worker.pb-c.h"

/* Lengths keep two different lists from giving one key, whatever the names contain. */
static void append_names(GString *key, Names names) {
    for (size_t i = 0; i < names.count; i++) {
        size_t length = strlen(names.items[i]);
        for (size_t rest = length; rest > 0; rest /= 10)
            g_string_append_c(key, (char)('0' + rest % 10));
        g_string_append_c(key, '=');
        g_string_append_len(key, names.items[i], (gssize)length);
    }
    g_string_append_c(key, ';');
}

char *program_key(const StepSpec *spec) {
    GString *key = g_string_new(spec->partial ? "partial;" : "");
    append_names(key, spec->feeds);
    append_names(key, spec->fetches);
    append_names(key, spec->targets);
    append_names(key, spec->aliases);
    append_names(key, spec->alias_sources);
    return g_string_free(key, FALSE);
}

static void deregister(const Program *program, const RemotePart *part, const char *handle) {
    DeregisterGraphRequest request = DEREGISTER_GRAPH_REQUEST__INIT;
    request.session_handle = program->session_handle;
    request.create_worker_session_called = true;
    request.graph_handle = handle;
    peer_notify(part->peer, WORKER_METHOD("DeregisterGraph"), &request);
}

static void program_destroy(Object *object) {
    Program *program = (Program *)object;
    for (RemotePart *part = program->remote; part && part < program->remote + program->n_remote; part++) {
        if (part->handle && !program->outlived_session)
            deregister(program, part, part->handle);
        g_free(part->handle);
        object_unref(part->memory);
    }
    object_unref(program->plan);
    object_unref(program->roster);
    arena_clear(&program->arena);
    g_free(program->key);
    g_free(program);
}

static int copy_names(Program *program, Names names, Names *ret, Status *status) {
    if (!(ret->items = arena_new(&program->arena, const char *, names.count, status)))
        return -1;
    for (ret->count = 0; ret->count < names.count; ret->count++)
        if (!(ret->items[ret->count] = arena_printf(&program->arena, status, "%s", names.items[ret->count])))
            return -1;
    return 0;
}

static int add_parts(Program *program, Session *session, Graph **parts, int n_tasks, Status *status) {
    if (parts[0] && !(program->plan = plan_new(parts[0], session->kernels, !session->options.unoptimized, status)))
        return -1;
    if (!(program->remote = arena_new(&program->arena, RemotePart, n_tasks, status)))
        return -1;
    for (int task = 1; task < n_tasks; task++) {
        if (!parts[task])
            continue;
        RemotePart *part = &program->remote[program->n_remote++];
        part->peer = session->roster->peers->pdata[task];
        part->has_collectives = collective_graph_key(parts[task]) != 0;
        part->memory = message_memory_new();
        if (!(part->def = graph_export(parts[task], &part->memory->arena, status)))
            return -1;
    }
    return 0;
}

static int compile(Program *program, Session *session, const StepSpec *spec, Status *status) {
    const Roster *roster = session->roster;
    program->spec.partial = spec->partial;
    TRY(copy_names(program, spec->feeds, &program->spec.feeds, status));
    TRY(copy_names(program, spec->fetches, &program->spec.fetches, status));
    TRY(copy_names(program, spec->targets, &program->spec.targets, status));
    if (!(program->session_handle = arena_printf(&program->arena, status, "%s", session->handle)))
        return -1;

    _unref_ Graph *graph = graph_prune(session->graph, spec, roster->devices->pdata[0], status);
    if (!graph)
        return -1;
    TRY(graph_lower(graph, roster->devices, session->options.soft_placement, status));
    int n_tasks = (int)roster->tasks->len;
    if (n_tasks > 1 && !session->options.unoptimized) { /* Before their inputs and results are sent anywhere. */
        TRY(graph_merge_duplicates(graph, status));
        TRY(graph_skip_unused(graph, status));
    }
    program->collective_key = collective_graph_key(graph);
    g_autoptr(GPtrArray) parts = g_ptr_array_new_with_free_func(object_unref);
    g_ptr_array_set_size(parts, n_tasks);
    TRY(graph_partition(graph, (Graph **)parts->pdata, n_tasks, status));
    return add_parts(program, session, (Graph **)parts->pdata, n_tasks, status);
}

Program *program_new(Session *session, const StepSpec *spec, Status *status) {
    _unref_ Program *program = g_new(Program, 1);
    *program = (Program){{1, program_destroy}, .key = program_key(spec), .roster = object_ref(session->roster)};
    return compile(program, session, spec, status) < 0 ? NULL : g_steal_pointer(&program);
}

bool program_is_registered(const Program *program) {
    for (int i = 0; i < program->n_remote; i++)
        if (!program->remote[i].handle)
            return false;
    return true;
}

void program_ask_to_register(const Program *program, bool optimize, Fanout *fanout) {
    OptimizerOptions off = OPTIMIZER_OPTIONS__INIT;
    off.opt_level = -1;
    GraphOptions options = GRAPH_OPTIONS__INIT;
    options.optimizer_options = optimize ? NULL : &off;
    RegisterGraphRequest request = REGISTER_GRAPH_REQUEST__INIT;
    request.session_handle = program->session_handle;
    request.create_worker_session_called = true;
    request.graph_options = &options;
    request.collective_graph_key = program->collective_key;
    for (const RemotePart *part = program->remote; part < program->remote + program->n_remote; part++) {
        request.graph_def = part->def;
        fanout_add(fanout, part->peer,
                   &(PeerRequest){WORKER_METHOD("RegisterGraph"), &request, part->memory,
                                  &register_graph_response__descriptor});
    }
}

void program_note_registered(Program *program, const Fanout *fanout) {
    for (int i = 0; i < program->n_remote; i++) {
        const RegisterGraphResponse *response = fanout_response(fanout, i);
        if (!response->takes_collective_step_id && program->remote[i].has_collectives)
            program->has_stock_member = true;
        char *none = NULL, *handle = g_strdup(response->graph_handle);
        if (!atomic_compare_exchange_strong(&program->remote[i].handle, &none, handle)) {
            deregister(program, &program->remote[i], handle);
            g_free(handle);
        }
    }
}
