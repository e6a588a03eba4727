/* One row of the table of settings, and how text becomes its value. */
#pragma once

#include "common/status.h"

typedef enum SettingKind {
    SETTING_TEXT,    /* char * */
    SETTING_PATH,    /* char *. In a file, a relative path starts from that file's directory. */
    SETTING_LIST,    /* char **. Each use adds items, with commas or spaces between them. */
    SETTING_PATHS,   /* char **. Each use adds one path. */
    SETTING_FLAG,    /* bool */
    SETTING_INTEGER, /* int64_t */
    SETTING_BYTES,   /* int64_t */
    SETTING_NUMBER,  /* double */
} SettingKind;

typedef enum SettingScope {
    AT_START,     /* A flag and a key in flowd.conf. A change takes a restart. */
    RELOADABLE,   /* The same, but a reload applies a change. */
    COMMAND_LINE, /* Only a flag. */
} SettingScope;

typedef struct Setting {
    const char *name;
    SettingKind kind;
    size_t offset;
    const char *placeholder, *help;
    double least, most;
    SettingScope scope;
    /* Optional. Gets a text or each item of a list, and is negative if that is bad. */
    int (*check)(const char *text, Status *status);
} Setting;

/* `file` is where the text stands, or NULL for a flag. In a file, an empty text empties a text or a list. Only a
 * SETTING_FLAG may have no text. */
int setting_assign(const Setting *setting, void *settings, const char *text, const char *file, Status *status);
bool setting_equal(const Setting *setting, const void *a, const void *b);
void setting_swap(const Setting *setting, void *a, void *b);
void setting_clear(const Setting *setting, void *settings);
