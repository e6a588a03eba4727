/* Receipts make a change happen once, however often it is sent. Each is stored together with its change, and is dropped
 * when a later request from the same task no longer lists it as open. */
#include <inttypes.h>

#include "daemon/coordination/group-internal.h"

#define RECEIPT_TYPE "(ixisxs)" /* Task, request, code, message, counter, and the decimal value of an increment. */
/* Numbers that are further apart come from different processes. */
#define SAME_PROCESS_SPAN ((uint64_t)1 << 40)

struct Ledger {
    GHashTable *receipts; /* From a number to its record's fields. */
    int64_t newest;
    GArray *open; /* According to the newest request. */
};

void ledger_free(Ledger *ledger) {
    if (!ledger)
        return;
    g_hash_table_destroy(ledger->receipts);
    g_array_unref(ledger->open);
    g_free(ledger);
}

static Ledger *ledger_of(Group *group, int task) {
    Member *member = &group->members[task];
    if (!member->ledger) {
        Ledger ledger = {g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, (GDestroyNotify)g_variant_unref),
                         .open = g_array_new(FALSE, FALSE, sizeof(int64_t))};
        member->ledger = g_memdup2(&ledger, sizeof ledger);
    }
    return member->ledger;
}

static char *record_name(int task, int64_t number) {
    return g_strdup_printf("%d:%" PRId64, task, number);
}

static int compare(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static bool is_of_same_process(int64_t a, int64_t b) {
    return (uint64_t)MAX(a, b) - (uint64_t)MIN(a, b) < SAME_PROCESS_SPAN;
}

static bool is_closed(const Ledger *ledger, int64_t number) {
    return number < ledger->newest && !g_array_binary_search(ledger->open, &number, compare, NULL);
}

static void note_newest(Group *group, Ledger *ledger, const Request *request) {
    ledger->newest = request->number;
    g_array_append_vals(g_array_set_size(ledger->open, 0), request->open, request->n_open);
    GHashTableIter each;
    g_hash_table_iter_init(&each, ledger->receipts);
    for (int64_t *number; g_hash_table_iter_next(&each, (void **)&number, NULL);)
        if (is_closed(ledger, *number) || !is_of_same_process(*number, request->number)) {
            g_autofree char *name = record_name(request->task, *number);
            record_save(group, RECORD_RECEIPT, name, NULL);
            g_hash_table_iter_remove(&each);
        }
}

static void answer_from(Group *group, GVariant *receipt, Waiter *waiter) {
    STATUS(error);
    char *value;
    Reply answer = {0};
    g_variant_get(receipt, RECEIPT_TYPE, NULL, NULL, &error.code, &error.message, &answer.counter, &value);
    g_autoptr(GBytes) bytes = answer.value = g_bytes_new_take(value, strlen(value));
    answer.error = error.code ? &error : NULL;
    group_answer(group, waiter, &answer);
}

int group_recall(Group *group, const Request *request, Waiter *waiter, Status *status) {
    if (member_is_present(&group->members[request->task]))
        TRY(group_check_incarnation(group, request->task, request->incarnation, status));
    Ledger *ledger = ledger_of(group, request->task);
    if (request->number > ledger->newest || !is_of_same_process(request->number, ledger->newest))
        note_newest(group, ledger, request);
    if (is_closed(ledger, request->number)) /* A copy that was held up on an old connection. */
        return status_set(status, STATUS_CANCELLED, "The request is no longer wanted");
    GVariant *receipt = g_hash_table_lookup(ledger->receipts, &request->number);
    if (receipt)
        answer_from(group, receipt, waiter);
    return receipt != NULL;
}

static void keep(Group *group, int task, int64_t number, GVariant *receipt) {
    g_hash_table_insert(ledger_of(group, task)->receipts, g_memdup2(&number, sizeof number), g_variant_ref(receipt));
}

/* The receipt may be from a roster in which the task had another number. */
static void save(Group *group, int task, GVariant *receipt) {
    g_autofree char *message = NULL, *value = NULL;
    int64_t number, counter;
    int code;
    g_variant_get(receipt, RECEIPT_TYPE, NULL, &number, &code, &message, &counter, &value);
    g_autofree char *name = record_name(task, number);
    record_save_fields(group, RECORD_RECEIPT, name,
                       g_variant_new(RECEIPT_TYPE, task, number, code, message, counter, value));
}

void group_add_receipt(Group *group, int task, int64_t number, const Reply *answer) {
    const Status *error = answer->error ?: &(Status){STATUS_OK, ""};
    g_autofree char *value =
        answer->value ? g_strndup(g_bytes_get_data(answer->value, NULL), g_bytes_get_size(answer->value)) : NULL;
    g_autoptr(GVariant) receipt = g_variant_ref_sink(
        g_variant_new(RECEIPT_TYPE, task, number, error->code, error->message, answer->counter, value ?: ""));
    save(group, task, receipt);
    keep(group, task, number, receipt);
}

void receipts_save(Group *group, int task) {
    if (!group->members[task].ledger)
        return;
    GHashTableIter each;
    g_hash_table_iter_init(&each, group->members[task].ledger->receipts);
    for (void *receipt; g_hash_table_iter_next(&each, NULL, &receipt);)
        save(group, task, receipt);
}

int receipt_restore(Group *group, GBytes *value, Status *status) {
    g_autoptr(GVariant) receipt = record_fields(value, RECEIPT_TYPE);
    int task;
    int64_t number;
    g_variant_get(receipt, RECEIPT_TYPE, &task, &number, NULL, NULL, NULL, NULL);
    if (task < 0 || task >= group->size)
        return status_set(status, STATUS_DATA_LOSS, "A receipt is recorded for an unknown task");
    keep(group, task, number, receipt);
    return 0;
}
