#include "kernels/gpu/transfer.h"

#include "kernels/collections/variant.h"
#include "kernels/gpu/copy.h"
#include "kernels/gpu/launch.h"

/* A copy kernel joins the batch, where a transfer would end it. */
static int write_by_kernel(Tensor *to, size_t offset, const Tensor *from, Status *status) {
    Tensor part = {.dtype = from->dtype, .count = from->count, .data = (char *)to->data + offset, .gpu = to->gpu};
    Region target, source;
    region_init_as(&target, &part, SHAPE(from->count));
    region_init_as(&source, (Tensor *)from, SHAPE(from->count));
    gpu_copy(&target, &source);
    const Status *failure = launch_failure();
    return !failure->code ? 0 : status == failure ? -1 : status_copy(status, failure);
}

int tensor_write(Tensor *to, size_t offset, const Tensor *from, Status *status) {
    size_t size = tensor_bytes(from);
    char *target = (char *)to->data + offset;
    if (size == 0)
        return 0;
    if (!to->gpu && !from->gpu) {
        memcpy(target, from->data, size);
        return 0;
    }
    if (!to->gpu)
        return gpu_queue_download(from->gpu, target, from->data, size, status);
    if (from->gpu == to->gpu || (!from->gpu && size <= STAGED_MAX_BYTES))
        return write_by_kernel(to, offset, from, status);
    if (!from->gpu)
        return gpu_queue_upload(to->gpu, target, from->data, size, status);
    _cleanup_(tensor_unrefp) Tensor *between = tensor_copy_to(NULL, from, status);
    return between ? tensor_write(to, offset, between, status) : -1;
}

static Tensor *on_host(Tensor *tensor, int depth, Status *status);

/* Makes `ret` a copy, unless the variant has nothing on a card. */
static int variant_on_host(const Variant *variant, int depth, Variant **ret, Status *status) {
    for (int64_t i = 0; variant && i < variant->items.count; i++) {
        Tensor *item = variant->items.at[i];
        if (!item || (!item->gpu && item->dtype != DT_VARIANT))
            continue;
        TRY(variant_check_depth(depth, status));
        _cleanup_(tensor_unrefp) Tensor *moved = on_host(item, depth + 1, status);
        if (!moved)
            return -1;
        if (moved == item)
            continue;
        if (!*ret && (!(*ret = variant_new(variant->kind, &variant->spec, status)) ||
                      items_extend(&(*ret)->items, &variant->items, status) < 0))
            return -1;
        items_set(&(*ret)->items, i, moved);
    }
    return 0;
}

static Tensor *on_host(Tensor *tensor, int depth, Status *status) {
    if (tensor->gpu)
        return tensor_copy_to(NULL, tensor, status);
    _cleanup_(tensor_unrefp) Tensor *copy = NULL;
    for (int64_t i = 0; gpu_count > 0 && tensor->dtype == DT_VARIANT && i < tensor->count; i++) {
        _unref_ Variant *moved = NULL;
        if (variant_on_host(tensor_object(tensor, i), depth, &moved, status) < 0 ||
            (moved && !copy && !(copy = tensor_copy(tensor, status))))
            return NULL;
        if (moved)
            tensor_set_object(copy, i, g_steal_pointer(&moved));
    }
    return tensor_ref(copy ?: tensor);
}

Tensor *tensor_on(Gpu *gpu, Tensor *tensor, Status *status) {
    return !gpu                 ? on_host(tensor, 0, status)
           : tensor->gpu == gpu ? tensor_ref(tensor)
                                : tensor_copy_to(gpu, tensor, status);
}

int tensor_move(Gpu *gpu, Tensor **slot, Status *status) {
    if ((*slot)->gpu == gpu && (*slot)->dtype != DT_VARIANT)
        return 0;
    Tensor *moved = tensor_on(gpu, *slot, status);
    if (!moved)
        return -1;
    tensor_unref(*slot);
    *slot = moved;
    return 0;
}

static gboolean has_no_reader(void *original, void *copy, void *unused) {
    return ((Tensor *)original)->refs == 1;
}

Tensor *uploads_get(Uploads *uploads, Gpu *gpu, Tensor *tensor, Status *status) {
    LOCKED(&uploads->lock);
    if (!uploads->copies)
        uploads->copies = g_hash_table_new_full(NULL, NULL, tensor_release, tensor_release);
    Tensor *copy = g_hash_table_lookup(uploads->copies, tensor);
    if (copy && copy->gpu == gpu)
        return tensor_ref(copy);
    if (g_hash_table_size(uploads->copies) >= uploads->sweep_at) {
        g_hash_table_foreach_remove(uploads->copies, has_no_reader, NULL);
        uploads->sweep_at = 2 * g_hash_table_size(uploads->copies);
    }
    if ((copy = tensor_copy_to(gpu, tensor, status)))
        g_hash_table_replace(uploads->copies, tensor_ref(tensor), tensor_ref(copy));
    return copy;
}

void uploads_clear(Uploads *uploads) {
    g_clear_pointer(&uploads->copies, g_hash_table_destroy);
}
