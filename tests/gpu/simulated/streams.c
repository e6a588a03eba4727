#include "tests/gpu/simulated/streams.h"

#include "tests/gpu/simulated/memory.h"

#define STREAM "stream"
#define EVENT "event"
#define GRAPH "graph"
#define EXECUTABLE "executable graph"

typedef struct Use {
    const void *address;
    size_t size;
} Use;

struct CUstream_st {
    int card;
    GQueue pending;
    uint64_t added, time;
    GPtrArray *capture;
};

/* The point after `added` pieces of work. An event that was never recorded has no stream. */
typedef struct Point {
    cudaStream_t stream;
    uint64_t added, time;
} Point;

struct CUevent_st {
    Point point;
    bool timed;
};

/* Work with no `run`. Its owner is the stream that it waits for. */
typedef struct Wait {
    Work work;
    Point point;
} Wait;

typedef struct Graph {
    GPtrArray *work;
} Graph;

static _Thread_local bool capturing;
static GSList *streams;

void require_no_capture(const char *call) {
    REQUIRE(!capturing, "%s is not allowed during capture", call);
}

void *work_new(size_t size, const char *name, void (*run)(const Work *work)) {
    Work *work = g_rc_box_alloc0(size);
    *work = (Work){name, run, g_array_new(false, false, sizeof(Use)), .duration = 1};
    return work;
}

static void work_clear(void *data) {
    Work *work = data;
    g_array_unref(work->uses);
    g_clear_pointer(&work->owner, g_rc_box_release);
}

static void work_unref(void *work) {
    g_rc_box_release_full(work, work_clear);
}

void work_use(Work *work, const void *address, size_t size, size_t alignment) {
    memory_check(current_card(), address, size);
    REQUIRE((uintptr_t)address % alignment == 0, "%s needs %p to be aligned to %zu", work->name, address, alignment);
    Use use = {address, size};
    g_array_append_val(work->uses, use);
}

void work_set_owner(Work *work, void *handle) {
    work->owner = g_rc_box_acquire(handle);
}

static void work_do(const Work *work, int card) {
    if (simulated_state()->fatal >> card & 1)
        return;
    REQUIRE(!work->owner || handle_is_live(work->owner), "%s was freed before it ran", work->name);
    const Use *uses = (const void *)work->uses->data;
    for (guint i = 0; i < work->uses->len; i++)
        memory_check(card, uses[i].address, uses[i].size);
    work->run(work);
    for (guint i = 0; i < work->uses->len; i++)
        memory_check_guard(uses[i].address, work->name);
}

void stream_add(cudaStream_t stream, Work *work, int64_t *count) {
    handle_check(stream, STREAM);
    if (stream->capture) {
        g_ptr_array_add(stream->capture, work);
        return;
    }
    g_queue_push_tail(&stream->pending, work);
    stream->added++;
    stream->time += work->duration;
    if (count)
        ++*count;
}

bool other_stream_is_busy(cudaStream_t stream) {
    for (GSList *link = streams; link; link = link->next) {
        cudaStream_t other = link->data;
        if (other != stream && other->card == stream->card && other->pending.length > 0)
            return true;
    }
    return false;
}

static bool is_reached(Point point) {
    return !point.stream || point.stream->added - point.stream->pending.length >= point.added;
}

static void advance(Point point, bool run_ahead) {
    for (Work *work; point.stream && (work = g_queue_peek_head(&point.stream->pending));) {
        const Wait *wait = work->run ? NULL : container_of(work, Wait, work);
        if (is_reached(point) && (!run_ahead || (wait && !is_reached(wait->point))))
            break;
        if (!wait)
            work_do(work, point.stream->card);
        else if (!is_reached(wait->point))
            advance(wait->point, true);
        work_unref(g_queue_pop_head(&point.stream->pending));
    }
}

static cudaError_t wait_for(Point point, const char *call) {
    require_no_capture(call);
    if (!is_reached(point)) {
        simulated_state()->waits++;
        memory_set_accessible(true);
        advance(point, false);
        memory_set_accessible(false);
    }
    return card_error();
}

