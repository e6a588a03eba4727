/* One pass of a reduction by the formula FOLD. */
#include "kernels/gpu/device/crew.cuh"
#include "kernels/gpu/device/formulas.cuh"

struct Arguments {
    const IN *in;
    OUT *out;
    double divisor;
    int64_t squares, root;
    Crews crews;
};

struct Fold {
    WORKING operator()(WORKING x, WORKING y) const {
        return FOLD(x, y, x, 0);
    }
};

KERNEL(Arguments a) {
    Member member(a.crews);
    WORKING folded = (WORKING)IDENTITY;
#pragma unroll 4
    FOR_EACH_POSITION(i, member) {
        WORKING x = (WORKING)a.in[member.origin + i * a.crews.inner];
        folded = Fold()(folded, a.squares ? x * x : x);
    }
    folded = member.fold(folded, Fold()) / (WORKING)a.divisor;
    if (member.leads)
        a.out[member.result] = (OUT)(a.root ? sqrt(folded) : folded);
}
