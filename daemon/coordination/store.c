#include "daemon/coordination/store.h"

#include <errno.h>
#include <isa-l/crc.h>
#include <sqlite3.h>
#include <stdio.h>
#include <unistd.h>

#define APPLICATION_ID 0x666C7764 /* "flwd" */

enum { PUT, REMOVE, REMOVE_RANGE, BEGIN, COMMIT, N_STATEMENTS };

static const char *const statement_texts[N_STATEMENTS] = {
    [PUT] = "INSERT OR REPLACE INTO records VALUES (?1, ?2, ?3, ?4)",
    [REMOVE] = "DELETE FROM records WHERE task_group = ?1 AND name = ?2",
    [REMOVE_RANGE] = "DELETE FROM records WHERE task_group = ?1 AND name >= ?2 AND name < ?3",
    [BEGIN] = "BEGIN",
    [COMMIT] = "COMMIT",
};

struct Store {
    char *path;
    sqlite3 *db;
    sqlite3_stmt *statements[N_STATEMENTS];
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3_stmt, sqlite3_finalize)

static void change_clear(void *pointer) {
    Change *change = pointer;
    g_free(change->name);
    g_bytes_unref(change->value);
}

GArray *changes_new(void) {
    GArray *changes = g_array_new(FALSE, FALSE, sizeof(Change));
    g_array_set_clear_func(changes, change_clear);
    return changes;
}

Store *store_new(const char *directory) {
    Store *store = g_new0(Store, 1);
    store->path = g_build_filename(directory, STORE_FILE, NULL);
    return store;
}

/* Rolls back a transaction that is open. */
static void close_file(Store *store) {
    for (int i = 0; i < N_STATEMENTS; i++)
        sqlite3_finalize(g_steal_pointer(&store->statements[i]));
    sqlite3_close(g_steal_pointer(&store->db));
}

void store_free(Store *store) {
    if (!store)
        return;
    close_file(store);
    g_free(store->path);
    g_free(store);
}

/* sqlite3_system_errno() misses a failure to write the log at a commit. */
static int last_errno(const Store *store) {
    int error = sqlite3_system_errno(store->db);
    sqlite3_file *log = NULL;
    sqlite3_file_control(store->db, "main", SQLITE_FCNTL_JOURNAL_POINTER, &log);
    if (!error && log && log->pMethods)
        log->pMethods->xFileControl(log, SQLITE_FCNTL_LAST_ERRNO, &error);
    return error;
}

static int check(const Store *store, int result, Status *status) {
    if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE)
        return 0;
    /* SQLite's words for these two leave out the cause. */
    int error = result == SQLITE_IOERR || result == SQLITE_CANTOPEN ? last_errno(store) : 0;
    return status_set(status, STATUS_DATA_LOSS, "%s%s%s", sqlite3_errmsg(store->db), error ? ": " : "",
                      error ? g_strerror(error) : "");
}

static int execute(Store *store, const char *sql, Status *status) {
    return check(store, sqlite3_exec(store->db, sql, NULL, NULL, NULL), status);
}

/* SQLite checks its own structures, but not what is in them. */
static uint32_t checksum(const char *name, GBytes *value) {
    uint32_t sum = crc32_iscsi((unsigned char *)name, (int)strlen(name) + 1, 1);
    return crc32_iscsi((unsigned char *)g_bytes_get_data(value, NULL), (int)g_bytes_get_size(value), sum);
}

static int open_file(Store *store, const char *path, int flags, Status *status) {
    TRY(check(store, sqlite3_open_v2(path, &store->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | flags, NULL),
              status));
    /* The directory is ours alone, and this does without shared memory and a lock for each commit. Temporary files
     * would go to another directory. */
    return execute(store, "PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY", status);
}

/* A commit is in the kernel's hands when it returns, so it outlives the process. */
static int prepare_to_write(Store *store, Status *status) {
    TRY(execute(store, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 16777216",
                status));
    for (int i = 0; i < N_STATEMENTS; i++)
        TRY(check(store, sqlite3_prepare_v2(store->db, statement_texts[i], -1, &store->statements[i], NULL), status));
    return 0;
}

/* Under another name first, so that a file without our schema is never one that we made. */
static int create(Store *store, Status *status) {
    g_autofree char *draft = g_strconcat(store->path, ".new", NULL);
    unlink(draft);
    TRY(open_file(store, draft, SQLITE_OPEN_CREATE, status));
    g_autofree char *schema =
        g_strdup_printf("PRAGMA journal_mode = MEMORY; BEGIN; PRAGMA application_id = %d; PRAGMA user_version = %d;"
                        "CREATE TABLE records (task_group TEXT NOT NULL, name BLOB NOT NULL, value BLOB NOT NULL,"
                        " checksum INTEGER NOT NULL, PRIMARY KEY (task_group, name)); COMMIT",
                        APPLICATION_ID, STORE_SCHEMA_VERSION);
    TRY(execute(store, schema, status));
    close_file(store);
    g_autofree char *log = g_strconcat(store->path, "-wal", NULL);
    unlink(log); /* SQLite would replay that of a deleted file into the new one. */
    return rename(draft, store->path) < 0 ? status_set(status, STATUS_DATA_LOSS, "%s", g_strerror(errno)) : 0;
}

/* A file that cannot be looked at may be there all the same, and must not be replaced. */
static bool is_absent(const Store *store) {
    return access(store->path, F_OK) < 0 && errno == ENOENT;
}

