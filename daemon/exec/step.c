#include "daemon/exec/step.h"

#include "common/memory.h"
#include "daemon/exec/builtins.h"
#include "kernels/gpu/call.h"
#include "kernels/gpu/gpu.h"
#include "kernels/parallel.h"

/* A kernel with more input elements than this does not run on the RPC thread. */
#define LIGHT_ELEMENTS 8192
#define INSTRUCTIONS_PER_CLOCK_CHECK 256
#define RPC_THREAD_SLICE_US 300
/* Moving to a worker and back would add a tenth to a step this short, so the next one like it stays. */
#define SHORT_STEP_US 600
#define WORKER_SLICE_US 20000
/* How many steps of a plan avoid the RPC thread after one has overstayed there. */
#define SLOW_RUNS 32

struct ParkedCall {
    Call call;
    Status status;
    int index, result;
    int64_t since;
    LIST_ENTRY(ParkedCall) parked_link;
    STAILQ_ENTRY(ParkedCall) resumed_link;
    Tensor *outputs[];
};

static const Instruction *instruction_at(const Step *step, int index) {
    return &step->plan->instructions[index];
}

static size_t parked_size(int n_outputs) {
    return sizeof(ParkedCall) + n_outputs * sizeof(Tensor *);
}

/* Only the running thread changes the parked list, so it can read it without the lock. */
static void fail(Step *step) {
    step->failed = true;
    if (!atomic_exchange(&step->context.cancelled, true) && !step->strand)
        step->options.done(step->options.owner, step);
    ParkedCall *parked;
    LIST_FOREACH (parked, &step->parked, parked_link)
        parked->call.cancel(&parked->call);
}

static void fail_at(Step *step, int index) {
    if (step->status.code == STATUS_OK)
        status_set(&step->status, STATUS_INTERNAL, "The kernel failed without saying why");
    status_blame_node(&step->status, instruction_at(step, index)->kernel->name);
    fail(step);
}

/* In TensorFlow, Identity and the control-flow ops share a ref variable's memory, so their consumers see every update
 * that is ordered before them, and programs rely on that. Here those ops pass on the ref, and the first kernel that
 * needs the value reads it. Returns the number of elements in the inputs. */
static int64_t read_refs(Step *step, const Instruction *instruction) {
    Tensor **in = step->flow.slots + instruction->first_slot;
    int64_t elements = 0;
    for (int i = 0; i < instruction->n_inputs; i++) {
        DType declared = instruction->kernel->input_types[i];
        if (G_UNLIKELY(in[i]->dtype == DT_REF) && !dtype_is_ref(declared) &&
            !(i == 0 && (instruction->flags & OP_READS_REF)))
            TRY(builtin_read_ref(&in[i], declared, &step->status));
        /* Work on a card may have to wait for it, or for a compiler. */
        elements += in[i]->gpu || instruction->kernel->share.gpu ? LIGHT_ELEMENTS + 1 : in[i]->count;
    }
    return elements;
}

/* Kernels trust the types of their inputs, so the types of outputs are not taken on trust. */
static int check_outputs(const Call *call, bool may_be_dead) {
    for (int i = 0; i < call->n_out; i++) {
        Tensor *output = call->out[i];
        DType declared = call->kernel->output_types[i];
        if (!output && may_be_dead)
            continue;
        if (G_UNLIKELY(!output || output->dtype != (dtype_is_ref(declared) ? DT_REF : declared)))
            return call_invalid(call, "Output %d should be %s, but is %s", i, dtype_name(declared),
                                output ? dtype_name(output->dtype) : "missing");
        if (G_UNLIKELY(output->borrows_elements))
            tensor_own_elements(output);
    }
    return 0;
}

static void end_call(Step *step, int index, Call *call, int result, bool dead) {
    if (result == 0)
        result = check_outputs(call, instruction_at(step, index)->role == ROLE_RECV);
    if (call->scratch || call->parked_on)
        call_release(call);
    if (G_LIKELY(result == 0 && !step->failed)) {
        dataflow_complete(&step->flow, index, call->out, dead);
        return;
    }
    for (int i = 0; i < call->n_out; i++)
        tensor_unref(g_steal_pointer(&call->out[i]));
    if (step->failed)
        return;
    if (call->status != &step->status && call->status->code)
        status_copy(&step->status, call->status);
    fail_at(step, index);
}

static Call make_call(Step *step, const Instruction *instruction, Tensor **outputs, Status *status) {
    return (Call){instruction->kernel,
                  instruction->kernel->state,
                  step->flow.slots + instruction->first_slot,
                  outputs,
                  instruction->n_inputs,
                  instruction->n_outputs,
                  status,
                  &step->context};
}

