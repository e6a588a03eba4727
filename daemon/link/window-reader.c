#include "daemon/link/window-reader.h"

#include <string.h>
#include <sys/queue.h>

#include "common/memory.h"

/* A variable or a queue may keep a tensor for ever. Past this, blocks are copied out, which leaves the owner room. */
#define MOST_LENT_BYTES (WINDOW_BYTES / 2)

typedef struct Loan {
    Object object;
    WindowReader *reader;
    Stretch stretch;
    uint32_t claimed;
    LIST_ENTRY(Loan) link;
} Loan;

struct WindowReader {
    Object object;
    char *memory;
    atomic_size_t lent_bytes;

    GMutex lock;
    LIST_HEAD(, Loan) loans;
};

static void reader_destroy(Object *object) {
    window_file_unmap(((WindowReader *)object)->memory);
    g_free(object);
}

WindowReader *window_reader_open(const char *address) {
    WindowReader reader = {{1, reader_destroy}, window_file_open(address)};
    return reader.memory ? g_memdup2(&reader, sizeof reader) : NULL;
}

static int compare_stretches(const void *a, const void *b) {
    return (int)((const Stretch *)a)->start - (int)((const Stretch *)b)->start;
}

void window_reader_close(WindowReader *reader) {
    if (!reader)
        return;
    g_autoptr(GArray) kept = g_array_new(FALSE, FALSE, sizeof(Stretch));
    g_mutex_lock(&reader->lock);
    Loan *loan;
    LIST_FOREACH (loan, &reader->loans, link)
        g_array_append_val(kept, loan->stretch);
    g_mutex_unlock(&reader->lock);
    g_array_sort(kept, compare_stretches);
    window_file_keep_only(reader->memory, (Stretch *)kept->data, kept->len);
    object_unref(reader);
}

static void loan_destroy(Object *object) {
    g_autofree Loan *loan = (Loan *)object;
    _unref_ WindowReader *reader = loan->reader;
    memory_unclaim(loan->claimed);
    reader->lent_bytes -= loan->claimed;
    LOCKED(&reader->lock);
    LIST_REMOVE(loan, link);
    *window_flag(reader->memory, loan->stretch) = false;
}

Block *window_reader_take(WindowReader *reader, uint32_t offset, uint32_t size, Status *status) {
    _unref_ Loan *loan = g_new(Loan, 1);
    *loan = (Loan){{1, loan_destroy}, object_ref(reader), {offset - WINDOW_FLAG_BYTES, offset + size}};
    g_mutex_lock(&reader->lock);
    LIST_INSERT_HEAD(&reader->loans, loan, link);
    g_mutex_unlock(&reader->lock);
    if (reader->lent_bytes + size <= MOST_LENT_BYTES && memory_claim(size)) {
        reader->lent_bytes += loan->claimed = size;
        return block_over(reader->memory + offset, size, loan, status);
    }
    Block *copy = block_new(size, status);
    if (copy)
        memcpy(copy->bytes->data, reader->memory + offset, size);
    return copy;
}
