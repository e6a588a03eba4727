#include "ctl/command-line.h"

#include <getopt.h>
#include <string.h>

#define TIMEOUT_SECONDS_MAX 1e9
#define COUNT_MAX 100000000
/* getopt_long() returns this plus the Option, which no letter can be mistaken for. */
#define LONG_OPTION_BASE 256

static const struct {
    const char *name;
    char letter;
    const char *argument, *help;
} option_table[OPTION_COUNT] = {
    [OPTION_INSTANCE] = {"instance", 'i', "JOB-INDEX", "The task on this host to talk to, if it has several"},
    [OPTION_HOST] = {"host", 'H', "HOST:PORT", "Talk to this task, over gRPC instead of D-Bus"},
    [OPTION_TLS_CA] = {"tls-ca", 0, "FILE", "With --host: use mutual TLS, and trust these authorities"},
    [OPTION_TLS_CERT] = {"tls-cert", 0, "FILE", "Your certificate"},
    [OPTION_TLS_KEY] = {"tls-key", 0, "FILE", "Its private key"},
    [OPTION_JSON] = {"json", 'j', NULL, "Print JSON instead of tables"},
    [OPTION_TIMEOUT] = {"timeout", 0, "SECONDS", "Give up on a call after this long; 0 means never"},
    [OPTION_YES] = {"yes", 'y', NULL, "Do not ask before ending or discarding something"},
    [OPTION_HELP] = {"help", 'h', NULL, "Show this help, or that of a command"},
    [OPTION_VERSION] = {"version", 0, NULL, "Show the version"},
    [OPTION_GRAPH] = {"graph", 0, "FILE", "The graph, as a binary GraphDef"},
    [OPTION_SAVED_MODEL] = {"saved-model", 0, "DIR", "Load this SavedModel, from a data directory of the task"},
    [OPTION_TAGS] = {"tags", 0, "TAG,...", "Which of its graphs; by default the only one, or 'serve'"},
    [OPTION_SIGNATURE] = {"signature", 0, "NAME", "Run this signature, and call tensors by its names"},
    [OPTION_FEED] = {"feed", 0, "TENSOR=FILE", "Feed a tensor from a .npy file (repeatable)"},
    [OPTION_FETCH] = {"fetch", 0, "TENSOR[=FILE]", "Print a tensor, or save it as .npy (repeatable)"},
    [OPTION_TARGET] = {"target", 0, "NODE", "Run a node for its effect (repeatable)"},
    [OPTION_REPEAT] = {"repeat", 0, "COUNT", "Do it this many times"},
    [OPTION_SECONDS] = {"seconds", 0, "SECONDS", "Watch for this long"},
    [OPTION_STEPS] = {"steps", 0, "COUNT", "Stop after this many steps"},
    [OPTION_DEVICE] = {"device", 0, "DEVICE", "The variable's device, such as CPU:1"},
    [OPTION_GROUP] = {"group", 0, "GROUP", "cluster, or the coordinated job: tensorflow or jax"},
    [OPTION_TASKS] = {"tasks", 0, "TASKS", "Expect only these jobs or tasks, as in worker,ps-0"},
    [OPTION_WAIT] = {"wait", 0, NULL, "Wait until the key is set"},
    [OPTION_OVERWRITE] = {"overwrite", 0, NULL, "Replace the value if the key has one"},
    [OPTION_FILE] = {"file", 0, "FILE", "The value is in this file, or goes there"},
};

static int parse_host(const char *text, const char **ret, Status *status) {
    const char *host = g_str_has_prefix(text, "grpc://") ? text + strlen("grpc://") : text;
    const char *colon = strrchr(host, ':');
    if (!colon || colon == host || !g_ascii_string_to_unsigned(colon + 1, 10, 1, UINT16_MAX, NULL, NULL))
        return status_invalid(status, "--host must be HOST:PORT with a port from 1 to 65535, not '%s'", text);
    if (strchr(host, ':') != colon && !(host[0] == '[' && colon[-1] == ']'))
        return status_invalid(status, "--host must be HOST:PORT or [IPV6]:PORT, not '%s'", text);
    *ret = host;
    return 0;
}

static int parse_seconds(Option option, const char *text, double *ret, Status *status) {
    char *end;
    double seconds = g_ascii_strtod(text, &end);
    if (end == text || *end || !(seconds >= 0 && seconds <= TIMEOUT_SECONDS_MAX) ||
        (seconds == 0 && option != OPTION_TIMEOUT))
        return status_invalid(status, "--%s must be a number of seconds, not '%s'", option_table[option].name, text);
    *ret = seconds;
    return 0;
}

