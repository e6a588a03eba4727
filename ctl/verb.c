#include "ctl/verb.h"

#include <string.h>
#include <unistd.h>

#include "common/text.h"
#include "ctl/json.h"

Transport *transport_for(const CommandLine *options, double timeout_seconds, Arena *arena, Status *status) {
    return options->host ? transport_grpc_new(options->host, &options->tls, timeout_seconds, arena, status)
                         : transport_bus_new(options->instance, timeout_seconds, arena, status);
}

int invocation_report(Invocation *invocation, const Method *method, const ProtobufCMessage *request, Status *status) {
    Transport *transport = invocation->transport;
    const ProtobufCMessage *response = transport->call(transport, method, request, invocation->arena, status);
    if (!response)
        return -1;
    invocation->result = invocation->result ?: json_object();
    json_object_update_new(invocation->result, json_from_message(response));
    return 0;
}

int invocation_confirm(const Invocation *invocation, const char *question, Status *status) {
    if ((invocation->options->given & OPTION(YES)) || !isatty(STDIN_FILENO))
        return 0;
    g_autofree char *escaped = text_escape(question);
    fprintf(stderr, "%s [y/N] ", escaped);
    char answer[64];
    if (fgets(answer, sizeof answer, stdin)) {
        g_strstrip(answer);
        if (g_ascii_strcasecmp(answer, "y") == 0 || g_ascii_strcasecmp(answer, "yes") == 0)
            return 0;
    }
    return status_set(status, STATUS_CANCELLED, "Nothing was changed");
}

void clarify_missing_session(Status *status) {
    if (status->code == STATUS_ABORTED && g_str_has_prefix(status->message, "Session ") &&
        strstr(status->message, " is not found"))
        status->code = STATUS_NOT_FOUND;
}
