/* Drives a group and a plain model of it with the same random calls, time-outs and restarts, and compares them. */
#include "daemon/coordination/group.h"
#include "tests/unit/unit.h"

#define N_TASKS 4
#define HEARTBEAT_TIMEOUT 100
#define PENDING (-1)
#define EACH(index, count) for (int index = 0; index < (int)(count); index++)

static const char *const key_names[] = {"a", "a/x", "a/x/y", "ab"};
static const char *const key_spellings[] = {"/a/", "a//x", "//a/x/y", "ab//"};
static const unsigned key_and_beneath[] = {0x7, 0x6, 0x4, 0x8};
static const char *const barrier_ids[] = {"b", "b:1", "c"};
static const unsigned barrier_tasks[] = {0xf, 0x3, 0xe};
#define N_KEYS G_N_ELEMENTS(key_names)
#define N_BARRIERS G_N_ELEMENTS(barrier_ids)

typedef enum Kind { REGISTER, POLL, GET, BARRIER } Kind;

typedef struct Call {
    Waiter waiter;
    Kind kind;
    int subject, task; /* The subject is a task, a key or a barrier. */
    int code, expected_code;
    int64_t number, expected_number; /* A value or a counter. */
    uint64_t incarnation;
    int64_t deadline;
} Call;

typedef struct ModelBarrier {
    bool exists, open;
    int64_t counter, timeout, opened;
    unsigned arrived;
    int outcome;
} ModelBarrier;

static struct Model {
    struct {
        MemberState state;
        uint64_t incarnation;
        int64_t heard;
    } tasks[N_TASKS];
    bool has_key[N_KEYS];
    int64_t values[N_KEYS];
    ModelBarrier barriers[N_BARRIERS];
    int error;
} model;

static Group *group;
static GTree *disk;
static GPtrArray *calls;
static GRand *dice;
static int64_t now;
static uint64_t last_incarnation, acknowledged_incarnation;
static int n_passed, n_timed_out, n_generations;

static int pick(int count) {
    return g_rand_int_range(dice, 0, count);
}

static uint64_t new_incarnation(void) {
    return ++last_incarnation;
}

static void save(void *context, const char *name, GBytes *value) {
    if (value)
        g_tree_replace(disk, g_strdup(name), g_bytes_ref(value));
    else
        g_tree_remove(disk, name);
}

static void erase(void *context, const char *prefix) {
    for (GTreeNode *node; (node = g_tree_lower_bound(disk, prefix)) && g_str_has_prefix(g_tree_node_key(node), prefix);)
        g_tree_remove(disk, g_tree_node_key(node));
}

static gboolean restore(void *name, void *value, void *unused) {
    STATUS(status);
    assert_ok(group_restore(group, name, value, &status), &status);
    return FALSE;
}

static void start_group(const char *roster, GroupLimits limits) {
    GroupPolicy policy = {HEARTBEAT_TIMEOUT, .register_together = true, .limits = limits};
    group = group_new(g_strsplit(roster, " ", 0), &policy, &(GroupHooks){NULL, new_incarnation, save, erase}, now);
    g_tree_foreach(disk, restore, NULL);
}

static void stop_group(void) {
    group_stop(group, &(Status){STATUS_UNAVAILABLE, "stopped"});
    group_free(group);
}

static int compare_names(const void *a, const void *b, void *unused) {
    return strcmp(a, b);
}

static void set_up(void) {
    disk = g_tree_new_full(compare_names, NULL, g_free, (GDestroyNotify)g_bytes_unref);
    calls = g_ptr_array_new_with_free_func(g_free);
}

static void tear_down(void) {
    stop_group();
    g_tree_unref(disk);
    g_ptr_array_unref(calls);
}

static int64_t number_in(GBytes *value) {
    return g_ascii_strtoll(g_bytes_get_data(value, NULL), NULL, 10);
}

