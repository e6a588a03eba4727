/* flowctl: parse the command line, choose a transport, run one verb and print what it leaves. */
#include <errno.h>
#include <locale.h>
#include <string.h>

#include "common/text.h"
#include "ctl/output.h"
#include "ctl/verb.h"

#define ANY SIZE_MAX
#define DEFAULT_TIMEOUT_SECONDS 30

/* Listed in flowctl(1). */
typedef enum ExitStatus {
    EXIT_DONE,
    EXIT_FAILED,
    EXIT_USAGE,
    EXIT_UNREACHABLE,
    EXIT_NOT_FOUND,
    EXIT_REFUSED,
    EXIT_TIMED_OUT,
    EXIT_UNSUPPORTED,
} ExitStatus;

typedef struct Verb {
    const char *name, *usage, *summary;
    size_t min_arguments, max_arguments;
    VerbHandler *handler;
    OptionSet options;      /* Beyond the common ones. */
    OptionSet needs_one_of; /* Of those. */
    bool may_take_long;     /* No timeout unless the user sets one. */
    bool needs_no_task;
    const char *only_key; /* Printed alone instead of a table, for $(flowctl ...). */
} Verb;

static const Verb verbs[] = {
    {"status", "", "Show the task and its cluster", 0, 0, verb_status},
    {"top", "", "Watch steps, latency, traffic and the hottest ops", 0, 0, verb_top,
     .options = OPTION(SECONDS) | OPTION(REPEAT)},
    {"trace", "FILE", "Save a timeline of the next steps, for Perfetto", 1, 1, verb_trace,
     .options = OPTION(SECONDS) | OPTION(STEPS)},
    {"step list", "", "List the cluster's steps, and what they wait for", 0, 0, verb_step_list},
    {"step show", "ID", "Follow a step's wait to its root cause", 1, 1, verb_step_show},
    {"step cancel", "ID", "Cancel a step on all its tasks", 1, 1, verb_step_cancel},
    {"device list", "", "List the cluster's devices", 0, 0, verb_device_list},
    {"ops", "", "List the ops that the task can run", 0, 0, verb_ops},
    {"session list", "", "List the open sessions", 0, 0, verb_session_list},
    {"session show", "HANDLE", "Show a session's plans and blocked ops", 1, 1, verb_session_show},
    {"session create", "--graph FILE", "Open a session and print its handle", 0, 0, verb_session_create,
     .options = OPTION(GRAPH), .needs_one_of = OPTION(GRAPH), .may_take_long = true, .only_key = "session_handle"},
    {"session run", "HANDLE OPTION...", "Run a step, with .npy files in and out", 1, 1, verb_session_run,
     .options = OPTION(FEED) | OPTION(FETCH) | OPTION(TARGET) | OPTION(REPEAT),
     .needs_one_of = OPTION(FETCH) | OPTION(TARGET), .may_take_long = true},
    {"session close", "HANDLE", "Close a session and cancel its steps", 1, 1, verb_session_close},
    {"session reset", "[CONTAINER...]", "Close all sessions and empty containers", 0, ANY, verb_session_reset},
    {"container list", "", "List the containers of variables and queues", 0, 0, verb_container_list},
    {"container show", "[CONTAINER]", "Show what a container holds", 0, 1, verb_container_show},
    {"container dump", "[CONTAINER] NAME FILE", "Save a variable as .npy", 2, 3, verb_container_dump,
     .options = OPTION(DEVICE), .may_take_long = true},
    {"container reset", "[CONTAINER]", "Empty a container on this task", 0, 1, verb_container_reset},
    {"graph check", "FILE", "List what flowd cannot run of a graph or SavedModel", 1, 1, verb_graph_check,
     .needs_no_task = true},
};

static size_t count_words(const Verb *verb) {
    return strchr(verb->name, ' ') ? 2 : 1;
}

