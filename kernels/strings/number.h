/* Numbers from text, as TensorFlow reads them: spaces around them and a plus sign are allowed, integers are decimal and
 * must fit, and floats are rounded to nearest. The locale plays no part. */
#pragma once

#include "kernels/strings/span.h"

#define TYPES_PARSED_NUMBER (TYPES_INDEX | TYPE(DT_UINT32) | TYPE(DT_UINT64) | TYPE(DT_FLOAT) | TYPE(DT_DOUBLE))

/* Writes one element. False if the text is not such a number, or `dtype` is not among TYPES_PARSED_NUMBER. */
bool number_parse(Span text, DType dtype, void *element);