static void on_answer(Waiter *waiter, const Reply *answer) {
    Call *call = container_of(waiter, Call, waiter);
    g_assert_cmpint(call->code, ==, PENDING);
    call->code = answer->error ? answer->error->code : STATUS_OK;
    call->number = answer->value ? number_in(answer->value) : answer->counter;
}

static Call *call_new(Kind kind, int subject, int task) {
    Call *call = g_new(Call, 1);
    *call = (Call){{on_answer}, kind, subject, task, PENDING, PENDING};
    g_ptr_array_add(calls, call);
    return call;
}

/* The calls that the model has not answered. A negative kind or subject means any. */
#define EACH_PENDING(call, of_kind, of_subject) \
    EACH (i, calls->len) \
        for (Call *call = calls->pdata[i]; \
             call && call->expected_code == PENDING && ((of_kind) < 0 || (int)call->kind == (of_kind)) && \
             ((of_subject) < 0 || call->subject == (of_subject)); \
             call = NULL)

static void expect(int kind, int subject, int code, int64_t number) {
    EACH_PENDING (call, kind, subject) {
        call->expected_code = code;
        call->expected_number = number;
    }
}

static void model_finish(int b, int outcome) {
    ModelBarrier *barrier = &model.barriers[b];
    barrier->open = false;
    barrier->outcome = outcome;
    expect(BARRIER, b, outcome, barrier->counter);
    n_passed += outcome == STATUS_OK;
    n_timed_out += outcome == STATUS_DEADLINE_EXCEEDED;
}

static void model_fail(int task, int code) {
    model.tasks[task].state = MEMBER_ERROR;
    model.error = model.error ?: code;
    expect(POLL, -1, model.error, 0);
    EACH (b, N_BARRIERS)
        if (model.barriers[b].open && barrier_tasks[b] >> task & 1)
            model_finish(b, STATUS_INTERNAL);
}

static void do_register(int task) {
    STATUS(status);
    expect(REGISTER, task, STATUS_ALREADY_EXISTS, 0);
    Call *own = call_new(REGISTER, task, task);
    own->incarnation = new_incarnation();
    own->deadline = now + pick(200);
    assert_ok(group_register(group, task, own->incarnation, false, own->deadline, &own->waiter, &status), &status);
    int waiting = 0;
    EACH_PENDING (call, REGISTER, -1)
        waiting++;
    if (waiting < N_TASKS)
        return;
    bool first = !model.tasks[0].incarnation;
    if (!first)
        model = (struct Model){0};
    EACH_PENDING (call, REGISTER, -1)
        model.tasks[call->task] = (typeof(model.tasks[0])){MEMBER_CONNECTED, call->incarnation, now};
    expect(REGISTER, -1, STATUS_OK, 0);
    if (!first)
        expect(-1, -1, STATUS_ABORTED, 0);
    ck_assert(group_incarnation(group) != acknowledged_incarnation);
    acknowledged_incarnation = group_incarnation(group);
    n_generations++;
}

static void do_heartbeat(int task) {
    STATUS(status);
    bool stray = pick(10) == 0;
    group_heartbeat(group, task, model.tasks[task].incarnation + stray, &status);
    MemberState state = model.tasks[task].state;
    g_assert_cmpint(status.code, ==,
                    state == MEMBER_DISCONNECTED     ? STATUS_INVALID_ARGUMENT
                    : state == MEMBER_ERROR || stray ? STATUS_ABORTED
                                                     : STATUS_OK);
    if (!status.code)
        model.tasks[task].heard = now;
}

static void do_report(int task) {
    STATUS(status);
    group_report_error(group, task, &(Status){STATUS_DATA_LOSS, "broken"}, &status);
    bool connected = model.tasks[task].state == MEMBER_CONNECTED;
    g_assert_cmpint(status.code, ==, connected ? STATUS_OK : STATUS_FAILED_PRECONDITION);
    if (connected)
        model_fail(task, STATUS_DATA_LOSS);
}

