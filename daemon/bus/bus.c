#include "daemon/bus/bus.h"

#include <sys/eventfd.h>

#include "common/memory.h"
#include "daemon/bus/task-object.h"
#include "daemon/counters.h"
#include "daemon/log.h"

/* `systemctl start` followed by flowctl should find the task, but a stuck bus must not keep it from serving. */
#define FIRST_ATTEMPT_US 500000
#define RETRY_FIRST_US 50000
#define RETRY_MAX_US 3000000
/* However fast steps fail, signals come no faster than this. */
#define SIGNAL_INTERVAL_US 100000
#define TIMER_ACCURACY_US 10000
/* Any user can make a bus stop reading from us, by leaving our answers unread. sd-bus would keep 393,216 of them. */
#define UNSENT_MESSAGES_MAX 4096
#define NAME_IN_QUEUE 2 /* An answer to RequestName. */

struct Bus {
    char *name;
    GThread *thread;
    atomic_bool stopping;
    GAsyncQueue *tried, *ended; /* Each gets one item, at the first attempt's outcome and at the thread's end. */

    sd_event *event;
    sd_event_source *retry, *news, *pause;
    BusCalls *calls;
    TaskObject *object;
    sd_bus *connection; /* NULL between attempts. */
    uint64_t retry_us;
    bool has_tried;
    char *trouble; /* The last that was logged. */
};

static void arm(sd_event_source *timer, uint64_t microseconds) {
    sd_event_source_set_time_relative(timer, microseconds);
    sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
}

static void leave(Bus *bus) {
    bus_calls_hang_up(bus->calls);
    if (bus->connection)
        sd_bus_detach_event(bus->connection);
    bus->connection = sd_bus_close_unref(bus->connection);
}

static void end_attempt(Bus *bus) {
    if (!bus->has_tried)
        g_async_queue_push(bus->tried, bus);
    bus->has_tried = true;
}

/* The connection is dropped at the next attempt, when none of its callbacks is running. */
static int retry_later(Bus *bus, const char *cause) {
    if (g_strcmp0(cause, bus->trouble) != 0)
        log_warning("Not on the system bus, and trying again: %s. flowctl --host still works", cause);
    g_free(bus->trouble);
    bus->trouble = g_strdup(cause);
    bus->retry_us = CLAMP(2 * bus->retry_us, RETRY_FIRST_US, RETRY_MAX_US);
    arm(bus->retry, bus->retry_us);
    end_attempt(bus);
    return 0;
}

static int on_disconnected(sd_bus_message *message, void *bus, sd_bus_error *error) {
    bus_calls_hang_up(((Bus *)bus)->calls);
    return retry_later(bus, "the connection was closed");
}

static int on_name(sd_bus_message *reply, void *context, sd_bus_error *error) {
    Bus *bus = context;
    uint32_t outcome = 0;
    if (sd_bus_message_is_method_error(reply, SD_BUS_ERROR_ACCESS_DENIED))
        return retry_later(bus, "its policy does not let this user own a name under " BUS_INTERFACE);
    if (sd_bus_message_is_method_error(reply, NULL))
        return retry_later(bus, sd_bus_message_get_error(reply)->name);
    sd_bus_message_read(reply, "u", &outcome);
    if (outcome == NAME_IN_QUEUE)
        log_warning("Another process is %s on the system bus; this one takes the name when that leaves", bus->name);
    else
        log_info("On the system bus as %s", bus->name);
    g_clear_pointer(&bus->trouble, g_free);
    bus->retry_us = 0;
    end_attempt(bus);
    return 0;
}

/* Without a callback, sd-bus would close the connection on a refusal before on_name() could explain it. */
static int ignore(sd_bus_message *reply, void *context, sd_bus_error *error) {
    return 0;
}

static int join(sd_event_source *timer, uint64_t now, void *context) {
    Bus *bus = context;
    leave(bus);
    int result;
    if ((result = sd_bus_open_system(&bus->connection)) < 0 ||
        (result = sd_bus_attach_event(bus->connection, bus->event, SD_EVENT_PRIORITY_NORMAL)) < 0 ||
        (result = task_object_publish(bus->object, bus->connection)) < 0 ||
        (result = sd_bus_match_signal_async(bus->connection, NULL, "org.freedesktop.DBus.Local", NULL,
                                            "org.freedesktop.DBus.Local", "Disconnected", on_disconnected, NULL, bus)) <
            0 ||
        (result = sd_bus_request_name_async(bus->connection, NULL, BUS_SHARED_NAME, SD_BUS_NAME_QUEUE, ignore, NULL)) <
            0 ||
        (result = sd_bus_request_name_async(bus->connection, NULL, bus->name, SD_BUS_NAME_QUEUE, on_name, bus)) < 0)
        return retry_later(bus, g_strerror(-result));
    return 0;
}

