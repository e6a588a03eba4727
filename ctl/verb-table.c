#include "ctl/verb-table.h"

#include <string.h>

#define ANY SIZE_MAX
#define USAGE_WIDTH 37

const Verb verbs[] = {
    {"status", "", "Show the task and its cluster", 0, 0, verb_status},
    {"top", "", "Watch steps, latency, traffic and the hottest ops", 0, 0, verb_top,
     .options = OPTION(SECONDS) | OPTION(REPEAT)},
    {"trace", "FILE", "Save a timeline of the next steps, for Perfetto", 1, 1, verb_trace,
     .options = OPTION(SECONDS) | OPTION(STEPS)},
    {"step list", "", "List the cluster's steps, and what they wait for", 0, 0, verb_step_list},
    {"step show", "ID", "Follow a step's wait to its root cause", 1, 1, verb_step_show},
    {"step cancel", "ID", "Cancel a step on all its tasks", 1, 1, verb_step_cancel, .changes = true},
    {"collective list", "", "List the pending collectives, and who is missing", 0, 0, verb_collective_list},
    {"collective show", "GROUP INSTANCE", "Show who has joined a collective, and since when", 2, 2,
     verb_collective_show},
    {"barrier list", "", "List the open and recent barriers, and who is late", 0, 0, verb_barrier_list,
     .options = OPTION(GROUP)},
    {"barrier show", "BARRIER", "Show who has arrived and when, and who is missing", 1, 1, verb_barrier_show,
     .options = OPTION(GROUP)},
    {"barrier wait", "BARRIER", "Arrive as this task, and wait for the others", 1, 1, verb_barrier_wait,
     .options = OPTION(TASKS), .changes = true, .may_take_long = true, .task_times_out = true},
    {"barrier cancel", "BARRIER", "Fail all who wait at a barrier", 1, 1, verb_barrier_cancel, .options = OPTION(GROUP),
     .changes = true, .task_times_out = true},
    {"kv get", "KEY", "Print a key's value, or wait for it", 1, 1, verb_key_get,
     .options = OPTION(GROUP) | OPTION(WAIT) | OPTION(FILE), .task_times_out = true, .only_key = "value"},
    {"kv list", "[DIRECTORY]", "List the keys", 0, 1, verb_key_list, .options = OPTION(GROUP), .task_times_out = true},
    {"kv put", "KEY [VALUE]", "Set a key", 1, 2, verb_key_put, .options = OPTION(OVERWRITE) | OPTION(FILE),
     .changes = true, .task_times_out = true},
    {"kv increment", "KEY [AMOUNT]", "Add to a number, and print the sum", 1, 2, verb_key_increment, .changes = true,
     .task_times_out = true, .only_key = "value"},
    {"kv delete", "KEY", "Remove a key and those beneath it", 1, 1, verb_key_delete, .changes = true,
     .task_times_out = true},
    {"task list", "", "List the tasks as their leaders see them", 0, 0, verb_task_list, .options = OPTION(GROUP)},
    {"task reset", "TASK", "Disconnect a task, and forget its failure", 1, 1, verb_task_reset, .options = OPTION(GROUP),
     .changes = true, .task_times_out = true},
    {"device list", "", "List the cluster's devices", 0, 0, verb_device_list},
    {"ops", "", "List the ops that the task can run", 0, 0, verb_ops},
    {"session list", "", "List the open sessions", 0, 0, verb_session_list},
    {"session show", "HANDLE", "Show a session's plans and blocked ops", 1, 1, verb_session_show},
    {"session signatures", "HANDLE", "List the inputs and outputs of a loaded SavedModel", 1, 1,
     verb_session_signatures},
    {"session create", "OPTION...", "Load a graph or SavedModel, and print the handle", 0, 0, verb_session_create,
     .changes = true, .options = OPTION(GRAPH) | OPTION(SAVED_MODEL) | OPTION(TAGS),
     .needs_one_of = OPTION(GRAPH) | OPTION(SAVED_MODEL), .may_take_long = true, .only_key = "session_handle"},
    {"session run", "HANDLE OPTION...", "Run a step, with .npy files in and out", 1, 1, verb_session_run,
     .changes = true, .options = OPTION(SIGNATURE) | OPTION(FEED) | OPTION(FETCH) | OPTION(TARGET) | OPTION(REPEAT),
     .needs_one_of = OPTION(SIGNATURE) | OPTION(FETCH) | OPTION(TARGET), .may_take_long = true},
    {"session close", "HANDLE", "Close a session and cancel its steps", 1, 1, verb_session_close, .changes = true},
    {"session reset", "[CONTAINER...]", "Close all sessions and empty containers", 0, ANY, verb_session_reset,
     .changes = true},
    {"context list", "", "List the contexts of TensorFlow 2 programs", 0, 0, verb_context_list},
    {"context show", "CONTEXT", "Show a context's functions and handles", 1, 1, verb_context_show},
    {"context close", "CONTEXT", "Close a context and free what it holds", 1, 1, verb_context_close, .changes = true},
    {"container list", "", "List the containers of variables and queues", 0, 0, verb_container_list},
    {"container show", "[CONTAINER]", "Show what a container holds", 0, 1, verb_container_show},
    {"container dump", "[CONTAINER] NAME FILE", "Save a variable as .npy", 2, 3, verb_container_dump,
     .options = OPTION(DEVICE), .may_take_long = true},
    {"container reset", "[CONTAINER]", "Empty a container on this task", 0, 1, verb_container_reset, .changes = true},
    {"graph check", "FILE", "List what flowd cannot run of a graph or SavedModel", 1, 1, verb_graph_check,
     .needs_no_task = true},
    {0},
};

