#pragma once

#include "common/status.h"

/* Splits "host:port" or "[ipv6]:port". Release the host with g_free(). */
int address_split(const char *address, char **ret_host, uint16_t *ret_port, Status *status);
