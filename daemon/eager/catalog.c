#include "daemon/eager/catalog.h"

#include "common/memory.h"
#include "daemon/eager/identity.h"
#include "kernels/function.h"

/* For one function, and for all single ops together. A cache that is full starts afresh. */
#define CACHED_ROUTINES_MAX 1024

/* A registered function. All single ops share one without a definition. */
typedef struct Entry {
    Object object;
    void *memory;
    const RegisterFunctionOp *registration;
    int n_registrations;
    KernelCache *kernels; /* These outlast the routines, so that a seeded op never repeats itself. */
    GHashTable *routines; /* By their identity. */
} Entry;

struct Catalog {
    GMutex lock; /* Also for the entries' routines. */
    GHashTable *functions;
    Entry *ops;
};

static void identity_free(void *identity) {
    g_string_free(identity, TRUE);
}

static GHashTable *routine_table_new(void) {
    return g_hash_table_new_full((GHashFunc)g_string_hash, (GEqualFunc)g_string_equal, identity_free, object_unref);
}

static void entry_destroy(Object *object) {
    Entry *entry = (Entry *)object;
    g_hash_table_unref(entry->routines);
    object_unref(entry->kernels);
    object_unref(entry->memory);
    g_free(entry);
}

static Entry *entry_new(const RegisterFunctionOp *registration, void *memory) {
    Entry entry = {{1, entry_destroy}, object_ref(memory), registration, 1, kernel_cache_new(), routine_table_new()};
    return g_memdup2(&entry, sizeof entry);
}

Catalog *catalog_new(void) {
    Catalog *catalog = g_new0(Catalog, 1);
    catalog->functions = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, object_unref);
    catalog->ops = entry_new(NULL, NULL);
    return catalog;
}

void catalog_free(Catalog *catalog) {
    g_hash_table_destroy(catalog->functions);
    object_unref(catalog->ops);
    g_free(catalog);
}

/* The lock is held. Releasing a routine may take long, so the caller releases the result after the lock. */
static GHashTable *retire_routines(Entry *entry) {
    GHashTable *retired = entry->routines;
    entry->routines = routine_table_new();
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, retired);
    for (Routine *routine; g_hash_table_iter_next(&iterator, NULL, (void **)&routine);)
        routine->retired = true;
    return retired;
}

int catalog_register(Catalog *catalog, const RegisterFunctionOp *registration, void *memory, Status *status) {
    const FunctionDef *def = registration->function_def;
    if (!def || !def->signature)
        return status_invalid(status, "A function cannot be registered without a signature");
    TRY(memory_check(status));
    LOCKED(&catalog->lock);
    Entry *entry = g_hash_table_lookup(catalog->functions, def->signature->name);
    if (!entry)
        g_hash_table_insert(catalog->functions, (char *)def->signature->name, entry_new(registration, memory));
    else if (functions_identical(entry->registration->function_def, def))
        entry->n_registrations++;
    else
        return status_invalid(status, "A different function is already registered as '%s'", def->signature->name);
    return 0;
}

int catalog_remove(Catalog *catalog, const char *name, Status *status) {
    _unref_ Entry *entry = NULL;
    g_autoptr(GHashTable) retired = NULL;
    LOCKED(&catalog->lock);
    if (!(entry = object_ref(g_hash_table_lookup(catalog->functions, name))))
        return status_invalid(status, "The function '%s' cannot be removed, as it is not registered", name);
    if (--entry->n_registrations == 0) {
        retired = retire_routines(entry);
        g_hash_table_remove(catalog->functions, name);
    }
    return 0;
}

size_t catalog_count(Catalog *catalog) {
    LOCKED(&catalog->lock);
    return g_hash_table_size(catalog->functions);
}

/* The lock is held. */
static Entry *entry_for(Catalog *catalog, const Operation *operation) {
    return g_hash_table_lookup(catalog->functions, operation->name) ?: catalog->ops;
}

/* Devices belong to one view, which a routine keeps alive, so their addresses tell them apart. */
static GString *routine_identity(const RoutineSpec *spec) {
    const Operation *operation = spec->operation;
    GString *identity = g_string_sized_new(256);
    identity_add_text(identity, operation->name);
    identity_add_attrs(identity, operation->attrs, operation->n_attrs);
    g_string_append_c(identity, (char)operation->is_component_function);
    g_string_append_len(identity, (const char *)&spec->device, sizeof(Device *));
    g_string_append_len(identity, (const char *)spec->input_devices,
                        (gssize)(operation->n_op_inputs * sizeof(Device *)));
    return identity;
}

