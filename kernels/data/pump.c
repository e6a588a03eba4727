#include "kernels/data/pump.h"

#include <time.h>

#include "common/memory.h"

/* About what it costs to pass an element between threads, when that wakes one. */
#define WORTH_A_STRAND_NS 12000
#define COST_SMOOTHING 8
/* Reading the clock would be much of the cost of a cheap element. A prime keeps clear of patterns. */
#define TIMED_ONE_IN 13
#define MOST_STRANDS 256
#define AUTO_ROOM_ELEMENTS 32
#define AUTO_ROOM_BYTES (32 << 20)

typedef struct Slot {
    TAILQ_ENTRY(Slot) link;
    bool ready;
    int result;
    Status status;
    Tensor *element[]; /* The result, and then the input of a transform. */
} Slot;

typedef struct Producer {
    LIST_ENTRY(Producer) link;
    Pump *pump;
    Strand *strand;
} Producer;

struct Pump {
    PumpSpec spec;
    const Structure *structure;
    size_t slot_size;
    bool direct; /* The consumer's own: the buffer is empty and no strand works for it. */

    GMutex lock;
    Waiters waiters;
    TAILQ_HEAD(, Slot) slots;
    TAILQ_HEAD(, Taker) takers;
    LIST_HEAD(, Producer) producers;
    int64_t n_slots, n_takers, n_producers, n_working, n_taken;
    int64_t cost, element_bytes;
    int pauses;
    bool pulling, input_ended, aborted;
};

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void note_cost(Pump *pump, int64_t cost) {
    pump->cost += (cost - pump->cost) / COST_SMOOTHING;
}

static bool wants_strands(const Pump *pump) {
    return pump->spec.strands > 0 && (!pump->spec.thrifty || pump->cost >= WORTH_A_STRAND_NS);
}

static int64_t room(const Pump *pump) {
    if (pump->spec.room != AUTOTUNE)
        return pump->spec.room;
    int64_t grown = MIN(MIN(pump->n_taken, AUTO_ROOM_ELEMENTS), AUTO_ROOM_BYTES / MAX(pump->element_bytes, 1));
    return MAX(grown, 2 * pump->spec.strands);
}

static bool wants_more(const Pump *pump) {
    return !pump->aborted && !pump->input_ended && pump->pauses == 0 && wants_strands(pump) &&
           pump->n_slots - pump->n_takers < room(pump);
}

static Slot *add_slot(Pump *pump, Status *status) {
    Slot *slot = memory_alloc(pump->slot_size, status);
    if (!slot)
        return NULL;
    memset(slot, 0, pump->slot_size);
    TAILQ_INSERT_TAIL(&pump->slots, slot, link);
    pump->n_slots++;
    return slot;
}

static void remove_slot(Pump *pump, Slot *slot) {
    TAILQ_REMOVE(&pump->slots, slot, link);
    pump->n_slots--;
    element_clear(slot->element, pump->structure->width);
    status_clear(&slot->status);
    memory_free(slot, pump->slot_size);
}

/* The one to hand over next. */
static Slot *front(const Pump *pump) {
    Slot *slot = TAILQ_FIRST(&pump->slots);
    for (Slot *later = slot; pump->spec.unordered && later; later = TAILQ_NEXT(later, link))
        if (later->ready)
            return later->result != 0 ? later : slot;
    return slot;
}

static bool serve(Pump *pump, Taker *taker) {
    Slot *slot = front(pump);
    if (pump->aborted) {
        taker->result = status_set(taker->status, STATUS_CANCELLED, "The iterator was destroyed");
        return true;
    }
    taker->result = 0;
    if (!slot || !slot->ready || pump->pauses > 0)
        return !slot && pump->input_ended;
    if ((taker->result = slot->result) > 0)
        element_move(taker->out, slot->element, pump->structure->width);
    else if (slot->result < 0)
        status_copy(taker->status, &slot->status);
    remove_slot(pump, slot);
    pump->n_taken++;
    return true;
}

static void unlink_taker(Pump *pump, Taker *taker) {
    TAILQ_REMOVE(&pump->takers, taker, link);
    taker->waiting = false;
    pump->n_takers--;
}

static void announce(Pump *pump) {
    for (Taker *taker; (taker = TAILQ_FIRST(&pump->takers)) && serve(pump, taker);) {
        unlink_taker(pump, taker);
        taker->served(taker);
    }
    waiters_wake(&pump->waiters);
    Crew *crew = pump->spec.crew;
    if (!crew)
        return;
    LOCKED(&crew->lock);
    crew->has_news = true;
    waiters_wake(&crew->waiters);
}