static Point end_of(cudaStream_t stream) {
    handle_check(stream, STREAM);
    REQUIRE(!stream->capture, "the stream is being captured");
    return (Point){stream, stream->added, stream->time};
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags) {
    ENTER();
    FAIL_IF_RUINED(card_error());
    *pStream = handle_new(STREAM, sizeof **pStream, true);
    (*pStream)->card = current_card();
    streams = g_slist_prepend(streams, *pStream);
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    ENTER();
    wait_for(end_of(stream), __func__);
    streams = g_slist_remove(streams, stream);
    handle_free(stream, STREAM);
    return card_error();
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    ENTER();
    return wait_for(end_of(stream), __func__);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    ENTER();
    FAIL_IF_RUINED(card_error());
    return is_reached(end_of(stream)) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags) {
    ENTER();
    FAIL_IF_RUINED(card_error());
    handle_check(event, EVENT);
    if (!event->point.stream)
        return cudaSuccess;
    Wait *wait = work_new(sizeof(Wait), "a wait", NULL);
    wait->point = event->point;
    work_set_owner(&wait->work, event->point.stream);
    stream_add(end_of(stream).stream, &wait->work, NULL);
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags) {
    ENTER();
    FAIL_IF_RUINED(card_error());
    *event = handle_new(EVENT, sizeof **event, true);
    (*event)->timed = !(flags & cudaEventDisableTiming);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    ENTER();
    handle_check(event, EVENT);
    g_clear_pointer(&event->point.stream, g_rc_box_release);
    handle_free(event, EVENT);
    return card_error();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    ENTER();
    FAIL_IF_RUINED(card_error());
    handle_check(event, EVENT);
    g_clear_pointer(&event->point.stream, g_rc_box_release);
    event->point = end_of(g_rc_box_acquire(stream));
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    ENTER();
    handle_check(event, EVENT);
    return wait_for(event->point, __func__);
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    ENTER();
    FAIL_IF_RUINED(card_error());
    handle_check(start, EVENT);
    handle_check(end, EVENT);
    REQUIRE(start->timed && end->timed && start->point.stream && end->point.stream, "the events have no times");
    if (!is_reached(start->point) || !is_reached(end->point))
        return cudaErrorNotReady;
    *ms = (float)(end->point.time - start->point.time) / 1000;
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    ENTER();
    FAIL_IF_RUINED(card_error());
    require_no_capture(__func__);
    REQUIRE(mode == cudaStreamCaptureModeThreadLocal, "not simulated");
    end_of(stream).stream->capture = g_ptr_array_new_with_free_func(work_unref);
    capturing = true;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    ENTER();
    handle_check(stream, STREAM);
    REQUIRE(capturing && stream->capture, "this thread is not capturing the stream");
    capturing = false;
    g_autoptr(GPtrArray) work = g_steal_pointer(&stream->capture);
    *pGraph = NULL;
    FAIL_IF_RUINED(card_error());
    Graph *graph = handle_new(GRAPH, sizeof(Graph), true);
    graph->work = g_steal_pointer(&work);
    *pGraph = (cudaGraph_t)graph;
    return cudaSuccess;
}

static cudaError_t graph_free(Graph *graph, const char *kind) {
    ENTER();
    handle_check(graph, kind);
    g_ptr_array_unref(graph->work);
    handle_free(graph, kind);
    return card_error();
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    return graph_free((Graph *)graph, GRAPH);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    return graph_free((Graph *)graphExec, EXECUTABLE);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long flags) {
    ENTER();
    FAIL_IF_RUINED(card_error());
    const Graph *captured = handle_check(graph, GRAPH);
    Graph *executable = handle_new(EXECUTABLE, sizeof(Graph), true);
    executable->work = g_ptr_array_ref(captured->work);
    simulated_state()->graphs_recorded++;
    *pGraphExec = (cudaGraphExec_t)executable;
    return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t graphExec, cudaStream_t stream) {
    ENTER();
    handle_check(graphExec, EXECUTABLE);
    end_of(stream);
    return card_error();
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    ENTER();
    FAIL_IF_RUINED(card_error());
    const Graph *graph = handle_check(graphExec, EXECUTABLE);
    end_of(stream);
    for (guint i = 0; i < graph->work->len; i++)
        stream_add(stream, g_rc_box_acquire(graph->work->pdata[i]), NULL);
    simulated_state()->graphs_launched++;
    return cudaSuccess;
}