size_t verb_count_words(const Verb *verb) {
    return strchr(verb->name, ' ') ? 2 : 1;
}

int verb_find(const CommandLine *line, const Verb **ret, Status *status) {
    if (line->n_words == 0)
        return status_invalid(status, "A command is missing");
    const char *noun = line->words[0];
    g_autofree char *prefix = g_strconcat(noun, " ", NULL);
    g_autoptr(GString) choices = g_string_new(NULL);
    for (const Verb *verb = verbs; verb->name; verb++) {
        bool has_noun = g_str_has_prefix(verb->name, prefix);
        const char *rest = verb->name + (has_noun ? strlen(prefix) : 0);
        if (has_noun ? g_strcmp0(rest, line->words[1]) == 0 : verb_count_words(verb) == 1 && g_str_equal(rest, noun)) {
            *ret = verb;
            return 0;
        }
        if (has_noun)
            g_string_append_printf(choices, "%s%s", choices->len > 0 ? ", " : "", rest);
    }
    if (choices->len > 0)
        return status_invalid(status, "'%s' must be followed by one of: %s", noun, choices->str);
    return status_invalid(status, "Unknown command '%s'", noun);
}

int verb_check_usage(const Verb *verb, const CommandLine *line, Status *status) {
    size_t n_arguments = line->n_words - verb_count_words(verb);
    if (n_arguments < verb->min_arguments || n_arguments > verb->max_arguments)
        return status_invalid(status, "Too %s arguments for '%s%s%s'",
                              n_arguments < verb->min_arguments ? "few" : "many", verb->name, *verb->usage ? " " : "",
                              verb->usage);
    OptionSet foreign = line->given & ~(OPTIONS_COMMON | verb->options);
    if (foreign)
        return status_invalid(status, "'%s' does not take --%s", verb->name, options_first_name(foreign));
    if (verb->needs_one_of && !(line->given & verb->needs_one_of)) {
        g_autoptr(GString) names = g_string_new(NULL);
        for (OptionSet rest = verb->needs_one_of; rest; rest &= rest - 1)
            g_string_append_printf(names, "%s--%s", names->len > 0 ? " or " : "", options_first_name(rest));
        return status_invalid(status, "'%s' needs %s", verb->name, names->str);
    }
    if (line->graph && (line->saved_model || line->tags))
        return status_invalid(status, "--graph does not go with --%s", line->saved_model ? "saved-model" : "tags");
    if (line->host && line->instance)
        return status_invalid(status, "Give either --host or --instance");
    if (!line->host && tls_is_wanted(&line->tls))
        return status_invalid(status, "TLS needs --host");
    return 0;
}

static void print_verbs(const char *heading, bool changes) {
    printf("\n%s:\n", heading);
    for (const Verb *verb = verbs; verb->name; verb++)
        if (verb->changes == changes)
            printf("  %s %-*s%s\n", verb->name, USAGE_WIDTH - (int)strlen(verb->name), verb->usage, verb->summary);
}

void verb_print_help(const Verb *verb) {
    if (verb) {
        printf("Usage: flowctl [OPTION...] %s %s\n\n%s.\n", verb->name, verb->usage, verb->summary);
    } else {
        puts("Usage: flowctl [OPTION...] COMMAND\n\nInspect and control a flowd task.");
        print_verbs("Commands that look", false);
        print_verbs("Commands that change", true);
    }
    puts("\nOptions:");
    options_print_help(verb ? verb->options : 0);
    options_print_help(OPTIONS_COMMON);
    puts("\nSee flowctl(1) for examples and exit statuses.");
}
