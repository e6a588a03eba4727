#include "kernels/random/classes.h"

/* Walker's method: a slot gives its own class with some chance, and otherwise one other. */
struct Alias {
    double chance;
    int32_t other;
    int32_t next; /* While the table is made, the slot below on the same stack, or -1. */
};

int classes_init(Classes *classes, ClassesKind kind, int64_t range, Status *status) {
    bool tabled = kind == CLASSES_LEARNED || kind == CLASSES_FIXED;
    if (range < 1 || (tabled && range >= INT32_MAX))
        return status_invalid(status, "A sampler cannot have a range of %" PRId64, range);
    *classes = (Classes){kind, range, range, kind == CLASSES_LOG_UNIFORM ? log1p((double)range) : (double)range};
    if (kind != CLASSES_LEARNED)
        return 0;
    if (!(classes->counts = arena_new(&classes->arena, int32_t, range + 1, status)))
        return -1;
    for (int32_t i = 1; i <= range; i++)
        classes->counts[i] = i & -i;
    return 0;
}

/* One stack is for the slots that are more than full, and one for the rest. */
static void push_slot(Alias *aliases, int32_t tops[2], int32_t slot) {
    int32_t *top = &tops[aliases[slot].chance >= 1];
    aliases[slot].next = *top;
    *top = slot;
}

int classes_set_weights(Classes *classes, const float *weights, Status *status) {
    classes->total = 0;
    classes->possible = 0;
    for (int64_t i = 0; i < classes->range; i++) {
        classes->total += weights[i] >= 0 ? weights[i] : NAN;
        classes->possible += weights[i] > 0;
    }
    if (!isfinite(classes->total) || classes->possible == 0)
        return status_invalid(status, "The weights of the classes must be finite, not negative, and not all zero");
    Alias *aliases = arena_new(&classes->arena, Alias, classes->range, status);
    if (!aliases)
        return -1;
    int32_t tops[2] = {-1, -1};
    for (int32_t i = 0; i < classes->range; i++) {
        aliases[i] = (Alias){weights[i] * (float)classes->range / classes->total, i};
        push_slot(aliases, tops, i);
    }
    while (tops[0] >= 0 && tops[1] >= 0) {
        int32_t low = tops[0], high = tops[1];
        tops[0] = aliases[low].next;
        tops[1] = aliases[high].next;
        aliases[low].other = high;
        aliases[high].chance -= 1 - aliases[low].chance;
        push_slot(aliases, tops, high);
    }
    classes->weights = weights;
    classes->aliases = aliases;
    return 0;
}

static int64_t draw_learned(const Classes *classes, Sampler *sampler) {
    int64_t rest = (int64_t)sampler_below(sampler, (uint64_t)classes->total, false), id = 0;
    for (int64_t step = 1 << 30; step > 0; step /= 2)
        if (id + step <= classes->range && classes->counts[id + step] <= rest)
            rest -= classes->counts[id += step];
    return id;
}

int64_t classes_draw(const Classes *classes, Sampler *sampler) {
    switch (classes->kind) {
    case CLASSES_LOG_UNIFORM:
        return (int64_t)(((uint64_t)exp(sampler_double(sampler) * classes->total) - 1) % classes->range);
    case CLASSES_LEARNED: return draw_learned(classes, sampler);
    case CLASSES_FIXED: {
        float luck = sampler_float(sampler);
        int64_t slot = (int64_t)sampler_below(sampler, classes->range, false);
        return luck < (float)classes->aliases[slot].chance ? slot : classes->aliases[slot].other;
    }
    default: return (int64_t)sampler_below(sampler, classes->range, true);
    }
}

static int64_t count_below(const Classes *classes, int64_t end) {
    int64_t count = 0;
    for (; end > 0; end &= end - 1)
        count += classes->counts[end];
    return count;
}

float classes_probability(const Classes *classes, int64_t id) {
    double weight = classes->kind == CLASSES_LOG_UNIFORM ? log1p(1 / ((double)id + 1))
                    : classes->kind == CLASSES_LEARNED
                        ? (double)(count_below(classes, id + 1) - count_below(classes, id))
                    : classes->kind == CLASSES_FIXED ? classes->weights[id]
                                                     : 1;
    return (float)(weight / classes->total);
}

void classes_observe(Classes *classes, int64_t id) {
    if (classes->total >= INT32_MAX)
        return;
    classes->total++;
    for (int64_t i = id + 1; i <= classes->range; i += i & -i)
        classes->counts[i]++;
}
