/* flowctl's options. */
#pragma once

#include <stdio.h>

#include "common/tls-identity.h"

typedef enum Option {
    OPTION_INSTANCE,
    OPTION_HOST,
    OPTION_TLS_CA,
    OPTION_TLS_CERT,
    OPTION_TLS_KEY,
    OPTION_JSON,
    OPTION_TIMEOUT,
    OPTION_YES,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_GRAPH,
    OPTION_SAVED_MODEL,
    OPTION_TAGS,
    OPTION_SIGNATURE,
    OPTION_FEED,
    OPTION_FETCH,
    OPTION_TARGET,
    OPTION_REPEAT,
    OPTION_SECONDS,
    OPTION_STEPS,
    OPTION_DEVICE,
    OPTION_GROUP,
    OPTION_TASKS,
    OPTION_WAIT,
    OPTION_OVERWRITE,
    OPTION_FILE,
    OPTION_COUNT,
} Option;

typedef uint32_t OptionSet;
#define OPTION(name) ((OptionSet)1 << OPTION_##name)
/* Those that every verb takes. */
#define OPTIONS_COMMON (OPTION(GRAPH) - 1)

/* Starts as {0}. The strings are argv's. */
typedef struct CommandLine {
    OptionSet given;
    const char *instance, *host, *graph, *saved_model, *tags, *signature, *device, *group, *tasks, *file;
    TlsFiles tls;
    double timeout_seconds;
    double seconds; /* 0 unless given, like `steps`. */
    guint64 repeat, steps;
    GPtrArray *feeds, *fetches, *targets;
    /* All that is not an option: the verb and its arguments. */
    char **words;
    size_t n_words;
} CommandLine;

int command_line_parse(CommandLine *line, int argc, char **argv, Status *status);
void command_line_clear(CommandLine *line);

/* The long name of the first option of a set that is not empty. */
const char *options_first_name(OptionSet options);
void options_print_help(OptionSet options);
