/* The cards' memory is one range of addresses that are never reused. A fresh block holds NaN, and a guard follows it.
 */
#pragma once

#include "tests/gpu/simulated/simulator.h"

size_t memory_held(int card);

/* Whether the address is in that range, allocated or not. */
bool memory_is_on_card(const void *address);
/* Requires the bytes to lie in one live block of the card. */
void memory_check(int card, const void *address, size_t size);
/* Requires that nothing has written past the end of that block. The memory must be accessible. */
void memory_check_guard(const void *address, const char *culprit);

void memory_set_accessible(bool accessible);
