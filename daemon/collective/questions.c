/* What an instance asks the leader, which may be this task. */
#include "daemon/collective/instance.h"
#include "kernels/tensor-proto.h"

static void keep_confirmation(Instance *instance, const CompleteInstanceResponse *confirmation) {
    size_t count = confirmation->n_earlier_turns;
    instance->source_rank = confirmation->source_rank;
    if (count > 0 && (instance->earlier_turns = arena_new(&instance->arena, TurnCount, count, &instance->refusal)))
        for (instance->n_earlier_turns = 0; instance->n_earlier_turns < count; instance->n_earlier_turns++)
            instance->earlier_turns[instance->n_earlier_turns] =
                *confirmation->earlier_turns[instance->n_earlier_turns];
}

static void on_answer(Petition *petition, DeviceGroup *group, const CompleteInstanceResponse *confirmation,
                      const Status *error) {
    Instance *instance = container_of(petition, Instance, petition);
    if (error)
        status_copy(&instance->refusal, error);
    else if (group)
        instance->offered = object_ref(group);
    else if (confirmation)
        keep_confirmation(instance, confirmation);
    instance_answered(instance);
}

static void on_remote_answer(void *context, void *response, const Status *status) {
    Instance *instance = context;
    REC_LOCKED(&instance->collectives->lock);
    _unref_ PeerCall *call = g_steal_pointer(&instance->asking);
    STATUS(malformed);
    if (!response) {
        on_answer(&instance->petition, NULL, NULL, status);
    } else if (instance->phase == PHASE_JOINING) {
        _unref_ DeviceGroup *group = device_group_from_proto(response, &malformed);
        on_answer(&instance->petition, group, NULL, group ? NULL : &malformed);
    } else {
        on_answer(&instance->petition, NULL, response, NULL);
    }
}

/* The question holds a reference until its answer has been read. */
static int ask_leader(Instance *instance, const CompleteGroupRequest *join, const CompleteInstanceRequest *start,
                      Status *status) {
    instance->petition = (Petition){join, start, on_answer};
    if (instance_is_on(instance, instance->leader->name)) {
        object_ref(instance);
        registrar_submit(instance->collectives->registrar, &instance->petition);
        return 0;
    }
    /* Whether the leader is down is for the watch to say: this connection may just be slow to see it return. */
    PeerRequest request = {WORKER_METHOD("CompleteGroup"), join, NULL, &complete_group_response__descriptor, 0, true};
    if (start)
        request = (PeerRequest){WORKER_METHOD("CompleteInstance"),       start, NULL,
                                &complete_instance_response__descriptor, 0,     true,
                                .in_every_step = start->generation != 0};
    _unref_ Peer *peer = instance_peer(instance, instance->leader->name, status);
    if (!peer || !(instance->asking = peer_call_new(peer, &request, status)))
        return -1;
    peer_call_start(instance->asking, on_remote_answer, object_ref(instance));
    return 0;
}

ProtobufCBinaryData instance_card(const Instance *instance) {
    const Gpu *gpu = instance->kernel->share.gpu;
    if (!gpu || !instance->collectives->may_use_nccl)
        return (ProtobufCBinaryData){0};
    return (ProtobufCBinaryData){sizeof gpu_card(gpu)->uuid, (uint8_t *)gpu_card(gpu)->uuid};
}

int ask_to_join(Instance *instance, const Membership *membership, Status *status) {
    CompleteGroupRequest *request = proto_new(&instance->arena, complete_group_request, status);
    DeviceAttributes *device = proto_new(&instance->arena, device_attributes, status);
    if (!request || !device)
        return -1;
    device->name = instance->kernel->device;
    device->device_type = request->device_type = instance->kernel->share.gpu ? "GPU" : "CPU";
    device->incarnation = instance->collectives->task->incarnation;
    request->device_attributes = device;
    request->group_key = instance->spec.group_key;
    request->group_size = instance->spec.group_size;
    request->from_flowd = true;
    request->ended_generation =
        membership->group && membership->ended ? membership->group->generation : membership->ended_generation;
    request->chosen_place = instance->spec.chosen_place;
    request->card = instance_card(instance);
    return ask_leader(instance, request, NULL, status);
}

int ask_to_confirm(Instance *instance, Status *status) {
    const CollectiveSpec *spec = &instance->spec;
    CompleteInstanceRequest *request = proto_new(&instance->arena, complete_instance_request, status);
    if (!request || !(request->shape = shape_to_proto(&spec->shape, &instance->arena, status)))
        return -1;
    request->name = instance->kernel->name;
    request->type = (int32_t)spec->kind;
    request->data_type = (int32_t)spec->dtype;
    request->group_key = spec->group_key;
    request->group_size = spec->group_size;
    request->instance_key = spec->instance_key;
    request->device_type = instance->group->device_type;
    request->subdiv_offset = spec->subdiv_offsets;
    request->n_subdiv_offset = spec->n_subdiv_offsets;
    request->device = instance->kernel->device;
    request->is_source = spec->is_source;
    request->step_id = instance->occurrence;
    request->generation = instance->group->generation;
    request->signature = request->generation ? instance->signature : "";
    request->wants_turn = instance->phase == PHASE_CONFIRMING && turns_apply_to(instance);
    if (request->wants_turn)
        TRY(turns_expect(instance, status));
    return ask_leader(instance, NULL, request, status);
}
