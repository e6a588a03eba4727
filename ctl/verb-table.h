/* Every verb, with what its usage, its help and its completion are made from. */
#pragma once

#include "ctl/verb.h"

typedef struct Verb {
    const char *name, *usage, *summary;
    size_t min_arguments, max_arguments;
    VerbHandler *handler;
    OptionSet options;      /* Beyond the common ones. */
    OptionSet needs_one_of; /* Of those. */
    bool changes;           /* Otherwise it only looks. */
    bool may_take_long;     /* No timeout unless the user sets one. */
    bool task_times_out;    /* The task is told the timeout, and can say what it was waiting for. */
    bool needs_no_task;
    const char *only_key; /* Printed alone instead of a table, for $(flowctl ...). */
} Verb;

/* Ends with an empty row. */
extern const Verb verbs[];

/* The verb that the line's words begin with. */
int verb_find(const CommandLine *line, const Verb **ret, Status *status);
size_t verb_count_words(const Verb *verb);
int verb_check_usage(const Verb *verb, const CommandLine *line, Status *status);
/* `verb` is NULL for the overview. */
void verb_print_help(const Verb *verb);