static void do_poll(int task) {
    STATUS(status);
    expect(POLL, task, STATUS_CANCELLED, 0);
    Call *call = call_new(POLL, task, task);
    if (group_poll_for_error(group, task, &call->waiter, &status) < 0)
        call->code = status.code;
    if (model.error || model.tasks[task].state != MEMBER_CONNECTED)
        call->expected_code = model.error ?: STATUS_FAILED_PRECONDITION;
}

static void model_put(int key, int64_t value) {
    model.has_key[key] = true;
    model.values[key] = value;
    expect(GET, key, STATUS_OK, value);
}

static void do_insert(int task) {
    STATUS(status);
    int key = pick(N_KEYS), value = pick(1000), overwrite = pick(2);
    g_autofree char *text = g_strdup_printf("%d", value);
    group_insert(group, key_spellings[key], text, strlen(text), overwrite, &status);
    g_assert_cmpint(status.code, ==, model.has_key[key] && !overwrite ? STATUS_ALREADY_EXISTS : STATUS_OK);
    if (!status.code)
        model_put(key, value);
}

static void do_increment(int task) {
    STATUS(status);
    int key = pick(N_KEYS), increment = pick(100) - 50;
    model_put(key, (model.has_key[key] ? model.values[key] : 0) + increment);
    g_assert_cmpint(number_in(group_increment(group, key_names[key], increment, &status)), ==, model.values[key]);
}

static void do_delete(int task) {
    int key = pick(N_KEYS);
    group_delete(group, key_spellings[key]);
    EACH (other, N_KEYS)
        model.has_key[other] &= !(key_and_beneath[key] >> other & 1);
}

static void do_get(int task) {
    STATUS(status);
    int key = pick(N_KEYS);
    assert_ok(group_get(group, key_spellings[key], &call_new(GET, key, task)->waiter, &status), &status);
    if (model.has_key[key])
        expect(GET, key, STATUS_OK, model.values[key]);
}

static void model_arrive(int b, const BarrierCall *arrival, const Call *own) {
    ModelBarrier *barrier = &model.barriers[b];
    if (!barrier->exists || (!barrier->open && arrival->counter == barrier->counter + 1)) {
        *barrier = (ModelBarrier){true, true, arrival->counter, arrival->timeout, now};
        EACH (task, N_TASKS)
            if (barrier->open && barrier_tasks[b] >> task & 1 && model.tasks[task].state == MEMBER_ERROR)
                model_finish(b, STATUS_INTERNAL);
    }
    if (!barrier->open) {
        expect(BARRIER, b, arrival->counter == barrier->counter ? barrier->outcome : STATUS_INTERNAL, barrier->counter);
    } else if (arrival->counter != barrier->counter) {
        model_finish(b, STATUS_INTERNAL);
    } else if (!(barrier_tasks[b] >> own->task & 1)) {
        model_finish(b, STATUS_INVALID_ARGUMENT);
    } else {
        EACH_PENDING (call, BARRIER, b)
            if (call != own && call->task == own->task)
                call->expected_code = STATUS_CANCELLED;
        if ((barrier->arrived |= 1U << own->task) == barrier_tasks[b])
            model_finish(b, STATUS_OK);
    }
}

static void do_barrier(int task) {
    STATUS(status);
    int b = pick(N_BARRIERS);
    if (!(barrier_tasks[b] >> task & 1) && pick(10))
        return;
    const ModelBarrier *barrier = &model.barriers[b];
    g_autoptr(GArray) tasks = g_array_new(FALSE, FALSE, sizeof(int));
    for (int listed = N_TASKS - 1; listed >= 0; listed--)
        if (barrier_tasks[b] >> listed & 1)
            g_array_append_val(tasks, listed);
    int64_t counter = barrier->counter + (barrier->exists && !barrier->open) + (pick(20) ? 0 : pick(3) - 1);
    BarrierCall arrival = {barrier_ids[b], counter, 1 + pick(100), task, b == 0 && pick(2) ? NULL : tasks};
    Call *call = call_new(BARRIER, b, task);
    assert_ok(group_barrier(group, &arrival, &call->waiter, &status), &status);
    model_arrive(b, &arrival, call);
}

