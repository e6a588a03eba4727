#include <dlfcn.h>

#include "kernels/gpu/internal.h"
#include "kernels/gpu/local-ranks.h"

int gpu_count;
static Gpu *gpus;
static char *absence;

int gpu_list_parse(const char *text, int *numbers, Status *status) {
    g_auto(GStrv) items = g_strsplit(text, ",", GPU_MAX_COUNT + 1);
    uint64_t listed = 0;
    int count = 0;
    for (; items[count]; count++) {
        guint64 number;
        if (!g_ascii_string_to_unsigned(g_strstrip(items[count]), 10, 0, GPU_MAX_COUNT - 1, &number, NULL) ||
            (listed >> number & 1))
            return status_invalid(status, "'%.100s' is not a list of different GPU numbers below %d, such as 0,1", text,
                                  GPU_MAX_COUNT);
        listed |= (uint64_t)1 << number;
        numbers[count] = (int)number;
    }
    return count;
}

int gpus_check_syntax(const char *cards, Status *status) {
    int numbers[GPU_MAX_COUNT];
    return g_str_equal(cards, "all") ? 0 : gpu_list_parse(cards, numbers, status);
}

/* It stays loaded: the CUDA runtime has threads and exit handlers. */
static const GpuBackend *load_module(const char *path, Status *status) {
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const GpuBackend *backend = module ? dlsym(module, GPU_BACKEND_SYMBOL) : NULL;
    if (!backend)
        status_format(status, STATUS_FAILED_PRECONDITION, "Cannot load the CUDA module: %s", dlerror());
    else if (!g_str_equal(backend->version, PACKAGE_VERSION))
        status_format(status, STATUS_FAILED_PRECONDITION, "%s belongs to flowd %s", path, backend->version);
    return status->code ? NULL : backend;
}

static int choose_cards(const char *list, int present, int *numbers, Status *status) {
    if (g_str_equal(list, "all")) {
        for (int i = 0; i < MIN(present, GPU_MAX_COUNT); i++)
            numbers[i] = i;
        return MIN(present, GPU_MAX_COUNT);
    }
    int count = gpu_list_parse(list, numbers, status);
    for (int i = 0; i < count; i++)
        if (numbers[i] >= present)
            return status_invalid(status, "--gpus names card %d, but this host has %d, numbered from 0", numbers[i],
                                  present);
    return count;
}

static int find(const GpuOptions *options, Status *status) {
    const GpuBackend *backend = load_module(options->module, status);
    int numbers[GPU_MAX_COUNT], count = backend ? backend->count(status) : -1;
    if (count < 0 || (count = choose_cards(options->cards, count, numbers, status)) < 0)
        return -1;
    gpus = g_new0(Gpu, count);
    for (int i = 0; i < count; i++) {
        gpus[i] = (Gpu){backend, i, numbers[i], .tf32 = options->tf32, options->on_lost, options->on_refused};
        TRY(backend->describe(numbers[i], &gpus[i].card, status));
    }
    for (int i = 0; i < count; i++)
        g_rec_mutex_init(&gpus[i].lock);
    gpu_count = count;
    return 0;
}

int gpus_find(const GpuOptions *options, Status *status) {
    if (find(options, status) == 0)
        return 0;
    absence = g_strdup(status->message);
    return -1;
}

const char *gpus_absence(void) {
    return gpu_count > 0 ? NULL : absence ?: "GPUs are off; --gpus=all turns them on";
}

Gpu *gpu_at(int index) {
    return &gpus[index];
}

int gpu_index(const Gpu *gpu) {
    return gpu->index;
}

const GpuCard *gpu_card(const Gpu *gpu) {
    return &gpu->card;
}

const char *gpu_loss(const Gpu *gpu) {
    return gpu->loss;
}

static int report_loss(const Gpu *gpu, Status *status) {
    return status_set(status, STATUS_INTERNAL, "GPU %d has failed, and what it held is lost: %s", gpu->index,
                      gpu_loss(gpu));
}

int gpu_failed(Gpu *gpu, Status *status) {
    if (status->code != STATUS_INTERNAL)
        return -1;
    if (!gpu->loss) {
        gpu->loss = g_strdup(status->message);
        gpu->on_lost(gpu->index, gpu->loss);
    }
    return report_loss(gpu, status);
}

int gpu_open(Gpu *gpu, Status *status) {
    if (G_UNLIKELY(gpu->loss))
        return report_loss(gpu, status);
    if (G_LIKELY(gpu->routines))
        return 0;
    /* Other processes may have filled the card, so a later step tries again. */
    if (!gpu->context && !(gpu->context = gpu->backend->open(gpu->number, status)))
        return gpu_failed(gpu, status);
    return gpu_queue_open(gpu, status);
}

void gpus_trim(void) {
    for (Gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++) {
        if (!g_rec_mutex_trylock(&gpu->lock))
            continue;
        STATUS(kept_as_the_loss);
        if (gpu->routines && !local_ranks_are_running() && gpu_submit(gpu, true, &kept_as_the_loss) == 0)
            pool_trim(gpu);
        g_rec_mutex_unlock(&gpu->lock);
    }
}

void gpus_release(void) {
    for (Gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++) {
        if (gpu->routines) {
            STATUS(too_late_to_matter);
            gpu_submit(gpu, true, &too_late_to_matter);
            pool_trim(gpu);
            gpu_queue_close(gpu);
        }
        if (gpu->context)
            gpu->backend->close(gpu->context);
        g_free(gpu->loss);
        g_rec_mutex_clear(&gpu->lock);
    }
    gpu_count = 0;
    g_clear_pointer(&gpus, g_free);
    g_clear_pointer(&absence, g_free);
}
