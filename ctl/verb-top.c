#include <unistd.h>

#include "ctl/output.h"
#include "ctl/verb.h"
#include "proto/control.pb-c.h"

#define DEFAULT_SECONDS 1
#define CLEAR_SCREEN "\033[H\033[2J"

int verb_top(Invocation *invocation, Status *status) {
    static const Method method = {SERVICE_CONTROL, "Profile", &profile__descriptor};
    const CommandLine *options = invocation->options;
    ProfileRequest request = PROFILE_REQUEST__INIT;
    request.seconds = options->seconds > 0 ? options->seconds : DEFAULT_SECONDS;
    bool json = options->given & OPTION(JSON), live = !json && isatty(STDOUT_FILENO);
    guint64 count = live && !(options->given & OPTION(REPEAT)) ? G_MAXUINT64 : options->repeat;
    for (guint64 i = 0; i < count && !ferror(stdout); i++) {
        ARENA(arena);
        Invocation sample = {.transport = invocation->transport, .arena = &arena};
        TRY(invocation_report(&sample, &method, &request.base, status));
        json_auto_t *result = sample.result;
        fputs(live ? CLEAR_SCREEN : i > 0 && !json ? "\n" : "", stdout);
        if (json)
            output_json(result);
        else
            output_tables(result);
        fflush(stdout);
    }
    return 0;
}