static void do_cancel(int task) {
    STATUS(status);
    int b = pick(N_BARRIERS);
    if (!model.barriers[b].exists)
        return;
    group_cancel_barrier(group, barrier_ids[b], model.barriers[b].counter, task, &status);
    g_assert_cmpint(status.code, ==, model.barriers[b].open ? STATUS_OK : STATUS_FAILED_PRECONDITION);
    if (!status.code)
        model_finish(b, STATUS_CANCELLED);
}

static void do_withdraw(int task) {
    if (!calls->len)
        return;
    Call *call = calls->pdata[pick((int)calls->len)];
    group_withdraw(group, &call->waiter);
    call->expected_code = STATUS_CANCELLED;
}

static void do_pass_time(int unused) {
    group_set_time(group, now += pick(20));
    if (now >= group_due(group))
        group_expire(group);
    EACH (task, N_TASKS)
        if (model.tasks[task].state == MEMBER_CONNECTED && now - model.tasks[task].heard > HEARTBEAT_TIMEOUT)
            model_fail(task, STATUS_UNAVAILABLE);
    EACH (b, N_BARRIERS)
        if (model.barriers[b].open && now - model.barriers[b].opened >= model.barriers[b].timeout)
            model_finish(b, STATUS_DEADLINE_EXCEEDED);
    EACH_PENDING (call, REGISTER, -1)
        if (call->deadline <= now)
            call->expected_code = STATUS_DEADLINE_EXCEEDED;
}

static void do_restart(int unused) {
    stop_group();
    expect(-1, -1, STATUS_UNAVAILABLE, 0);
    start_group("t0 t1 t2 t3", group_default_limits);
    EACH (task, N_TASKS)
        model.tasks[task].heard = now;
    EACH (b, N_BARRIERS)
        model.barriers[b].opened = now;
}

/* GLib's assertions, since Check writes to a file for each one that holds. */
static void compare_with_model(void) {
    for (int i = (int)calls->len - 1; i >= 0; i--) {
        const Call *call = calls->pdata[i];
        g_assert_cmpint(call->code, ==, call->expected_code);
        g_assert_cmpint(call->number, ==, call->expected_number);
        if (call->code != PENDING)
            g_ptr_array_remove_index(calls, i);
    }
    EACH (task, N_TASKS) {
        g_assert_cmpint(group_task(group, task)->state, ==, model.tasks[task].state);
        g_assert_cmpuint(group_task(group, task)->incarnation, ==, model.tasks[task].incarnation);
    }
    EACH (key, N_KEYS) {
        STATUS(status);
        GBytes *value = group_try_get(group, key_names[key], &status);
        g_assert_true(value ? model.has_key[key] && number_in(value) == model.values[key] : !model.has_key[key]);
    }
    g_autoptr(GPtrArray) listed = group_list(group, "a");
    g_assert_cmpint(listed->len, ==, model.has_key[1] + model.has_key[2]);
    g_assert_true(!acknowledged_incarnation || group_incarnation(group) == acknowledged_incarnation);
}

static const struct {
    void (*act)(int task);
    int percent;
} actions[] = {{do_register, 9},  {do_heartbeat, 20}, {do_report, 1}, {do_poll, 4},     {do_insert, 5},
               {do_increment, 3}, {do_delete, 5},     {do_get, 6},    {do_barrier, 32}, {do_cancel, 1},
               {do_withdraw, 3},  {do_pass_time, 9},  {do_restart, 2}};