Routine *catalog_cached(Catalog *catalog, const RoutineSpec *spec) {
    g_autoptr(GString) identity = routine_identity(spec);
    LOCKED(&catalog->lock);
    return object_ref(g_hash_table_lookup(entry_for(catalog, spec->operation)->routines, identity));
}

/* Gives a graph of its own just the functions that it may call, which then cannot change under it. */
typedef struct Gatherer {
    Catalog *catalog;
    Graph *graph;
    GHashTable *bundled; /* Those that came with a registration. */
} Gatherer;

static const FunctionDef *gather_function(void *context, const char *name) {
    const Gatherer *gatherer = context;
    Graph *graph = gatherer->graph;
    FunctionDef *def = g_hash_table_lookup(graph->functions, name) ?: g_hash_table_lookup(gatherer->bundled, name);
    const Entry *entry = def ? NULL : g_hash_table_lookup(gatherer->catalog->functions, name);
    if (entry && !graph->failure.code &&
        arena_adopt(&graph->arena, object_ref(entry->memory), object_unref, &graph->failure) == 0) {
        const FunctionDefLibrary *bundle = entry->registration->library;
        def = entry->registration->function_def;
        for (size_t i = 0; bundle && i < bundle->n_function; i++)
            if (bundle->function[i]->signature)
                g_hash_table_insert(gatherer->bundled, (char *)bundle->function[i]->signature->name,
                                    bundle->function[i]);
    }
    if (def)
        g_hash_table_insert(graph->functions, (char *)def->signature->name, def);
    return def;
}

/* Returns a new reference to the operation's entry. */
static Entry *gather(Catalog *catalog, const Operation *operation, Graph *graph) {
    g_autoptr(GHashTable) bundled = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) visited = g_ptr_array_new();
    NameAttrList called = {.name = operation->name, .n_attr = operation->n_attrs, .attr = operation->attrs};
    LOCKED(&catalog->lock);
    functions_reachable(&(FunctionFinder){gather_function, &(Gatherer){catalog, graph, bundled}}, &called, visited);
    return object_ref(entry_for(catalog, operation));
}

Routine *catalog_compile(Catalog *catalog, const RoutineSpec *spec, Status *status) {
    _unref_ Graph *graph = graph_new(NULL);
    _unref_ Entry *entry = gather(catalog, spec->operation, graph);
    _unref_ Routine *routine = routine_new(spec, graph, entry->kernels, status);
    if (!routine || routine->transfer) /* Each transfer has a name of its own, and never comes again. */
        return g_steal_pointer(&routine);

    g_autoptr(GString) identity = routine_identity(spec);
    g_autoptr(GHashTable) retired = NULL;
    LOCKED(&catalog->lock);
    Routine *meanwhile = g_hash_table_lookup(entry->routines, identity);
    if (meanwhile)
        return object_ref(meanwhile);
    if (g_hash_table_size(entry->routines) >= CACHED_ROUTINES_MAX)
        retired = retire_routines(entry);
    g_hash_table_insert(entry->routines, g_steal_pointer(&identity), object_ref(routine));
    return g_steal_pointer(&routine);
}

/* The lock is held. */
static GList *all_entries(Catalog *catalog) {
    return g_list_prepend(g_hash_table_get_values(catalog->functions), catalog->ops);
}

void catalog_drop_routines(Catalog *catalog) {
    g_autoptr(GPtrArray) retired = g_ptr_array_new_with_free_func((GDestroyNotify)g_hash_table_unref);
    LOCKED(&catalog->lock);
    g_autoptr(GList) entries = all_entries(catalog);
    for (GList *link = entries; link; link = link->next)
        g_ptr_array_add(retired, retire_routines(link->data));
}

static void add_routine(void *identity, void *routine, void *list) {
    g_ptr_array_add(list, object_ref(routine));
}

GPtrArray *catalog_routines(Catalog *catalog) {
    GPtrArray *list = g_ptr_array_new_with_free_func(object_unref);
    LOCKED(&catalog->lock);
    g_autoptr(GList) entries = all_entries(catalog);
    for (GList *link = entries; link; link = link->next)
        g_hash_table_foreach(((Entry *)link->data)->routines, add_routine, list);
    return list;
}
