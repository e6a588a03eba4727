/* Which elements leave a shuffling or priority queue. */
#include "kernels/state/queue.h"

static void swap(const Queue *queue, int64_t a, int64_t b) {
    Tensor **left = queue_element(queue, a), **right = queue_element(queue, b);
    for (int i = 0; i < queue->spec.n_components; i++) {
        Tensor *swapped = left[i];
        left[i] = right[i];
        right[i] = swapped;
    }
}

static int64_t priority(const Queue *queue, int64_t position) {
    return *(int64_t *)queue_element(queue, position)[0]->data;
}

void queue_order(const Queue *queue, int64_t position) {
    for (; queue->spec.style >= QUEUE_PRIORITY && position > 0; position = (position - 1) / 2) {
        if (priority(queue, (position - 1) / 2) <= priority(queue, position))
            break;
        swap(queue, position, (position - 1) / 2);
    }
}

/* Sinks the new root to a leaf and lets it rise again, which breaks ties as TensorFlow's heap does. */
static void move_lowest(const Queue *queue, int64_t last) {
    swap(queue, 0, last);
    int64_t position = 0;
    for (int64_t child; (child = 2 * position + 1) < last; position = child) {
        child += child + 1 < last && priority(queue, child + 1) <= priority(queue, child);
        swap(queue, position, child);
    }
    queue_order(queue, position);
}

/* Draws as TensorFlow does, so that a seed gives the same order. */
static void move_drawn(Queue *queue, int64_t last) {
    uint32_t words[4];
    ISA_PICK(stream_loops).blocks(stream_skip(queue->spec.stream, queue->draws / 4), 1, words, 1);
    swap(queue, words[queue->draws++ % 4] % (last + 1), last);
}

void queue_choose(Queue *queue, int64_t count) {
    for (int64_t last = queue->size - 1; queue_chooses(queue) && last >= queue->size - count; last--)
        if (queue->spec.style == QUEUE_SHUFFLE)
            move_drawn(queue, last);
        else
            move_lowest(queue, last);
}