START_TEST(agrees_with_a_model) {
    EACH (seed, 40) {
        dice = g_rand_new_with_seed(seed);
        model = (struct Model){0};
        acknowledged_incarnation = 0;
        EACH (task, N_TASKS)
            model.tasks[task].state = MEMBER_DISCONNECTED;
        set_up();
        start_group("t0 t1 t2 t3", group_default_limits);
        EACH (step, 2000) {
            int action = 0;
            for (int roll = pick(100); roll >= actions[action].percent; action++)
                roll -= actions[action].percent;
            actions[action].act(pick(N_TASKS));
            compare_with_model();
        }
        tear_down();
        g_rand_free(dice);
    }
    ck_assert_int_gt(n_passed, 100);
    ck_assert_int_gt(n_timed_out, 100);
    ck_assert_int_gt(n_generations, 100);
}

START_TEST(refuses_what_passes_a_limit) {
    STATUS(status);
    set_up();
    start_group("t0 t1", (GroupLimits){4, .value_bytes = 8, .total_bytes = 14, .keys = 2, .barriers = 1, .waiters = 2});
    group_insert(group, "longer", "", 0, false, &status);
    assert_error(&status, STATUS_RESOURCE_EXHAUSTED, "limit of 4 bytes");
    group_insert(group, "a", "123456789", 9, false, &status);
    assert_error(&status, STATUS_RESOURCE_EXHAUSTED, "the limit is 8");
    assert_ok(group_insert(group, "a", "12345678", 8, false, &status), &status);
    group_insert(group, "b", "12345678", 8, false, &status);
    assert_error(&status, STATUS_RESOURCE_EXHAUSTED, "limit of 14 bytes");
    assert_ok(group_insert(group, "b", "x", 1, false, &status), &status);
    group_insert(group, "c", "", 0, false, &status);
    assert_error(&status, STATUS_RESOURCE_EXHAUSTED, "2 keys");
    group_delete(group, "a");
    assert_ok(group_insert(group, "c", "12345678", 8, false, &status), &status);
    group_increment(group, "b", 1, &status);
    assert_error(&status, STATUS_FAILED_PRECONDITION, "not a decimal integer");
    group_increment(group, "c", INT64_MAX, &status);
    assert_error(&status, STATUS_OUT_OF_RANGE, "64 bits");

    assert_ok(group_barrier(group, &(BarrierCall){"x", 0, 9}, &call_new(BARRIER, 0, 0)->waiter, &status), &status);
    group_barrier(group, &(BarrierCall){"y", 0, 9}, &call_new(BARRIER, 0, 0)->waiter, &status);
    assert_error(&status, STATUS_RESOURCE_EXHAUSTED, "1 barrier ids");
    Call *get = call_new(GET, 0, 0);
    assert_ok(group_get(group, "d", &get->waiter, &status), &status);
    group_get(group, "d", &call_new(GET, 0, 0)->waiter, &status);
    assert_error(&status, STATUS_RESOURCE_EXHAUSTED, "2 calls are waiting");
    group_withdraw(group, &get->waiter);
    assert_ok(group_get(group, "d", &call_new(GET, 0, 0)->waiter, &status), &status);
    tear_down();
}

START_TEST(ignores_the_records_of_another_roster) {
    STATUS(status);
    set_up();
    start_group("t0 t1", group_default_limits);
    assert_ok(group_insert(group, "old", "1", 1, false, &status), &status);
    stop_group();
    start_group("t0 t1 t2", group_default_limits);
    assert_ok(group_insert(group, "new", "1", 1, false, &status), &status);
    stop_group();
    start_group("t0 t1 t2", group_default_limits);
    ck_assert(group_try_get(group, "new", &status) && !group_try_get(group, "old", &status));
    tear_down();
}

static void start_standing_group(void) {
    GroupPolicy policy = {HEARTBEAT_TIMEOUT, .limits = group_default_limits, .standing = true};
    group = group_new(g_strsplit("t0 t1", " ", 0), &policy, &(GroupHooks){NULL, new_incarnation, save, erase}, now);
    g_tree_foreach(disk, restore, NULL);
}

