#pragma once

#include "kernels/strings/buffer.h"
#include "kernels/strings/span.h"

/* Appends the decoded bytes. Padding is optional. With `web_safe_only`, + and / are not accepted for - and _. */
int base64_decode(Span text, bool web_safe_only, Buffer *out);