static int open_to_write(Store *store, Status *status) {
    if (is_absent(store))
        TRY(create(store, status));
    TRY(open_file(store, store->path, 0, status));
    return prepare_to_write(store, status);
}

static int first_row(Store *store, const char *sql, sqlite3_stmt **ret, Status *status) {
    TRY(check(store, sqlite3_prepare_v2(store->db, sql, -1, ret, NULL), status));
    return check(store, sqlite3_step(*ret), status);
}

static int verify(Store *store, Status *status) {
    g_autoptr(sqlite3_stmt) header = NULL, integrity = NULL;
    TRY(first_row(store, "SELECT * FROM pragma_application_id, pragma_user_version", &header, status));
    if (sqlite3_column_int(header, 0) != APPLICATION_ID)
        return status_set(status, STATUS_DATA_LOSS, "it is not flowd's");
    int version = sqlite3_column_int(header, 1);
    if (version != STORE_SCHEMA_VERSION)
        return status_set(status, STATUS_FAILED_PRECONDITION, "its schema is version %d, and this flowd knows only %d",
                          version, STORE_SCHEMA_VERSION);
    TRY(first_row(store, "PRAGMA integrity_check(1)", &integrity, status));
    const char *verdict = (const char *)sqlite3_column_text(integrity, 0);
    return g_strcmp0(verdict, "ok") == 0 ? 0 : status_set(status, STATUS_DATA_LOSS, "it is damaged: %s", verdict ?: "");
}

static int visit_records(Store *store, RecordVisitor visit, void *context, Status *status) {
    g_autoptr(sqlite3_stmt) rows = NULL;
    int result = sqlite3_prepare_v2(store->db, "SELECT * FROM records ORDER BY task_group, name", -1, &rows, NULL);
    TRY(check(store, result, status));
    while ((result = sqlite3_step(rows)) == SQLITE_ROW) {
        const char *group = (const char *)sqlite3_column_text(rows, 0) ?: "";
        const char *name = (const char *)sqlite3_column_text(rows, 1) ?: "";
        const void *data = sqlite3_column_blob(rows, 2);
        g_autoptr(GBytes) value = g_bytes_new(data, sqlite3_column_bytes(rows, 2));
        if (checksum(name, value) != sqlite3_column_int64(rows, 3))
            return status_set(status, STATUS_DATA_LOSS, "it is damaged: a record does not match its checksum");
        TRY(visit(context, group, name, value, status));
    }
    return check(store, result, status);
}

static int load(Store *store, RecordVisitor visit, void *context, Status *status) {
    TRY(open_file(store, store->path, 0, status));
    sqlite3_db_config(store->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    TRY(verify(store, status));
    TRY(visit_records(store, visit, context, status));
    sqlite3_db_config(store->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
    return prepare_to_write(store, status);
}

int store_load(Store *store, RecordVisitor visit, void *context, Status *status) {
    if (is_absent(store) || load(store, visit, context, status) == 0)
        return 0;
    return status_prefix(status, "Cannot use %s (to start afresh, move it and its -wal file away)", store->path);
}

static int run(Store *store, sqlite3_stmt *statement, Status *status) {
    int result = check(store, sqlite3_step(statement), status);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    return result;
}

/* What comes after all names that begin with `prefix`. */
static char *end_of_range(const char *prefix) {
    if (!*prefix)
        return g_strdup("\xff");
    char *end = g_strdup(prefix);
    end[strlen(end) - 1]++;
    return end;
}

static int apply(Store *store, const Change *change, Status *status) {
    sqlite3_stmt *statement = store->statements[change->is_prefix ? REMOVE_RANGE : change->value ? PUT : REMOVE];
    g_autofree char *end = change->is_prefix ? end_of_range(change->name) : NULL;
    sqlite3_bind_text(statement, 1, change->group, -1, SQLITE_STATIC);
    sqlite3_bind_blob(statement, 2, change->name, (int)strlen(change->name), SQLITE_STATIC);
    if (end) {
        sqlite3_bind_blob(statement, 3, end, (int)strlen(end), SQLITE_STATIC);
    } else if (change->value) {
        sqlite3_bind_blob64(statement, 3, g_bytes_get_data(change->value, NULL) ?: "", g_bytes_get_size(change->value),
                            SQLITE_STATIC);
        sqlite3_bind_int64(statement, 4, checksum(change->name, change->value));
    }
    return run(store, statement, status);
}

static int commit(Store *store, const GArray *changes, Status *status) {
    if (!store->db)
        TRY(open_to_write(store, status));
    TRY(run(store, store->statements[BEGIN], status));
    for (size_t i = 0; i < changes->len; i++)
        TRY(apply(store, &g_array_index(changes, Change, i), status));
    return run(store, store->statements[COMMIT], status);
}

int store_prepare(Store *store, Status *status) {
    /* The first write to a new log waits for the disk too. */
    if (store->db || (open_to_write(store, status) == 0 &&
                      execute(store, "PRAGMA user_version = " G_STRINGIFY(STORE_SCHEMA_VERSION), status) == 0))
        return 0;
    return status_prefix(status, "Cannot write %s", store->path);
}

int store_commit(Store *store, const GArray *changes, Status *status) {
    if (commit(store, changes, status) == 0)
        return 0;
    /* SQLite may have left the transaction open, or have opened the file only to read. */
    close_file(store);
    return status_prefix(status, "Cannot write %s", store->path);
}