static inline int invoke(Step *step, const Instruction *instruction, Call *call) {
    if (G_LIKELY(gpu_count == 0))
        return instruction->kernel->op->cpu(call);
    return gpu_run_call(call, &(Constants){step->plan->constants + instruction->first_slot, &step->plan->uploads});
}

static void end_parked(Step *step, ParkedCall *parked, bool dead) {
    end_call(step, parked->index, &parked->call, parked->result, dead);
    status_clear(&parked->status);
    memory_free(parked, parked_size(parked->call.n_out));
}

static void run_blocking(Step *step, int index, bool dead) {
    const Instruction *instruction = instruction_at(step, index);
    ParkedCall *parked = memory_alloc(parked_size(instruction->n_outputs), &step->status);
    if (!parked) {
        fail_at(step, index);
        return;
    }
    memset(parked, 0, parked_size(instruction->n_outputs));
    parked->call = make_call(step, instruction, parked->outputs, &parked->status);
    parked->index = index;
    int result = invoke(step, instruction, &parked->call);
    if (result != CALL_PARKED) {
        parked->result = result;
        end_parked(step, parked, dead);
        return;
    }
    parked->since = g_get_monotonic_time();
    LOCKED(&step->lock);
    LIST_INSERT_HEAD(&step->parked, parked, parked_link);
}

static void run_kernel(Step *step, int index, bool dead) {
    const Instruction *instruction = instruction_at(step, index);
    if (instruction->flags & OP_BLOCKS) {
        run_blocking(step, index, dead);
        return;
    }
    Call call = make_call(step, instruction, step->outputs, &step->status);
    end_call(step, index, &call, invoke(step, instruction, &call), dead);
}

static bool calls_kernel(const Instruction *instruction, bool dead) {
    if (instruction->role == ROLE_KERNEL)
        return !dead && !(instruction->flags & OP_IDENTITY);
    /* The other task is waiting even for a dead tensor. */
    return instruction->role == ROLE_SEND || instruction->role == ROLE_RECV;
}

/* Called before a heavy kernel, before waiting, and now and then in between. Sends what other tasks are waiting for,
 * and says whether the step should go on elsewhere. */
static bool time_to_move(Step *step, bool heavy) {
    if (step->strand) {
        if (G_UNLIKELY(step->strand->cancelled))
            step_cancel(step);
        return false;
    }
    if (step->has_sent)
        rendezvous_flush(step->options.rendezvous);
    step->has_sent = false;
    int64_t elapsed = g_get_monotonic_time() - step->on_thread_since;
    if (step->light_elements > LIGHT_ELEMENTS)
        return heavy || elapsed > 2 * SHORT_STEP_US;
    /* Small inputs do not always mean little work: think of a long loop, or of Fill. */
    if (!step->met_heavy && elapsed > 2 * RPC_THREAD_SLICE_US)
        step->plan->slow_runs = SLOW_RUNS;
    step->met_heavy |= heavy;
    if (heavy && workers_should_move())
        return true;
    return workers_on_rpc_thread() ? elapsed > RPC_THREAD_SLICE_US : elapsed > WORKER_SLICE_US && workers_contended();
}

/* Returns false, with nothing done, if the instruction should run on another thread. */
static bool run_instruction(Step *step, int index, bool may_move) {
    const Instruction *instruction = instruction_at(step, index);
    bool dead = step->flow.dead[index];
    int64_t result;
    if (calls_kernel(instruction, dead)) {
        result = dead ? 0 : read_refs(step, instruction);
        step->most_elements = MAX(step->most_elements, result);
        bool heavy = (result > step->light_elements && instruction->role == ROLE_KERNEL) ||
                     (result >= 0 && (instruction->flags & OP_SLOW));
        if (heavy && time_to_move(step, true) && may_move)
            return false;
        dataflow_take(&step->flow, index);
        __atomic_store_n(&step->current, index, __ATOMIC_RELAXED); /* For step_latest_kernel(). */
        if (result >= 0)
            run_kernel(step, index, dead);
    } else if (instruction->role == ROLE_ENTER || instruction->role == ROLE_EXIT ||
               instruction->role == ROLE_NEXT_ITERATION) {
        dataflow_take(&step->flow, index);
        dataflow_hold(&step->flow, index, dead);
        return true;
    } else {
        dataflow_take(&step->flow, index);
        if ((result = builtin_run(step, instruction, dead)) >= 0)
            dataflow_complete(&step->flow, index, step->outputs, result);
    }
    if (G_UNLIKELY(result < 0))
        fail_at(step, index);
    return true;
}