int crew_wait(Crew *crew, Status *status) {
    LOCKED(&crew->lock);
    if (!crew->has_news)
        waiters_wait(&crew->waiters, &crew->lock);
    crew->has_news = false;
    return strand_check(status);
}

static void add_producer(Pump *pump);

/* Holds the lock only around the work. Fails only if there is no memory for a slot. */
static int produce(Pump *pump, Status *status) {
    Slot *slot = add_slot(pump, status);
    if (!slot)
        return -1;
    const PumpSpec *spec = &pump->spec;
    Tensor **in = slot->element + (spec->transform ? pump->structure->width : 0);
    pump->pulling = true;
    pump->n_working++;
    g_mutex_unlock(&pump->lock);
    int64_t start = nanoseconds();
    int pulled = slot->result = iterator_next(spec->input, in, &slot->status);
    bool transforms = pulled > 0 && spec->transform;
    if (transforms) {
        g_mutex_lock(&pump->lock);
        pump->pulling = false;
        if (pump->n_producers > pump->n_working)
            waiters_wake(&pump->waiters);
        else
            add_producer(pump);
        g_mutex_unlock(&pump->lock);
        start = nanoseconds();
        slot->result = spec->transform(spec->owner, in, slot->element, &slot->status);
    }
    int64_t cost = nanoseconds() - start;
    int64_t bytes = slot->result > 0 ? (int64_t)element_bytes(slot->element, pump->structure->width) : 0;
    g_mutex_lock(&pump->lock);
    note_cost(pump, cost);
    pump->element_bytes = MAX(bytes, pump->element_bytes - pump->element_bytes / COST_SMOOTHING);
    pump->pulling &= transforms;
    pump->n_working--;
    slot->ready = true;
    if (pulled == 0) {
        pump->input_ended = true;
        remove_slot(pump, slot);
    }
    announce(pump);
    return 0;
}

static void fail_first_taker(Pump *pump, const Status *failure) {
    Taker *taker = TAILQ_FIRST(&pump->takers);
    if (!taker)
        return;
    taker->result = status_copy(taker->status, failure);
    unlink_taker(pump, taker);
    taker->served(taker);
}

static void run_producer(void *context) {
    Producer *producer = context;
    Pump *pump = producer->pump;
    STATUS(failure);
    LOCKED(&pump->lock);
    while (wants_more(pump) && (pump->n_takers > 0 || (!failure.code && !current_strand->cancelled))) {
        if (pump->pulling)
            waiters_wait(&pump->waiters, &pump->lock);
        else if (produce(pump, &failure) < 0)
            fail_first_taker(pump, &failure);
    }
    LIST_REMOVE(producer, link);
    pump->n_producers--;
    if (pump->spec.crew)
        pump->spec.crew->permits++;
    object_unref(producer->strand);
    g_free(producer);
    announce(pump);
}

static void add_producer(Pump *pump) {
    if (pump->n_producers >= pump->spec.strands || !wants_more(pump) || (pump->n_takers == 0 && strands_crowded()))
        return;
    if (pump->spec.crew && --pump->spec.crew->permits < 0) {
        pump->spec.crew->permits++;
        return;
    }
    Producer *producer = g_new(Producer, 1);
    producer->pump = pump;
    LIST_INSERT_HEAD(&pump->producers, producer, link);
    pump->n_producers++;
    producer->strand = strand_start(run_producer, producer);
}

/* Waiting until the buffer is half empty lets one start of a strand pay for several elements. */
static void refill(Pump *pump) {
    if (pump->n_producers <= pump->n_working && !pump->pulling && pump->n_slots - pump->n_takers <= room(pump) / 2)
        add_producer(pump);
}

Pump *pump_new(const PumpSpec *spec, Status *status) {
    Pump *pump = memory_alloc(sizeof *pump, status);
    if (!pump)
        return NULL;
    const Structure *structure = (spec->transform ? spec->owner : spec->input)->dataset->structure;
    int tensors = structure->width + (spec->transform ? spec->input->width : 0);
    *pump = (Pump){*spec, structure, sizeof(Slot) + tensors * sizeof(Tensor *),
                   .cost = spec->hopeful ? 2 * WORTH_A_STRAND_NS : 0};
    pump->spec.strands = MIN(spec->strands, MOST_STRANDS);
    TAILQ_INIT(&pump->slots);
    TAILQ_INIT(&pump->takers);
    return pump;
}

