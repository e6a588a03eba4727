/* Of equal elements the first wins, and NaN loses to every number. */
#include "kernels/gpu/device/crew.cuh"

struct Arguments {
    const IN *in;
    OUT *out;
    int64_t sign;
    Crews crews;
};

struct Candidate {
    WORKING value;
    int64_t position;
};

struct Better {
    Candidate operator()(Candidate a, Candidate b) const {
        bool tied = a.value == b.value || (isnan(a.value) && isnan(b.value));
        return (tied ? a.position < b.position : a.value > b.value || isnan(b.value)) ? a : b;
    }
};

KERNEL(Arguments a) {
    Member member(a.crews);
    Candidate best = {NAN, a.crews.length};
    FOR_EACH_POSITION(i, member)
    best = Better()(best, Candidate{(WORKING)a.in[member.origin + i * a.crews.inner] * (WORKING)a.sign, i});
    best = member.fold(best, Better());
    if (member.leads)
        a.out[member.result] = (OUT)best.position;
}