static bool run_traced(Step *step, int index, bool may_move) {
    int64_t start = g_get_real_time();
    bool ran = run_instruction(step, index, may_move);
    step->timings[index].start = step->timings[index].start ?: start;
    step->timings[index].duration += g_get_real_time() - start;
    return ran;
}

static ParkedCall *next_resumed(Step *step) {
    LOCKED(&step->lock);
    ParkedCall *parked = STAILQ_FIRST(&step->resumed);
    if (parked) {
        STAILQ_REMOVE_HEAD(&step->resumed, resumed_link);
        LIST_REMOVE(parked, parked_link);
    }
    return parked;
}

/* Counts up to when the step took its thread: once it had other work, it was not held up. */
static void note_wait(Step *step, const ParkedCall *parked) {
    int64_t waited = step->on_thread_since - parked->since;
    if (G_UNLIKELY(step->timings))
        step->timings[parked->index].blocked += MAX(waited, 0);
    if (G_LIKELY(waited <= MAX(step->longest_wait.microseconds, NOTABLE_WAIT_US)))
        return;
    LOCKED(&step->lock);
    g_free(step->longest_wait.waited_for);
    step->longest_wait = (PastWait){parked->call.kernel, g_strdup(parked->call.waits_for), waited};
}

static void take_news(Step *step) {
    step->has_news = false;
    if (step->context.cancelled && !step->failed)
        fail(step);
    for (ParkedCall *parked; (parked = next_resumed(step));) {
        note_wait(step, parked);
        end_parked(step, parked, step->flow.dead[parked->index]);
    }
}

/* A second thread with an OpenMP team would stop the first one's from spinning. */
static void note_if_short(const Step *step) {
    if (step->most_elements <= LIGHT_ELEMENTS || step->strand || step->options.rendezvous || gpu_count > 0)
        return;
    int64_t took = g_get_monotonic_time() - step->started_at;
    bool is_short = !parallel_has_used_openmp() && took < SHORT_STEP_US && !step->failed;
    step->plan->short_microseconds = is_short ? took : 0;
    step->plan->short_elements = is_short ? step->most_elements : 0;
}

static void finish(Step *step) {
    note_if_short(step);
    uploads_clear(&step->uploads);
    if (!step->failed) {
        if (builtin_read_results(step) == 0)
            gpu_end_step(&step->context, !step->options.leaves_gpu_busy, &step->status);
        if (!step->strand)
            step->options.done(step->options.owner, step);
    }
    STATUS(after_the_first_failure);
    gpu_end_step(&step->context, false, &after_the_first_failure);
    dataflow_clear(&step->flow);
    g_clear_pointer(&step->context.emptied_at_end, g_ptr_array_unref);
    if (step->strand)
        return;
    for (int i = 0; i < step->plan->n_results; i++)
        tensor_unref(g_steal_pointer(&step->results[i]));
    object_unref(g_steal_pointer(&step->options.owner));
    object_unref(step);
}

/* Returns false if there is more to do after all. Otherwise the caller must not touch the step again. */
static bool leave(Step *step) {
    g_mutex_lock(&step->lock);
    bool has_news = step->has_news, waits = !LIST_EMPTY(&step->parked);
    step->running = has_news || !waits;
    step->finished = !has_news && !waits;
    g_mutex_unlock(&step->lock);
    if (!has_news && !waits)
        finish(step);
    return !has_news;
}

static void run(Job *job) {
    Step *step = container_of(job, Step, job);
    step->on_thread_since = step->strand ? 0 : g_get_monotonic_time();
    step->started_at = step->started_at ?: step->on_thread_since;
    step->met_heavy = false;
    /* A worker runs at least one instruction, or two of them could hand the step back and forth. */
    bool may_move = workers_on_rpc_thread();
    bool stays = may_move && workers_lend_cores(step->on_thread_since, step->plan->short_microseconds);
    step->light_elements = MAX(LIGHT_ELEMENTS, stays ? atomic_load(&step->plan->short_elements) : 0);
    for (unsigned count = 1;; count++, may_move = true) {
        if (G_UNLIKELY(atomic_load_explicit(&step->has_news, memory_order_acquire)))
            take_news(step);
        if (step->failed || step->flow.n_ready == 0) {
            time_to_move(step, false);
            if (leave(step))
                return;
            continue;
        }
        int index = dataflow_peek(&step->flow);
        if ((count % INSTRUCTIONS_PER_CLOCK_CHECK == 0 && time_to_move(step, false)) ||
            !(G_UNLIKELY(step->timings) ? run_traced(step, index, may_move) : run_instruction(step, index, may_move))) {
            workers_post(job);
            return;
        }
    }
}