void pump_abort(Pump *pump) {
    LOCKED(&pump->lock);
    pump->aborted = true;
    Producer *producer;
    LIST_FOREACH (producer, &pump->producers, link)
        strand_cancel(producer->strand);
    announce(pump);
}

void pump_free(Pump *pump) {
    if (!pump)
        return;
    pump_abort(pump);
    g_mutex_lock(&pump->lock);
    while (pump->n_producers > 0)
        waiters_wait(&pump->waiters, &pump->lock);
    g_mutex_unlock(&pump->lock);
    while (!TAILQ_EMPTY(&pump->slots))
        remove_slot(pump, TAILQ_FIRST(&pump->slots));
    memory_free(pump, sizeof *pump);
}

static int next_directly(Pump *pump, Tensor **out, Status *status) {
    const PumpSpec *spec = &pump->spec;
    bool timed = spec->strands > 0 && (++pump->n_taken < TIMED_ONE_IN || pump->n_taken % TIMED_ONE_IN == 0);
    if (spec->transform)
        TRY_NEXT(iterator_pull(spec->owner, status));
    int64_t start = timed ? nanoseconds() : 0;
    int result = spec->transform ? spec->transform(spec->owner, spec->owner->pulled, out, status)
                                 : iterator_next(spec->input, out, status);
    if (timed) {
        note_cost(pump, nanoseconds() - start);
        pump->direct = !wants_strands(pump);
    }
    return result;
}

int pump_next(Pump *pump, Tensor **out, Status *status) {
    if (pump->direct)
        return next_directly(pump, out, status);
    Taker taker = {out, status};
    LOCKED(&pump->lock);
    while (!serve(pump, &taker)) {
        TRY(strand_check(status));
        if (pump->n_slots == 0 && pump->n_producers == 0)
            TRY(produce(pump, status));
        else
            waiters_wait(&pump->waiters, &pump->lock);
    }
    refill(pump);
    pump->direct = pump->n_slots == 0 && pump->n_producers == 0 && !wants_strands(pump);
    return taker.result;
}

bool pump_is_busy(Pump *pump) {
    LOCKED(&pump->lock);
    const Slot *slot = front(pump);
    return pump->n_producers > 0 && !(slot && slot->ready);
}

void pump_prime(Pump *pump) {
    LOCKED(&pump->lock);
    refill(pump);
}

bool pump_request(Pump *pump, Taker *taker) {
    LOCKED(&pump->lock);
    bool served = pump->n_takers == 0 && serve(pump, taker);
    if (!served) {
        TAILQ_INSERT_TAIL(&pump->takers, taker, link);
        taker->waiting = true;
        pump->n_takers++;
    }
    refill(pump);
    return served;
}

bool pump_withdraw(Pump *pump, Taker *taker) {
    LOCKED(&pump->lock);
    bool waiting = taker->waiting;
    if (waiting)
        unlink_taker(pump, taker);
    return waiting;
}

int pump_pause(Pump *pump, Status *status) {
    LOCKED(&pump->lock);
    pump->pauses++;
    while (pump->n_producers > 0) {
        TRY(strand_check(status));
        waiters_wait(&pump->waiters, &pump->lock);
    }
    return 0;
}

void pump_resume(Pump *pump) {
    LOCKED(&pump->lock);
    pump->pauses--;
    announce(pump);
    if (pump->n_takers > 0)
        refill(pump);
}

static int archive_slots(Pump *pump, Archive *archive) {
    int64_t count = pump->n_slots;
    TRY(archive_count(archive, &count, INT32_MAX));
    Slot *slot = NULL;
    for (int64_t i = 0; i < count; i++) {
        slot = archive->restoring ? add_slot(pump, archive->status)
               : slot             ? TAILQ_NEXT(slot, link)
                                  : TAILQ_FIRST(&pump->slots);
        if (!slot)
            return -1;
        bool has_element = slot->result > 0;
        TRY(archive_flag(archive, &has_element));
        TRY(has_element ? archive_element(archive, slot->element, pump->structure)
                        : archive_status(archive, &slot->status));
        slot->result = has_element ? 1 : slot->status.code ? -1 : 0;
        slot->ready = true;
    }
    return 0;
}

int pump_archive(Pump *pump, Archive *archive) {
    int result = pump_pause(pump, archive->status) < 0 ? -1 : archive_slots(pump, archive);
    pump_resume(pump);
    return result;
}
