/* The verbs for containers and what they hold. */
#include "ctl/file.h"
#include "ctl/json.h"
#include "ctl/npy.h"
#include "ctl/verb.h"
#include "proto/control.pb-c.h"
#include "proto/master.pb-c.h"

static ContainerRequest name_container(const Invocation *invocation) {
    ContainerRequest request = CONTAINER_REQUEST__INIT;
    if (invocation->n_arguments > 0)
        request.name = invocation->arguments[0];
    return request;
}

int verb_container_list(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "ListContainers", &container_list__descriptor};
    static const Empty no_request = EMPTY__INIT;
    return invocation_report(invocation, &method, &no_request.base, status);
}

int verb_container_show(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "GetContainer", &container_detail__descriptor};
    ContainerRequest request = name_container(invocation);
    return invocation_report(invocation, &method, &request.base, status);
}

int verb_container_reset(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "ResetContainer", &empty__descriptor};
    ContainerRequest request = name_container(invocation);
    g_autofree char *question = g_strdup_printf("Discard this task's variables and queues in %s?",
                                                *request.name ? request.name : "the default container");
    TRY(invocation_confirm(invocation, question, status));
    return invocation_report(invocation, &method, &request.base, status);
}

int verb_container_dump(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "GetVariable", &variable_value__descriptor};
    char **last_two = invocation->arguments + invocation->n_arguments - 2;
    VariableRequest request = VARIABLE_REQUEST__INIT;
    request.container = invocation->n_arguments > 2 ? invocation->arguments[0] : "";
    request.name = last_two[0];
    request.device = invocation->options->device ?: "";
    g_autofree char *destination = file_destination(last_two[1], status);
    Transport *transport = invocation->transport;
    const VariableValue *response =
        destination ? transport->call(transport, &method, &request.base, invocation->arena, status) : NULL;
    if (!response)
        return -1;
    if (!response->value)
        return status_set(status, STATUS_DATA_LOSS, "The answer lacks the value");

    Array array;
    ProtobufCBinaryData file;
    if (array_from_proto(response->value, invocation->arena, &array, status) < 0 ||
        npy_encode(&array, invocation->arena, &file, status) < 0)
        return status_prefix(status, "Cannot dump %s", request.name);
    TRY(file_replace(last_two[1], file, status));
    invocation->result =
        json_pack("{so ss so so}", "name", json_from_text(request.name), "dtype", dtype_name(array.dtype), "shape",
                  array_shape_to_json(&array), "file", json_from_text(last_two[1]));
    return 0;
}