static int check_backlog(sd_event_source *source, void *context) {
    Bus *bus = context;
    uint64_t unsent;
    if (!bus->connection || sd_bus_get_n_queued_write(bus->connection, &unsent) < 0 || unsent <= UNSENT_MESSAGES_MAX)
        return 0;
    leave(bus);
    return retry_later(bus, "it has stopped taking messages");
}

static bool is_joined(const Bus *bus) {
    return bus->connection && sd_bus_is_ready(bus->connection) > 0;
}

static int on_news(sd_event_source *source, int fd, uint32_t events, void *context) {
    Bus *bus = context;
    eventfd_read(fd, &(eventfd_t){0});
    if (is_joined(bus))
        task_object_signal_changes(bus->object, bus->connection);
    sd_event_source_set_enabled(bus->news, SD_EVENT_OFF);
    if (!bus->stopping) {
        arm(bus->pause, SIGNAL_INTERVAL_US);
        return 0;
    }
    if (is_joined(bus))
        sd_bus_emit_signal(bus->connection, BUS_PATH, BUS_INTERFACE, "Stopping", "");
    bus_calls_finish(bus->calls);
    return 0;
}

static int on_pause_over(sd_event_source *timer, uint64_t now, void *bus) {
    return sd_event_source_set_enabled(((Bus *)bus)->news, SD_EVENT_ON);
}

/* sd-bus flushes and closes the connection when the loop ends. */
static void *run(void *context) {
    Bus *bus = context;
    memory_allow_reserve(true);
    sd_event_loop(bus->event);
    leave(bus);
    memory_trim_thread();
    g_async_queue_push(bus->ended, bus);
    return NULL;
}

static void bus_free(Bus *bus) {
    task_object_free(bus->object);
    bus_calls_free(bus->calls);
    sd_event_source_unref(bus->retry);
    sd_event_source_unref(bus->news);
    sd_event_source_unref(bus->pause);
    sd_event_unref(bus->event);
    g_async_queue_unref(bus->tried);
    g_async_queue_unref(bus->ended);
    g_free(bus->trouble);
    g_free(bus->name);
    g_free(bus);
}

static int set_up(Bus *bus, Control *control, Status *status) {
    int result;
    if ((result = sd_event_new(&bus->event)) < 0 ||
        (result = sd_event_add_time(bus->event, &bus->retry, CLOCK_MONOTONIC, 0, TIMER_ACCURACY_US, join, bus)) < 0 ||
        (result = sd_event_add_time(bus->event, &bus->pause, CLOCK_MONOTONIC, UINT64_MAX, TIMER_ACCURACY_US,
                                    on_pause_over, bus)) < 0 ||
        (result = sd_event_add_io(bus->event, &bus->news, counters_subscribe(), EPOLLIN, on_news, bus)) < 0 ||
        (result = sd_event_add_post(bus->event, NULL, check_backlog, bus)) < 0)
        return status_set(status, STATUS_INTERNAL, "Cannot set up D-Bus: %s", g_strerror(-result));
    if (!(bus->calls = bus_calls_new(bus->event, status)))
        return -1;
    bus->object = task_object_new(control, bus->calls);
    return 0;
}

Bus *bus_start(Control *control, const char *instance, Status *status) {
    Bus *bus = g_new(Bus, 1);
    *bus = (Bus){bus_name_of(instance), .tried = g_async_queue_new(), .ended = g_async_queue_new()};
    if (set_up(bus, control, status) < 0) {
        bus_free(bus);
        return NULL;
    }
    bus->thread = g_thread_new("flowd-bus", run, bus);
    g_async_queue_timeout_pop(bus->tried, FIRST_ATTEMPT_US);
    return bus;
}

bool bus_stop(Bus *bus, int64_t deadline) {
    if (!bus)
        return true;
    bus->stopping = true;
    counters_announce();
    if (!g_async_queue_timeout_pop(bus->ended, MAX(deadline - g_get_monotonic_time(), 0)))
        return false;
    g_thread_join(bus->thread);
    bus_free(bus);
    return true;
}