/* Unlocks. */
static void wake(Step *step) {
    bool was_running = step->running;
    step->has_news = step->running = true;
    if (step->strand) {
        strand_wake(step->strand);
        g_mutex_unlock(&step->lock);
        return;
    }
    g_mutex_unlock(&step->lock);
    if (!was_running && step->plan->slow_runs > 0)
        workers_post(&step->job);
    else if (!was_running)
        workers_post_nearby(&step->job);
}

static void resume(Call *call, int result) {
    Step *step = call_step(call);
    ParkedCall *parked = container_of(call, ParkedCall, call);
    g_mutex_lock(&step->lock);
    parked->result = result;
    STAILQ_INSERT_TAIL(&step->resumed, parked, resumed_link);
    wake(step);
}

void step_cancel(Step *step) {
    if (atomic_exchange(&step->context.cancelled, true))
        return;
    g_mutex_lock(&step->lock);
    wake(step);
}

void step_start(Step *step) {
    object_ref(step);
    object_ref(step->options.owner);
    bool slow = step->plan->slow_runs > 0;
    if (slow)
        step->plan->slow_runs--;
    if (slow && workers_on_rpc_thread())
        workers_post(&step->job);
    else
        run(&step->job);
}

int step_run_on_strand(Step *step, Tensor **results, Status *status) {
    step->strand = current_strand;
    for (run(&step->job); !step->finished; run(&step->job))
        if (!step->has_news && (step->failed || !step->strand->cancelled))
            strand_sleep();
    bool succeeded = !step->failed && !step->status.code;
    for (int i = 0; i < step->plan->n_results; i++)
        if (succeeded)
            results[i] = step->results[i];
        else
            tensor_unref(step->results[i]);
    if (succeeded)
        return 0;
    return step->status.code ? status_copy(status, &step->status) : strand_check(status);
}

void step_visit_blocked(Step *step, BlockedVisitor visit, void *context) {
    LOCKED(&step->lock);
    ParkedCall *parked;
    LIST_FOREACH (parked, &step->parked, parked_link)
        visit(context, parked->call.kernel, parked->call.waits_for, parked->since);
}

const Kernel *step_latest_kernel(Step *step) {
    LOCKED(&step->lock);
    if (!step->running || step->finished || step->plan->n_instructions == 0)
        return NULL;
    return instruction_at(step, __atomic_load_n(&step->current, __ATOMIC_RELAXED))->kernel;
}

static void step_destroy(Object *object) {
    Step *step = (Step *)object;
    for (int i = 0; i < step->n_arguments; i++)
        tensor_unref(step->arguments[i]);
    status_clear(&step->status);
    g_free(step->longest_wait.waited_for);
    object_unref(step->options.containers);
    object_unref(step->options.rendezvous);
    object_unref(step->plan);
    Arena arena = step->arena;
    arena_clear(&arena);
}

Step *step_new(Plan *plan, const StepOptions *options, size_t n_arguments, Status *status) {
    Arena arena = {0};
    Step *first = arena_new(&arena, Step, 1, status);
    if (!first)
        return NULL;
    _unref_ Step *step = first;
    step->object = (Object){1, step_destroy};
    step->arena = arena;
    step->plan = object_ref(plan);
    step->options = *options;
    object_ref(options->rendezvous);
    Containers *containers = options->scope ? options->scope->containers : object_ref(options->containers);
    step->context =
        (StepContext){containers, false, options->deadline, resume, .scope = options->scope, .uploads = &step->uploads};
    step->job.run = run;
    step->running = true; /* Until it is started, nothing else may schedule it. */
    STAILQ_INIT(&step->resumed);

    if (!(step->arguments = arena_new(&step->arena, Tensor *, n_arguments, status)) ||
        !(step->results = arena_new(&step->arena, Tensor *, plan->n_results, status)) ||
        !(step->outputs = arena_new(&step->arena, Tensor *, plan->most_outputs, status)) ||
        (options->trace &&
         !(step->timings = arena_new(&step->arena, InstructionTiming, plan->n_instructions, status))) ||
        dataflow_start(&step->flow, plan, &step->arena, status) < 0)
        return NULL;
    step->n_arguments = (int)n_arguments;
    return g_steal_pointer(&step);
}
