/* `trace`: the next steps in the Trace Event Format, which Perfetto and chrome://tracing read. A device is a process
 * there. Events on one thread must nest, so ops that overlap, as blocked ones do, get threads of their own. */
#include <stdlib.h>

#include "ctl/file.h"
#include "ctl/json.h"
#include "ctl/verb.h"
#include "proto/control.pb-c.h"

#define DEFAULT_STEPS 3
#define DEFAULT_SECONDS 30

static int compare_spans(const void *a, const void *b) {
    const Span *left = *(Span *const *)a, *right = *(Span *const *)b;
    return strverscmp(left->device, right->device)
               ?: (left->start_microseconds > right->start_microseconds) -
                      (left->start_microseconds < right->start_microseconds)
               ?: (left->microseconds > right->microseconds) - (left->microseconds < right->microseconds);
}

/* `lanes` holds the time at which each is free again. */
static int take_lane(GArray *lanes, const Span *span) {
    guint lane = 0;
    while (lane < lanes->len && g_array_index(lanes, int64_t, lane) > span->start_microseconds)
        lane++;
    g_array_set_size(lanes, MAX(lanes->len, lane + 1));
    g_array_index(lanes, int64_t, lane) = span->start_microseconds + span->microseconds;
    return (int)lane;
}

static json_t *event_of(const Span *span, int process, int lane) {
    return json_pack("{ss so ss si si sI sI s{so so}}", "ph", "X", "name",
                     json_from_text(*span->op ? span->op : "Step"), "cat", *span->op ? "op" : "step", "pid", process,
                     "tid", lane + 1, "ts", (json_int_t)span->start_microseconds, "dur", (json_int_t)span->microseconds,
                     "args", *span->op ? "node" : "work", json_from_text(span->node), "step",
                     json_from_text(span->step));
}

static char *format_events(Timeline *timeline) {
    qsort(timeline->spans, timeline->n_spans, sizeof(Span *), compare_spans);
    json_t *events = json_array();
    g_autoptr(GArray) lanes = g_array_new(FALSE, FALSE, sizeof(int64_t));
    int process = 0;
    for (size_t i = 0; i < timeline->n_spans; i++) {
        const Span *span = timeline->spans[i];
        if (i == 0 || !g_str_equal(span->device, timeline->spans[i - 1]->device)) {
            g_array_set_size(lanes, 0);
            json_array_append_new(events, json_pack("{ss ss si s{so}}", "ph", "M", "name", "process_name", "pid",
                                                    ++process, "args", "name", json_from_text(span->device)));
        }
        json_array_append_new(events, event_of(span, process, take_lane(lanes, span)));
    }
    json_auto_t *document = json_pack("{so}", "traceEvents", events);
    return json_dumps(document, JSON_COMPACT | JSON_ENSURE_ASCII);
}

int verb_trace(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "Trace", &timeline__descriptor};
    const CommandLine *options = invocation->options;
    const char *path = invocation->arguments[0];
    TraceRequest request = TRACE_REQUEST__INIT;
    request.steps = (int)options->steps ?: DEFAULT_STEPS;
    request.seconds = options->seconds > 0 ? options->seconds : DEFAULT_SECONDS;
    g_autofree char *destination = file_destination(path, status);
    Transport *transport = invocation->transport;
    Timeline *timeline =
        destination ? transport->call(transport, &method, &request.base, invocation->arena, status) : NULL;
    if (!timeline)
        return -1;
    if (timeline->n_spans == 0)
        return status_set(status, STATUS_DEADLINE_EXCEEDED,
                          "No step began and succeeded within %g s (--seconds); 'step list' shows those that wait",
                          request.seconds);
    g_autofree char *text = format_events(timeline);
    if (!text)
        return status_set(status, STATUS_RESOURCE_EXHAUSTED, "There is no memory for the trace");
    TRY(file_replace(path, (ProtobufCBinaryData){strlen(text), (uint8_t *)text}, status));
    invocation->result = json_pack("{si sI so}", "steps", timeline->steps, "ops",
                                   (json_int_t)timeline->n_spans - timeline->steps, "file", json_from_text(path));
    return 0;
}
