#include "kernels/gpu/random.h"

#include "kernels/gpu/launch.h"

void gpu_draw(Distribution distribution, Stream stream, Tensor *out) {
    if (out->count == 0)
        return;
    const uint64_t position[] = {(uint64_t)stream.counter, (uint64_t)(stream.counter >> 64), stream.key};
    Launch launch;
    launch_begin(&launch, out->gpu);
    launch_write(&launch, out);
    launch_bytes(&launch, position, sizeof position);
    launch_integer(&launch, out->count);
    g_autofree char *source = g_strdup_printf("#define DISTRIBUTION %d\n#define OUT %s\n#define FRACTION_BITS %d\n"
                                              "#include \"kernels/gpu/device/random.cu\"\n",
                                              distribution, device_type_name(out->dtype), uniform_bits(out->dtype));
    launch_kernel(&launch, source,
                  blocks_for(blocks_for(out->count, out->dtype == DT_DOUBLE ? 2 : 4), GPU_BLOCK_THREADS));
}
