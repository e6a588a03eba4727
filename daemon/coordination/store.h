/* The leader's records in an SQLite file. One thread at a time may use a store. */
#pragma once

#include "common/status.h"

#define STORE_FILE "coordination.db"
#define STORE_SCHEMA_VERSION 1

typedef struct Store Store;

typedef struct Change {
    const char *group; /* Static. */
    char *name;        /* It begins with an ASCII character, and a prefix also ends with one. */
    GBytes *value;     /* NULL removes the record. */
    bool is_prefix;    /* Removes every record whose name begins with `name`. */
} Change;

GArray *changes_new(void);

/* Touches no file. */
Store *store_new(const char *directory);
void store_free(Store *store);

typedef int (*RecordVisitor)(void *context, const char *group, const char *name, GBytes *value, Status *status);
/* If there is a file, checks it and visits its records, in order. A file that fails is left as it is. */
int store_load(Store *store, RecordVisitor visit, void *context, Status *status);
/* Makes the file, unless it is open already. */
int store_prepare(Store *store, Status *status);
/* All or nothing. The first commit makes the file. One that has failed may be made again. */
int store_commit(Store *store, const GArray *changes, Status *status);
