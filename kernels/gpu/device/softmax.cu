/* A crew for each row. Only a thread's own elements are written, so the result may take the place of the logits. */
#include "kernels/gpu/device/crew.cuh"

enum Kind { PLAIN, LOGARITHM, DENSE_LOSS, SPARSE_LOSS };

struct Arguments {
    const IN *logits;
    const LABEL *labels;
    OUT *result, *losses;
    Crews crews;
};

struct Larger {
    WORKING operator()(WORKING x, WORKING y) const {
        return y > x ? y : x;
    }
};

struct Sum {
    WORKING operator()(WORKING x, WORKING y) const {
        return x + y;
    }
};

KERNEL(Arguments a) {
    Member member(a.crews);
    WORKING largest = -INFINITY, sum = 0, loss = 0;
    FOR_EACH_POSITION(i, member)
    largest = Larger()(largest, (WORKING)a.logits[member.origin + i]);
    largest = member.fold(largest, Larger());
    FOR_EACH_POSITION(i, member)
    sum += exp((WORKING)a.logits[member.origin + i] - largest);
    sum = member.fold(sum, Sum());

    WORKING log_sum = log(sum);
    FOR_EACH_POSITION(i, member) {
        WORKING shifted = (WORKING)a.logits[member.origin + i] - largest;
        WORKING label = KIND == DENSE_LOSS    ? (WORKING)a.labels[member.origin + i]
                        : KIND == SPARSE_LOSS ? (WORKING)((int64_t)a.labels[member.result] == i)
                                              : 0;
        if (KIND == DENSE_LOSS || label != 0)
            loss += label * (log_sum - shifted);
        a.result[member.origin + i] = (OUT)(KIND == LOGARITHM ? shifted - log_sum : exp(shifted) / sum - label);
    }
    if (KIND == DENSE_LOSS || KIND == SPARSE_LOSS) {
        loss = member.fold(loss, Sum());
        if (member.leads)
            a.losses[member.result] = (OUT)loss;
    }
}
