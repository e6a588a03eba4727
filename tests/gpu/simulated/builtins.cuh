/* What NVRTC gives a kernel without any header, for g++. */
extern "C" __attribute__((visibility("protected"))) KernelEntry simulated_entry;

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __syncthreads() simulated_entry.barrier()
#define threadIdx simulated_entry.thread
#define blockIdx simulated_entry.block
#define blockDim simulated_entry.block_size
#define gridDim simulated_entry.grid_size

typedef unsigned long size_t;

static inline unsigned __umulhi(unsigned x, unsigned y) {
    return (unsigned long long)x * y >> 32;
}

static inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
    return (unsigned __int128)x * y >> 64;
}

static inline int __popcll(unsigned long long x) {
    return __builtin_popcountll(x);
}

/* clang-format off */
#define SIMULATED_MATHS(name, Result, parameters, arguments) \
    static inline Result(float) name parameters(float) { return __builtin_##name##f arguments; } \
    static inline Result(float) name##f parameters(float) { return __builtin_##name##f arguments; } \
    static inline Result(double) name parameters(double) { return __builtin_##name arguments; }
#define SIMULATED_SAME(T) T
#define SIMULATED_VOID(T) void
#define SIMULATED_X(T) (T x)
#define SIMULATED_XY(T) (T x, T y)
#define SIMULATED_XYZ(T) (T x, T y, T z)
#define SIMULATED_PAIR(T) (T x, T *y, T *z)
#define UNARY(name) SIMULATED_MATHS(name, SIMULATED_SAME, SIMULATED_X, (x))
#define BINARY(name) SIMULATED_MATHS(name, SIMULATED_SAME, SIMULATED_XY, (x, y))

UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(ceil) UNARY(cos) UNARY(cosh)
UNARY(erf) UNARY(erfc) UNARY(exp) UNARY(expm1) UNARY(fabs) UNARY(floor) UNARY(log) UNARY(log1p) UNARY(rint) UNARY(sin)
UNARY(sinh) UNARY(sqrt) UNARY(tan) UNARY(tanh) UNARY(trunc)
BINARY(atan2) BINARY(copysign) BINARY(fmax) BINARY(fmin) BINARY(fmod) BINARY(nextafter) BINARY(pow)
SIMULATED_MATHS(fma, SIMULATED_SAME, SIMULATED_XYZ, (x, y, z))
SIMULATED_MATHS(sincos, SIMULATED_VOID, SIMULATED_PAIR, (x, y, z))
#undef UNARY
#undef BINARY

static inline bool isnan(float x) { return x != x; }
static inline bool isnan(double x) { return x != x; }
/* clang-format on */

template <typename Arguments> static constexpr unsigned long simulated_size(void (*)(Arguments)) {
    return sizeof(Arguments);
}

template <typename Arguments> static inline void simulated_call(void (*function)(Arguments), const void *arguments) {
    function(*(const Arguments *)arguments);
}

/* Follows the source. */
#define SIMULATED_ENTRY \
    static void simulated_thread(const void *arguments) { \
        simulated_call(kernel, arguments); \
    } \
    KernelEntry simulated_entry = {simulated_thread, simulated_size(kernel)};
