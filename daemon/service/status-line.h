/* The line that `systemctl status` shows. RPCs cause it to be renewed, at most once a second, so an idle task sleeps.
 */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/control/control.h"

typedef struct StatusLine StatusLine;

/* Leaves NULL in `*ret` if no service manager listens. */
int status_line_new(sd_event *event, const Control *control, StatusLine **ret, Status *status);
/* Something for the operator to attend to, until it is replaced by NULL. */
void status_line_set_notice(StatusLine *line, const char *notice);
/* After the timers have stopped. */
void status_line_free(StatusLine *line);
