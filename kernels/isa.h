/* Run-time choice of instruction set.
 *
 * A file listed in `loop_sources` is compiled once for each set. It exports one object, ISA_DEFINE(type, name), usually
 * a table of loops. Other files declare that with ISA_DECLARE(type, name) and reach the chosen copy as ISA_PICK(name).
 * The baseline copy is the same plain C without any -m flag. */
#pragma once

#include "common/status.h"

typedef enum Isa { ISA_BASELINE, ISA_AVX2, ISA_AVX512, ISA_COUNT } Isa;

/* The best that the processor has, until isa_select() is called. */
extern Isa isa_current;

/* Call before any kernel exists. Fails for an unknown name or a set that the processor lacks. */
int isa_select(const char *name, Status *status);
const char *isa_name(Isa isa);

#define ISA_DEFINE(type, name) const type G_PASTE(name##_, ISA_SUFFIX)

#ifdef __x86_64__
#define ISA_DECLARE(type, name) extern const type name##_baseline, name##_avx2, name##_avx512
#define ISA_PICK(name) \
    (*(isa_current == ISA_AVX512 ? &name##_avx512 : isa_current == ISA_AVX2 ? &name##_avx2 : &name##_baseline))
#else
#define ISA_DECLARE(type, name) extern const type name##_baseline
#define ISA_PICK(name) (name##_baseline)
#endif
