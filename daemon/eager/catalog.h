/* The functions that a context's clients have registered, and the routines that have been compiled from them or from
 * single ops. A function is stored unchecked, since every task gets all of them, needed or not. Thread-safe. */
#pragma once

#include "daemon/eager/routine.h"

typedef struct Catalog Catalog;

Catalog *catalog_new(void);
void catalog_free(Catalog *catalog);

/* `memory` is the Object that holds the message. */
int catalog_register(Catalog *catalog, const RegisterFunctionOp *registration, void *memory, Status *status);
int catalog_remove(Catalog *catalog, const char *name, Status *status);
size_t catalog_count(Catalog *catalog);

/* A new reference, or NULL if it has not been compiled yet. */
Routine *catalog_cached(Catalog *catalog, const RoutineSpec *spec);
Routine *catalog_compile(Catalog *catalog, const RoutineSpec *spec, Status *status);
/* For a new view, in which other tasks may have restarted. */
void catalog_drop_routines(Catalog *catalog);
/* References to the cached routines. */
GPtrArray *catalog_routines(Catalog *catalog);
