/* flowctl: parse the command line, choose a transport, run one verb and print what it leaves. */
#include <errno.h>
#include <locale.h>
#include <string.h>

#include "common/text.h"
#include "ctl/complete.h"
#include "ctl/output.h"
#include "ctl/verb-table.h"

#define DEFAULT_TIMEOUT_SECONDS 30
#define TIME_TO_EXPLAIN_SECONDS 3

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

static void print_result(const Verb *verb, const CommandLine *line, json_t *result) {
    if (line->given & OPTION(JSON))
        output_json(result);
    else if (verb->only_key)
        output_value(json_object_get(result, verb->only_key));
    else
        output_tables(result);
}

static double choose_timeout(const Verb *verb, const CommandLine *line) {
    if (line->given & OPTION(TIMEOUT))
        return line->timeout_seconds;
    if (!(verb->options & OPTION(SECONDS)))
        return verb->may_take_long || (line->given & OPTION(WAIT)) ? 0 : DEFAULT_TIMEOUT_SECONDS;
    /* No verb watches for longer than the default timeout unless it is told to. */
    return (line->seconds > 0 ? line->seconds : DEFAULT_TIMEOUT_SECONDS) + DEFAULT_TIMEOUT_SECONDS;
}

static int dispatch(const Verb *verb, const CommandLine *line, Transport *transport, Arena *arena, Status *status) {
    Invocation invocation = {line,
                             line->words + verb_count_words(verb),
                             line->n_words - verb_count_words(verb),
                             transport,
                             arena,
                             choose_timeout(verb, line)};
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
    if (argc > 2 && g_str_equal(argv[1], "--complete")) {
        complete(argc - 1, argv + 1);
        return EXIT_DONE;
    }
    _cleanup_(command_line_clear) CommandLine line = {0};
    if (command_line_parse(&line, argc, argv, status) < 0)
        return EXIT_USAGE;
    if (line.given & OPTION(VERSION)) {
        puts("flowctl " PACKAGE_VERSION);
        return EXIT_DONE;
    }
    const Verb *verb = NULL;
    bool found = verb_find(&line, &verb, status) == 0;
    if (line.given & OPTION(HELP)) {
        verb_print_help(verb);
        return EXIT_DONE;
    }
    if (!found || verb_check_usage(verb, &line, status) < 0)
        return EXIT_USAGE;
    ARENA(arena);
    double timeout = choose_timeout(verb, &line);
    timeout += timeout > 0 && verb->task_times_out ? TIME_TO_EXPLAIN_SECONDS : 0;
    Transport *transport = verb->needs_no_task ? NULL : transport_for(&line, timeout, &arena, status);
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
