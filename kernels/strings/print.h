#pragma once

/* Where Print and PrintV2 send each line. The text is the graph's own, so the receiver must escape it. */
void print_set_receiver(void (*receiver)(const char *node, const char *line));
