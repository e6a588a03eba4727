#include "daemon/exec/trace.h"

#include "common/proto.h"

static DeviceStepStats *stats_of_device(StepStats *stats, const char *device, size_t room, Arena *arena,
                                        Status *status) {
    for (size_t i = 0; i < stats->n_dev_stats; i++)
        if (g_str_equal(stats->dev_stats[i]->device, device))
            return stats->dev_stats[i];
    DeviceStepStats *added = proto_new(arena, device_step_stats, status);
    if (!added || !(added->node_stats = arena_new(arena, NodeExecStats *, room, status)))
        return NULL;
    added->device = device;
    return stats->dev_stats[stats->n_dev_stats++] = added;
}

StepStats *trace_export(const Step *step, Arena *arena, Status *status) {
    int count = step->plan->n_instructions;
    StepStats *stats = proto_new(arena, step_stats, status);
    if (!stats || !(stats->dev_stats = arena_new(arena, DeviceStepStats *, count, status)) ||
        arena_adopt(arena, object_ref(step->plan), object_unref, status) < 0)
        return NULL;
    for (int i = 0; i < count; i++) {
        const Kernel *kernel = step->plan->instructions[i].kernel;
        DeviceStepStats *device = stats_of_device(stats, kernel->device, count, arena, status);
        NodeExecStats *node = device ? proto_new(arena, node_exec_stats, status) : NULL;
        if (!node || !(node->timeline_label = arena_printf(arena, status, "%s = %s()", kernel->name, kernel->op->name)))
            return NULL;
        node->node_name = kernel->name;
        node->all_start_micros = step->timings[i].start;
        node->op_end_rel_micros = step->timings[i].duration;
        node->all_end_rel_micros = step->timings[i].duration + step->timings[i].blocked;
        device->node_stats[device->n_node_stats++] = node;
    }
    return stats;
}
