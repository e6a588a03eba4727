/* What flowd and flowctl agree on for D-Bus. proto/org.flowd.Task1.xml describes the interfaces. */
#pragma once

#include <sys/uio.h>
#include <systemd/sd-bus.h>

#include "common/status.h"

/* Every instance queues for this name, only so that the bus policy can refer to all of them. */
#define BUS_SHARED_NAME "org.flowd.Task1"
#define BUS_NAME_PREFIX BUS_SHARED_NAME "."
#define BUS_PATH "/org/flowd/Task1"
#define BUS_INTERFACE "org.flowd.Task1"
/* The same methods, with one serialised protobuf message each way. */
#define BUS_PACKED_INTERFACE "org.flowd.Packed1"

#define BUS_REFUSAL \
    "flowd does not admit this user, who may see only its status. It admits root, its own user and members of the " \
    "group 'flowd'."

/* The well-known name of an instance such as "worker-2". A byte that a name cannot hold becomes _XX. */
char *bus_name_of(const char *instance);
/* "memory_bytes" and "MEMORY_BYTES" become "MemoryBytes". */
char *bus_camel_case(const char *words);

char *bus_error_name(StatusCode code);
/* STATUS_OK if the name is not one of ours. */
StatusCode bus_error_code(const char *name);

/* A payload is a variant: an array of bytes, or a sealed memfd if it is large, since a bus drops a connection that
 * sends it more than 32 MiB at once. Both return a negative errno on failure. */
int bus_append_payload(sd_bus_message *message, const struct iovec *pieces, size_t count);
int bus_read_payload(sd_bus_message *message, GBytes **ret);
