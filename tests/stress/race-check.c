/* Under ThreadSanitizer: hands work between side threads, timers, teams and the allocator, which must be free of races.
 * With the argument "counter" or "table" it leaves a lock out, which must be reported in spite of the annotations. */
#include <stdatomic.h>

#include "common/memory.h"
#include "daemon/exec/side-threads.h"
#include "daemon/exec/timer.h"
#include "kernels/team.h"

#define N_JOBS 4
#define N_ROUNDS 50
#define TEAM_SIZE 3
#define PIECES_EACH 4
#define BYTES (TEAM_SIZE * PIECES_EACH)

static const char *unguarded;
static atomic_int n_started;
static GMutex lock;
static GCond fired;
static GHashTable *table;
static int total;

static void fill(void *block, int piece) {
    ((char *)block)[piece] = 1;
}

static gboolean add_up(void *block) {
    LOCKED(&lock);
    for (int i = 0; i < BYTES; i++)
        total += ((char *)block)[i];
    memory_free_piece(block, BYTES);
    g_cond_signal(&fired);
    return G_SOURCE_REMOVE;
}

static void work(Job *job) {
    /* So that each job has a thread of its own. This orders nothing. */
    atomic_fetch_add_explicit(&n_started, 1, memory_order_relaxed);
    while (atomic_load_explicit(&n_started, memory_order_relaxed) < N_JOBS)
        g_usleep(100);
    if (g_strcmp0(unguarded, "counter") == 0)
        total++;
    if (g_strcmp0(unguarded, "table") == 0)
        g_hash_table_remove(table, job);

    Team *team = team_new(TEAM_SIZE);
    for (int i = 0; i < N_ROUNDS; i++) {
        STATUS(status);
        void *block = memory_alloc_piece(BYTES, &status);
        team_run(team, PIECES_EACH, fill, block);
        g_source_unref(timer_new(0, add_up, block, NULL));
    }
    team_free(team);
    LOCKED(&lock);
    g_hash_table_add(table, job);
}

int main(int argc, char **argv) {
    unguarded = argv[1];
    table = g_hash_table_new(NULL, NULL);
    timers_start();
    Job jobs[N_JOBS] = {0};
    for (int i = 0; i < N_JOBS; i++) {
        jobs[i].run = work;
        side_threads_post(&jobs[i]);
    }
    side_threads_drain(g_get_monotonic_time() + G_TIME_SPAN_MINUTE);
    g_mutex_lock(&lock);
    while (total < N_JOBS * N_ROUNDS * BYTES)
        g_cond_wait(&fired, &lock);
    g_mutex_unlock(&lock);
    timers_stop();
    return g_hash_table_size(table) == N_JOBS ? EXIT_SUCCESS : EXIT_FAILURE;
}
