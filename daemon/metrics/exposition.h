/* A task's metrics in Prometheus's text format. Thread-safe. */
#pragma once

#include "daemon/control/control.h"

#define EXPOSITION_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

typedef struct Exposition Exposition;

Exposition *exposition_new(Control *control);
void exposition_free(Exposition *exposition);
char *exposition_render(Exposition *exposition, Status *status);
