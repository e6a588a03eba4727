#include "ctl/complete.h"

#include "ctl/verb-table.h"

/* The user's shell waits meanwhile. */
#define TIMEOUT_SECONDS 2
/* Clients choose names, and a shell would act on the other characters. */
#define HARMLESS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_./"

/* Where the values for a word of a verb's usage come from. */
static const struct {
    const char *placeholder;
    VerbHandler *lister;
    const char *list, *key;
} sources[] = {
    {"HANDLE", verb_session_list, "sessions", "handle"},
    {"CONTEXT", verb_context_list, "contexts", "handle"},
    {"ID", verb_step_list, "running", "id"},
    {"GROUP", verb_collective_list, "pending", "group"},
    {"INSTANCE", verb_collective_list, "pending", "instance"},
    {"CONTAINER", verb_container_list, "containers", "name"},
    {"NAME", verb_container_show, "resources", "name"},
    {"BARRIER", verb_barrier_list, "open", "id"},
    {"KEY", verb_key_list, "keys", "key"},
    {"DIRECTORY", verb_key_list, "keys", "key"},
    {"TASK", verb_task_list, "tasks", "task"},
    {"SIGNATURE", verb_session_signatures, "signatures", "signature"},
};

static void offer(const char *candidate, const char *typed) {
    if (candidate && g_str_has_prefix(candidate, typed) && !candidate[strspn(candidate, HARMLESS)])
        puts(candidate);
}

static void offer_value(const json_t *value, const char *typed) {
    g_autofree char *number = g_strdup_printf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    const char *text = json_is_integer(value) ? number : json_string_value(value);
    /* A shell would split a task's full name at its colons. */
    g_auto(GStrv) parts = text && g_str_has_prefix(text, "/job:") ? g_strsplit_set(text, "/:", 0) : NULL;
    g_autofree char *task = parts && g_strv_length(parts) == 7 ? g_strdup_printf("%s-%s", parts[2], parts[6]) : NULL;
    offer(task ?: text, typed);
}

static void offer_instances(const char *typed) {
    STATUS(ignored);
    g_auto(GStrv) instances = transport_bus_instances(&ignored);
    for (char **instance = instances; instance && *instance; instance++)
        offer(*instance, typed);
}

static void offer_options(OptionSet options, const char *typed) {
    for (; options; options &= options - 1) {
        g_autofree char *option = g_strconcat("--", options_first_name(options), NULL);
        offer(option, typed);
    }
}

static void offer_verbs(const CommandLine *line, const char *typed) {
    g_autoptr(GHashTable) offered = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (const Verb *verb = verbs; verb->name; verb++) {
        g_auto(GStrv) words = g_strsplit(verb->name, " ", 2);
        bool fits = line->n_words == 0 || (line->n_words == 1 && words[1] && g_str_equal(words[0], line->words[0]));
        if (fits && g_hash_table_add(offered, g_strdup(words[line->n_words])))
            offer(words[line->n_words], typed);
    }
}

static void offer_from_task(const char *placeholder, Invocation invocation, const char *typed) {
    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++) {
        if (!strstr(placeholder, sources[i].placeholder))
            continue;
        STATUS(ignored);
        if (!(invocation.transport = transport_for(invocation.options, TIMEOUT_SECONDS, invocation.arena, &ignored)) ||
            sources[i].lister(&invocation, &ignored) < 0)
            return;
        const json_t *rows = json_object_get(invocation.result, sources[i].list);
        for (size_t row = 0; row < json_array_size(rows); row++)
            offer_value(json_object_get(json_array_get(rows, row), sources[i].key), typed);
        json_decref(invocation.result);
    }
}

static void offer_argument(const Verb *verb, const CommandLine *line, const char *typed) {
    size_t position = line->n_words - verb_count_words(verb);
    g_auto(GStrv) usage = g_strsplit(verb->usage, " ", 0);
    ARENA(arena);
    if (position < verb->max_arguments)
        offer_from_task(
            usage[MIN(position, g_strv_length(usage) - 1)],
            (Invocation){line, line->words + verb_count_words(verb), position, .arena = &arena, TIMEOUT_SECONDS},
            typed);
}

void complete(int argc, char **argv) {
    const char *typed = g_steal_pointer(&argv[--argc]), *previous = argv[argc - 1];
    if (g_str_equal(previous, "-i") || g_str_equal(previous, "--instance")) {
        offer_instances(typed);
        return;
    }
    bool wants_signature = g_str_equal(previous, "--signature");
    if (wants_signature)
        argv[--argc] = NULL;
    if (g_str_equal(previous, "--group")) {
        for (const char **group = (const char *[]){"cluster", "jax", "tensorflow", NULL}; *group; group++)
            offer(*group, typed);
        return;
    }
    /* This fails if the word is the value of an option, among other things. */
    STATUS(ignored);
    _cleanup_(command_line_clear) CommandLine line = {0};
    if (command_line_parse(&line, argc, argv, &ignored) < 0)
        return;
    const Verb *verb = NULL;
    verb_find(&line, &verb, &ignored);
    ARENA(arena);
    if (wants_signature && verb && line.n_words > verb_count_words(verb))
        offer_from_task("SIGNATURE", (Invocation){&line, line.words + verb_count_words(verb), 1, .arena = &arena},
                        typed);
    else if (wants_signature)
        return;
    else if (typed[0] == '-')
        offer_options(OPTIONS_COMMON | (verb ? verb->options : 0), typed);
    else if (verb)
        offer_argument(verb, &line, typed);
    else
        offer_verbs(&line, typed);
}
