/* libFuzzer's entry points. FUZZ_TARGET names the target. */
#include <grpc/slice.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "common/memory.h"
#include "daemon/log.h"
#include "daemon/rpc/message.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/trial.h"

#define PATIENCE_MS 100
/* Of processor time, so that a busy machine finds nothing. */
#define TOO_SLOW_SECONDS 4

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

static const Target *const targets[] = {&ops_target, &graph_target,   &config_target,
                                        &npy_target, &tensor_target,  &example_target,
                                        &csv_target, &records_target, &checkpoint_target};
static const Target *target;
static unsigned long executions;
static double seconds; /* Of processor time; 0 for no end. */

void *target_decode(const ProtobufCMessageDescriptor *type, const uint8_t *data, size_t size) {
    grpc_slice halves[] = {grpc_slice_from_static_buffer(data, size / 2),
                           grpc_slice_from_static_buffer(data + size / 2, size - size / 2)};
    grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(halves, G_N_ELEMENTS(halves));
    void *message = message_decode(buffer, type, &edit_arena, &edit_status);
    grpc_byte_buffer_destroy(buffer);
    return message;
}

void target_write_file(const char *name, const void *data, size_t size) {
    if (!g_file_set_contents_full(name, data, (gssize)size, G_FILE_SET_CONTENTS_NONE, 0600, NULL))
        g_error("Cannot write %s", name);
}

static void too_slow(int signal_number) {
    static const char message[] = "==Finding: the input takes too long, and cannot be cancelled\n";
    G_GNUC_UNUSED ssize_t written = write(STDERR_FILENO, message, sizeof message - 1);
    abort();
}

static void set_timer(int duration) {
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {duration}}, NULL);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    for (size_t i = 0; i < G_N_ELEMENTS(targets); i++)
        target = g_strcmp0(targets[i]->name, g_getenv("FUZZ_TARGET")) == 0 ? targets[i] : target;
    if (!target)
        g_error("FUZZ_TARGET must name a target");
    seconds = g_ascii_strtod(g_getenv("FUZZ_SECONDS") ?: "0", NULL);
    g_log_set_always_fatal(G_LOG_LEVEL_CRITICAL);
    log_set_level(log_level_parse("error", &edit_status));
    memory_set_limit((size_t)2 * TRIAL_MEMORY_LIMIT);
    signal(SIGPROF, too_slow);
    trials_start(PATIENCE_MS);
    atexit(trials_stop);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (target->show && g_getenv("FUZZ_SHOW")) {
        g_autoptr(GString) text = g_string_new(NULL);
        target->show(data, size, text);
        fputs(text->str, stderr);
    }
    executions++;
    set_timer(TOO_SLOW_SECONDS);
    target->run(data, size);
    edit_end();
    if (!trials_released_all())
        g_error("Finding: %zu bytes are never released, or a strand never ends", memory_used());
    set_timer(0);
    trials_empty_directory();
    return 0;
}

/* In place of -max_total_time, which also counts the time spent waiting for a processor. */
static _Noreturn void finish(void) {
    fprintf(stderr, "Done: %lu inputs in %.0f s of processor time\n", executions, seconds);
    if (target->summarize)
        target->summarize();
    exit(EXIT_SUCCESS);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    if (seconds > 0 && (double)clock() / CLOCKS_PER_SEC > seconds)
        finish();
    choices_seed(seed);
    size_t limit = memory_limit();
    memory_set_limit(SIZE_MAX / 2);
    memory_cap_thread((size_t)4 * TRIAL_MEMORY_LIMIT);
    size = (target->mutate ?: LLVMFuzzerMutate)(data, size, max_size);
    edit_end();
    memory_cap_thread(0);
    memory_set_limit(limit);
    return size;
}
