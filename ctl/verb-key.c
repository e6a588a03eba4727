/* The verbs for the leader's keys. */
#include <unistd.h>

#include "ctl/file.h"
#include "ctl/json.h"
#include "ctl/verb.h"
#include "proto/control.pb-c.h"
#include "proto/master.pb-c.h"

#define VALUE_BYTES_MAX ((size_t)256 << 20)

static int fetch_value(Invocation *invocation, const char *method, const ProtobufCMessage *request, Status *status) {
    const CommandLine *options = invocation->options;
    g_autofree char *destination = NULL;
    if (options->file && !(destination = file_destination(options->file, status)))
        return -1;
    const KeyContent *response =
        invocation->transport->call(invocation->transport, &(Method){SERVICE_CONTROL, method, &key_content__descriptor},
                                    request, invocation->arena, status);
    if (!response)
        return -1;
    if (options->file)
        return file_replace(options->file, response->value, status);
    if ((options->given & OPTION(JSON)) || isatty(STDOUT_FILENO)) {
        invocation->result = json_from_message(&response->base);
    } else { /* A script needs the value as it is. */
        fwrite(response->value.data ?: (uint8_t *)"", 1, response->value.len, stdout);
        putchar('\n');
    }
    return 0;
}

int verb_key_get(Invocation *invocation, Status *status) {
    GetKeyRequest request = GET_KEY_REQUEST__INIT;
    request.key = invocation->arguments[0];
    request.group = invocation->options->group ?: "";
    request.wait = (invocation->options->given & OPTION(WAIT)) != 0;
    request.seconds = invocation->timeout_seconds;
    return fetch_value(invocation, "GetKey", &request.base, status);
}

int verb_key_increment(Invocation *invocation, Status *status) {
    IncrementKeyRequest request = INCREMENT_KEY_REQUEST__INIT;
    request.key = invocation->arguments[0];
    request.seconds = invocation->timeout_seconds;
    const char *amount = invocation->n_arguments > 1 ? invocation->arguments[1] : "1";
    if (!g_ascii_string_to_signed(amount, 10, INT64_MIN, INT64_MAX, &request.amount, NULL))
        return status_invalid(status, "'%s' is not a whole number", amount);
    return fetch_value(invocation, "IncrementKey", &request.base, status);
}

int verb_key_put(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "PutKey", &empty__descriptor};
    const char *file = invocation->options->file, *value = invocation->arguments[1];
    if (!file == !value)
        return status_invalid(status, "'kv put' needs either a VALUE or --file");
    PutKeyRequest request = PUT_KEY_REQUEST__INIT;
    request.key = invocation->arguments[0];
    request.overwrite = (invocation->options->given & OPTION(OVERWRITE)) != 0;
    request.seconds = invocation->timeout_seconds;
    if (file)
        TRY(file_read(file, VALUE_BYTES_MAX, invocation->arena, &request.value, status));
    else
        request.value = (ProtobufCBinaryData){strlen(value), (uint8_t *)value};
    return invocation_report(invocation, &method, &request.base, status);
}

int verb_key_list(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "ListKeys", &key_list__descriptor};
    ListKeysRequest request = LIST_KEYS_REQUEST__INIT;
    request.directory = invocation->n_arguments ? invocation->arguments[0] : "";
    request.group = invocation->options->group ?: "";
    request.seconds = invocation->timeout_seconds;
    TRY(invocation_report(invocation, &method, &request.base, status));
    json_t *keys = json_object_get(invocation->result, "keys");
    for (size_t i = 0; i < json_array_size(keys); i++) {
        json_t *row = json_array_get(keys, i);
        if (json_integer_value(json_object_get(row, "bytes")) && !json_string_length(json_object_get(row, "value")))
            json_object_set_new(row, "value", json_null()); /* Too long for a listing. */
    }
    return 0;
}

int verb_key_delete(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "DeleteKey", &empty__descriptor};
    DeleteKeyRequest request = DELETE_KEY_REQUEST__INIT;
    request.key = invocation->arguments[0];
    request.seconds = invocation->timeout_seconds;
    return invocation_report(invocation, &method, &request.base, status);
}
