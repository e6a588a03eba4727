/* Errors. A function that can fail returns a negative number or NULL and describes the failure in a Status. */
#pragma once

#include "common/macros.h"

/* The numbers are gRPC's, which are also TensorFlow's. */
typedef enum StatusCode {
    STATUS_OK,
    STATUS_CANCELLED,
    STATUS_UNKNOWN,
    STATUS_INVALID_ARGUMENT,
    STATUS_DEADLINE_EXCEEDED,
    STATUS_NOT_FOUND,
    STATUS_ALREADY_EXISTS,
    STATUS_PERMISSION_DENIED,
    STATUS_RESOURCE_EXHAUSTED,
    STATUS_FAILED_PRECONDITION,
    STATUS_ABORTED,
    STATUS_OUT_OF_RANGE,
    STATUS_UNIMPLEMENTED,
    STATUS_INTERNAL,
    STATUS_UNAVAILABLE,
    STATUS_DATA_LOSS,
    STATUS_UNAUTHENTICATED,
} StatusCode;

typedef struct Status {
    StatusCode code;
    char *message;
} Status;

/* Declares an OK status that is released at the end of the block. */
#define STATUS(name) _cleanup_(status_clear) Status name = {0}

void status_clear(Status *status);
void status_format(Status *status, StatusCode code, const char *format, ...) _printf_(3, 4);
void status_format_prefix(Status *status, const char *format, ...) _printf_(2, 3);
const char *status_code_name(StatusCode code);

/* These all evaluate to -1. They are macros so that the compiler and the analyser can see that. */
#define status_set(status, code, ...) \
    ({ \
        status_format(status, code, __VA_ARGS__); \
        -1; \
    })
#define status_prefix(status, ...) \
    ({ \
        status_format_prefix(status, __VA_ARGS__); \
        -1; \
    })
#define status_invalid(status, ...) status_set(status, STATUS_INVALID_ARGUMENT, __VA_ARGS__)
#define status_copy(to, from) status_set(to, (from)->code, "%s", (from)->message)
