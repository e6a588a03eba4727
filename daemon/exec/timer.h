/* Timers, which all fire on one thread and so must return quickly. Any thread may start or stop one. */
#pragma once

#include "common/macros.h"

void timers_start(void);
void timers_stop(void);

/* Calls `fire` every `milliseconds` until it returns false, and then `release` if that is not NULL. */
GSource *timer_new(int64_t milliseconds, GSourceFunc fire, void *context, GDestroyNotify release);
/* Stops and frees the timer, which may be firing at this moment. To let it run on instead, use g_source_unref(). */
void timer_cancel(GSource *timer);