static int parse_count(Option option, const char *text, guint64 *ret, Status *status) {
    if (!g_ascii_string_to_unsigned(text, 10, 1, COUNT_MAX, ret, NULL))
        return status_invalid(status, "--%s must be a count from 1 to %d, not '%s'", option_table[option].name,
                              COUNT_MAX, text);
    return 0;
}

static int add_binding(GPtrArray *list, Option option, char *text, Status *status) {
    const char *equals = strchr(text, '=');
    if (!*text || equals == text || (equals ? !equals[1] : option == OPTION_FEED))
        return status_invalid(status, "--%s takes %s, not '%s'", option_table[option].name,
                              option_table[option].argument, text);
    g_ptr_array_add(list, text);
    return 0;
}

static int store(CommandLine *line, Option option, char *value, Status *status) {
    line->given |= (OptionSet)1 << option;
    switch (option) {
    case OPTION_HOST: return parse_host(value, &line->host, status);
    case OPTION_TLS_CA: line->tls.ca = value; break;
    case OPTION_TLS_CERT: line->tls.certificate = value; break;
    case OPTION_TLS_KEY: line->tls.key = value; break;
    case OPTION_SECONDS: return parse_seconds(option, value, &line->seconds, status);
    case OPTION_TIMEOUT: return parse_seconds(option, value, &line->timeout_seconds, status);
    case OPTION_INSTANCE: line->instance = value; break;
    case OPTION_DEVICE: line->device = value; break;
    case OPTION_GROUP: line->group = value; break;
    case OPTION_TASKS: line->tasks = value; break;
    case OPTION_FILE: line->file = value; break;
    case OPTION_GRAPH: line->graph = value; break;
    case OPTION_SAVED_MODEL: line->saved_model = value; break;
    case OPTION_TAGS: line->tags = value; break;
    case OPTION_SIGNATURE: line->signature = value; break;
    case OPTION_FEED: return add_binding(line->feeds, option, value, status);
    case OPTION_FETCH: return add_binding(line->fetches, option, value, status);
    case OPTION_TARGET: g_ptr_array_add(line->targets, value); break;
    case OPTION_REPEAT: return parse_count(option, value, &line->repeat, status);
    case OPTION_STEPS: return parse_count(option, value, &line->steps, status);
    default: break;
    }
    return 0;
}

/* OPTION_COUNT if there is none. */
static Option option_from_getopt(int code) {
    Option option = 0;
    while (option < OPTION_COUNT && code != LONG_OPTION_BASE + (int)option &&
           !(code && code == option_table[option].letter))
        option++;
    return option;
}

static int refuse(const char *word, Status *status) {
    Option option = option_from_getopt(optopt);
    if (option < OPTION_COUNT)
        return status_invalid(status, "--%s takes %s", option_table[option].name,
                              option_table[option].argument ?: "no value");
    if (optopt)
        return status_invalid(status, "Unknown option '-%c'", optopt);
    return status_invalid(status, "Unknown option '%s'", word);
}

int command_line_parse(CommandLine *line, int argc, char **argv, Status *status) {
    struct option long_options[OPTION_COUNT + 1] = {0};
    g_autoptr(GString) letters = g_string_new(NULL);
    for (Option option = 0; option < OPTION_COUNT; option++) {
        bool has_value = option_table[option].argument;
        long_options[option] = (struct option){option_table[option].name, has_value ? required_argument : no_argument,
                                               NULL, LONG_OPTION_BASE + option};
        if (option_table[option].letter)
            g_string_append_printf(letters, "%c%s", option_table[option].letter, has_value ? ":" : "");
    }

    line->repeat = 1;
    line->feeds = g_ptr_array_new();
    line->fetches = g_ptr_array_new();
    line->targets = g_ptr_array_new();
    opterr = 0;
    for (int code; (code = getopt_long(argc, argv, letters->str, long_options, NULL)) >= 0;)
        TRY(code == '?' ? refuse(argv[optind - 1], status) : store(line, option_from_getopt(code), optarg, status));
    line->words = argv + optind;
    line->n_words = argc - optind;
    return 0;
}

void command_line_clear(CommandLine *line) {
    g_clear_pointer(&line->feeds, g_ptr_array_unref);
    g_clear_pointer(&line->fetches, g_ptr_array_unref);
    g_clear_pointer(&line->targets, g_ptr_array_unref);
}

const char *options_first_name(OptionSet options) {
    return option_table[__builtin_ctz(options)].name;
}

void options_print_help(OptionSet options) {
    for (Option option = 0; option < OPTION_COUNT; option++) {
        if (!(options >> option & 1))
            continue;
        char letter = option_table[option].letter;
        g_autofree char *usage =
            g_strdup_printf("--%s %s", option_table[option].name, option_table[option].argument ?: "");
        printf("  %s%-24s%s\n", letter ? (char[]){'-', letter, ',', ' ', 0} : "    ", usage, option_table[option].help);
    }
}
