#include "kernels/isa.h"

static const char *const names[ISA_COUNT] = {"baseline", "avx2", "avx512"};

Isa isa_current;

/* The levels match the -march flags in kernels/Makefile.inc. */
static Isa best_supported(void) {
#if defined(__x86_64__) && defined(__clang__) /* Version 14 knows only single features. */
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"))
        return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") ? ISA_AVX512 : ISA_AVX2;
#elif defined(__x86_64__)
    __builtin_cpu_init();
    if (__builtin_cpu_supports("x86-64-v4"))
        return ISA_AVX512;
    if (__builtin_cpu_supports("x86-64-v3"))
        return ISA_AVX2;
#endif
    return ISA_BASELINE;
}

__attribute__((constructor)) static void select_best(void) {
    isa_current = best_supported();
}

int isa_select(const char *name, Status *status) {
    for (Isa isa = 0; isa < ISA_COUNT; isa++) {
        if (!g_str_equal(name, names[isa]))
            continue;
        if (isa > best_supported())
            return status_invalid(status, "This processor does not have the instruction set '%s'", name);
        isa_current = isa;
        return 0;
    }
    return status_invalid(status, "Unknown instruction set '%s': expected baseline, avx2 or avx512", name);
}

const char *isa_name(Isa isa) {
    return names[isa];
}