static int find_verb(const CommandLine *line, const Verb **ret, Status *status) {
    if (line->n_words == 0)
        return status_invalid(status, "A command is missing");
    const char *noun = line->words[0];
    g_autofree char *prefix = g_strconcat(noun, " ", NULL);
    g_autoptr(GString) choices = g_string_new(NULL);
    for (const Verb *verb = verbs; verb < verbs + G_N_ELEMENTS(verbs); verb++) {
        bool has_noun = g_str_has_prefix(verb->name, prefix);
        const char *rest = verb->name + (has_noun ? strlen(prefix) : 0);
        if (has_noun ? g_strcmp0(rest, line->words[1]) == 0 : count_words(verb) == 1 && g_str_equal(rest, noun)) {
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

static int check_usage(const Verb *verb, const CommandLine *line, Status *status) {
    size_t n_arguments = line->n_words - count_words(verb);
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
    if (line->host && line->instance)
        return status_invalid(status, "Give either --host or --instance");
    if (!line->host && tls_is_wanted(&line->tls))
        return status_invalid(status, "TLS needs --host");
    return 0;
}

/* `verb` is NULL for the overview. */
static void print_help(const Verb *verb) {
    if (verb) {
        printf("Usage: flowctl [OPTION...] %s %s\n\n%s.\n", verb->name, verb->usage, verb->summary);
    } else {
        puts("Usage: flowctl [OPTION...] COMMAND\n\nInspect and control a flowd task.\n\nCommands:");
        for (size_t i = 0; i < G_N_ELEMENTS(verbs); i++)
            printf("  %s %-*s%s\n", verbs[i].name, 37 - (int)strlen(verbs[i].name), verbs[i].usage, verbs[i].summary);
    }
    puts("\nOptions:");
    options_print_help(verb ? verb->options : 0);
    options_print_help(OPTIONS_COMMON);
    puts("\nSee flowctl(1) for examples and exit statuses.");
}

static void print_result(const Verb *verb, const CommandLine *line, json_t *result) {
    if (line->given & OPTION(JSON))
        output_json(result);
    else if (verb->only_key)
        output_value(json_object_get(result, verb->only_key));
    else
        output_tables(result);
}

static Transport *connect_to_task(const Verb *verb, const CommandLine *line, Arena *arena, Status *status) {
    /* No verb watches for longer than the default timeout unless it is told to. */
    double watching = !(verb->options & OPTION(SECONDS)) ? 0
                      : line->seconds > 0                ? line->seconds
                                                         : DEFAULT_TIMEOUT_SECONDS;
    double timeout_seconds = verb->may_take_long ? 0 : watching + DEFAULT_TIMEOUT_SECONDS;
    if (line->given & OPTION(TIMEOUT))
        timeout_seconds = line->timeout_seconds;
    return line->host ? transport_grpc_new(line->host, &line->tls, timeout_seconds, arena, status)
                      : transport_bus_new(line->instance, timeout_seconds, arena, status);
}

static int dispatch(const Verb *verb, const CommandLine *line, Transport *transport, Arena *arena, Status *status) {
    Invocation invocation = {line, line->words + count_words(verb), line->n_words - count_words(verb), transport,
                             arena};
    int outcome = verb->handler(&invocation, status);
    if (invocation.result)
        print_result(verb, line, invocation.result);
    json_decref(invocation.result);
    return outcome;
}

static ExitStatus exit_status_for(const Verb *verb, StatusCode code) {
    switch (code) {
    case STATUS_UNIMPLEMENTED: return verb->handler == verb_graph_check ? EXIT_UNSUPPORTED : EXIT_FAILED;
    case STATUS_UNAVAILABLE: return EXIT_UNREACHABLE;
    case STATUS_NOT_FOUND: return EXIT_NOT_FOUND;
    case STATUS_PERMISSION_DENIED:
    case STATUS_UNAUTHENTICATED: return EXIT_REFUSED;
    case STATUS_DEADLINE_EXCEEDED: return EXIT_TIMED_OUT;
    default: return EXIT_FAILED;
    }
}

static ExitStatus run(int argc, char **argv, Status *status) {
    _cleanup_(command_line_clear) CommandLine line = {0};
    if (command_line_parse(&line, argc, argv, status) < 0)
        return EXIT_USAGE;
    if (line.given & OPTION(VERSION)) {
        puts("flowctl " PACKAGE_VERSION);
        return EXIT_DONE;
    }
    const Verb *verb = NULL;
    bool found = find_verb(&line, &verb, status) == 0;
    if (line.given & OPTION(HELP)) {
        print_help(verb);
        return EXIT_DONE;
    }
    if (!found || check_usage(verb, &line, status) < 0)
        return EXIT_USAGE;
    ARENA(arena);
    Transport *transport = verb->needs_no_task ? NULL : connect_to_task(verb, &line, &arena, status);
    if (!transport && !verb->needs_no_task)
        return !line.host && status->code == STATUS_INVALID_ARGUMENT ? EXIT_USAGE : exit_status_for(verb, status->code);
    return dispatch(verb, &line, transport, &arena, status) < 0 ? exit_status_for(verb, status->code) : EXIT_DONE;
}

int main(int argc, char **argv) {
    /* All our text is UTF-8, and libsmartcols 2.38 loops for ever on text that its locale cannot decode. */
    setlocale(LC_CTYPE, "C.UTF-8");
    STATUS(status);
    ExitStatus exit_status = run(argc, argv, &status);
    if ((fflush(stdout) != 0 || ferror(stdout)) && exit_status == EXIT_DONE) {
        status_set(&status, STATUS_UNKNOWN, "Cannot write the output: %s", g_strerror(errno));
        exit_status = EXIT_FAILED;
    }
    if (exit_status != EXIT_DONE) {
        g_autofree char *message = text_escape(status.message);
        fprintf(stderr, "flowctl: %s\n%s", message, exit_status == EXIT_USAGE ? "Try 'flowctl --help'.\n" : "");
    }
    return (int)exit_status;
}
