/* Prints a verb's result, a JSON object, on standard output. No text in it can reach a terminal unescaped. */
#pragma once

#include <jansson.h>

void output_json(const json_t *result);
/* Lists of objects become tables, and everything else "Label: value" lines. */
void output_tables(json_t *result);
/* One value alone on a line. */
void output_value(const json_t *value);
