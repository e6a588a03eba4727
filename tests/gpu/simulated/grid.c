/* A thread that may meet a barrier runs on a fibre. swapcontext() makes a system call, so it only starts them. */
#include "tests/gpu/simulated/grid.h"

#include <sys/mman.h>
#include <ucontext.h>

#include "tests/gpu/simulated/simulator.h"

#define STACK_SIZE ((size_t)128 << 10)
/* The sanitiser does not know these stacks. */
#define SWITCHES_STACKS __attribute__((noinline, no_sanitize_address))

typedef struct Fibre {
    void *resume[5];
    bool started, finished;
} Fibre;

static Fibre fibres[GRID_THREADS_MAX], scheduler, *running;
static struct {
    KernelEntry *entry;
    const void *arguments;
    const char *name;
} kernel;

SWITCHES_STACKS static void jump(Fibre *to) {
    __builtin_longjmp(to->resume, 1);
}

SWITCHES_STACKS static void switch_to(Fibre *from, Fibre *to) {
    if (!__builtin_setjmp(from->resume))
        jump(to);
}

SWITCHES_STACKS static void fibre_main(void) {
    for (;;) {
        kernel.entry->run_thread(kernel.arguments);
        running->finished = true;
        switch_to(running, &scheduler);
    }
}

SWITCHES_STACKS static void enter_new_fibre(void) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_size = STACK_SIZE;
    context.uc_stack.ss_sp = mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(context.uc_stack.ss_sp != MAP_FAILED, "no memory for a stack");
    makecontext(&context, fibre_main, 0);
    setcontext(&context);
}

SWITCHES_STACKS static void start_fibre(void) {
    if (!__builtin_setjmp(scheduler.resume))
        enter_new_fibre();
}

SWITCHES_STACKS static void barrier(void) {
    REQUIRE(running, "only some threads of %s reach a barrier", kernel.name);
    switch_to(running, &scheduler);
}

/* Runs the thread to its next barrier. Returns whether it has finished instead. */
static bool step(unsigned thread) {
    Fibre *fibre = running = &fibres[thread];
    kernel.entry->thread.x = thread;
    fibre->finished = false;
    if (fibre->started) {
        switch_to(&scheduler, fibre);
    } else {
        fibre->started = true;
        start_fibre();
    }
    running = NULL;
    return fibre->finished;
}

static void run_block(bool descending) {
    unsigned last = kernel.entry->block_size.x - 1;
    for (bool first_round = true, finished = false; !finished; first_round = false, descending = !descending) {
        finished = step(descending ? last : 0);
        for (unsigned i = 1; i <= last; i++) {
            unsigned thread = descending ? last - i : i;
            if (first_round && finished) {
                kernel.entry->thread.x = thread;
                kernel.entry->run_thread(kernel.arguments);
            } else {
                REQUIRE(step(thread) == finished, "only some threads of %s reach a barrier", kernel.name);
            }
        }
    }
}

void grid_run(KernelEntry *entry, const void *arguments, const char *name) {
    kernel.entry = entry;
    kernel.arguments = arguments;
    kernel.name = name;
    entry->barrier = barrier;
    for (unsigned block = entry->grid_size.x; block-- > 0;) {
        entry->block.x = block;
        run_block(block % 2 == 0);
    }
}
