#pragma once

#include "kernels/op.h"

/* Parses the notation described in op.h. The text is ours, so a mistake in it aborts. The result is never freed. */
OpDef *signature_parse(const Op *op);