/* Returns the sum, or -1 if the request is refused. */
static int64_t increment_once(int64_t number, const GArray *open) {
    STATUS(status);
    Call *call = call_new(GET, 0, 0);
    int recalled =
        group_recall(group, &(Request){0, 1, number, (int64_t *)open->data, open->len}, &call->waiter, &status);
    if (recalled)
        return recalled < 0 ? -1 : call->number;
    GBytes *sum = group_increment(group, "n", 1, &status);
    group_add_receipt(group, 0, number, &(Reply){.value = sum});
    return number_in(sum);
}

/* Requests are sent in any order and any number of times, across restarts, until their answers get through. */
START_TEST(a_repeated_change_happens_once) {
    enum { N_REQUESTS = 2000, FIRST_NUMBER = 1000 };
    static int64_t sums[N_REQUESTS];
    dice = g_rand_new_with_seed(1);
    set_up();
    start_standing_group();
    g_autoptr(GArray) open = g_array_new(FALSE, FALSE, sizeof(int64_t));
    for (int64_t next = FIRST_NUMBER; next < FIRST_NUMBER + N_REQUESTS || open->len;) {
        for (; next < FIRST_NUMBER + N_REQUESTS && open->len < 5; next++)
            g_array_append_val(open, next);
        int place = pick((int)open->len);
        int64_t number = g_array_index(open, int64_t, place), *first = &sums[number - FIRST_NUMBER];
        g_autoptr(GArray) earlier = g_array_set_size(g_array_copy(open), place);
        int64_t sum = increment_once(number, earlier);
        g_assert_true(sum > 0 && sum == (*first = *first ?: sum));
        if (pick(2))
            g_array_remove_index(open, place);
        if (pick(10) == 0) {
            stop_group();
            start_standing_group();
        }
    }
    ck_assert_int_eq(increment_once(FIRST_NUMBER + N_REQUESTS, open), N_REQUESTS + 1);
    ck_assert_int_eq(increment_once(FIRST_NUMBER, open), -1);
    ck_assert_int_eq(g_tree_nnodes(disk), 3); /* The generation, the key and one receipt. */
    tear_down();
    g_rand_free(dice);
}

START_TEST(a_barriers_outcome_waits_for_a_caller_that_was_cut_off) {
    STATUS(status);
    set_up();
    start_standing_group();
    group_set_time(group, now = 5);
    assert_ok(group_barrier(group, &(BarrierCall){"b", .timeout = 50, 0, .request = 7},
                            &call_new(BARRIER, 0, 0)->waiter, &status),
              &status);
    stop_group();
    now = 9;
    start_standing_group();
    for (int64_t request = 1; request <= 2; request++) /* It passes, and opens the next round. */
        assert_ok(group_barrier(group, &(BarrierCall){"b", .timeout = 50, 1, .request = request},
                                &call_new(BARRIER, 0, 1)->waiter, &status),
                  &status);
    g_autoptr(GPtrArray) rounds = group_rounds(group);
    const Arrival *arrivals = (Arrival *)((Round *)rounds->pdata[1])->arrivals->data;
    ck_assert(arrivals[0].at == 5 && arrivals[1].at == 9);
    stop_group();
    start_standing_group();
    Call *again = call_new(BARRIER, 0, 0);
    ck_assert_int_eq(group_recall(group, &(Request){0, 1, 7}, &again->waiter, &status), 1);
    ck_assert(again->code == STATUS_OK && again->number == 0);
    tear_down();
}

UNIT_MAIN("group", agrees_with_a_model, refuses_what_passes_a_limit, ignores_the_records_of_another_roster,
          a_repeated_change_happens_once, a_barriers_outcome_waits_for_a_caller_that_was_cut_off)
