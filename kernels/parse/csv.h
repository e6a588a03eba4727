/* Records of comma-separated values (RFC 4180) to tensors. */
#pragma once

#include "kernels/strings/span.h"

/* It borrows what it points to. */
typedef struct CsvFormat {
    char delimiter;
    bool quotes;
    Span missing;            /* Like an empty field, it stands for the default. */
    int count;               /* Of the fields that are wanted. */
    Tensor *const *defaults; /* One for each, which gives its type. Empty if the field is required. */
    const int64_t *selected; /* Their columns, or NULL if there are no others. */
} CsvFormat;

int csv_check_format(const CsvFormat *format, Status *status);

/* Sets element `index` of each tensor in `out`, whose types are those of the defaults. A byte-order mark before the
 * record and a line end after it are ignored, and an empty record has one empty field. `number` is for messages. */
int csv_parse_record(const CsvFormat *format, Span record, int64_t number, Tensor *const *out, int64_t index,
                     Status *status);
