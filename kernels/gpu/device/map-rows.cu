/* Runs a statement for each entry of a list that is sorted by target. The first entry for a target does all of them. */
#include "kernels/gpu/device/values.cuh"

struct Entry {
    int64_t target, source;
};

struct Arguments {
    void *data[COUNT];
    const Entry *entries;
    int64_t count, width;
};

#define ELEMENT(number, Stored, layout, row) \
    ((Stored *)arguments.data[number])[layout == SINGLE ? 0 : (row)*arguments.width + column]
#define LOAD_TARGET(number, Stored, Working, layout, access) \
    if (access & WRITES) \
        values.v##number = (Working)ELEMENT(number, Stored, layout, target);
#define LOAD_SOURCE(number, Stored, Working, layout, access) \
    if (!(access & WRITES)) \
        values.v##number = (Working)ELEMENT(number, Stored, layout, entries[i].source);
/* As if each entry were stored, which is what the CPU does. */
#define ROUND(number, Stored, Working, layout, access) \
    if (access & WRITES) \
        values.v##number = (Working)(Stored)values.v##number;
#define STORE(number, Stored, Working, layout, access) \
    if (access & WRITES) \
        ELEMENT(number, Stored, layout, target) = (Stored)values.v##number;

KERNEL(Arguments arguments) {
    const Entry *entries = arguments.entries;
    int64_t first = thread_number() / arguments.width, column = thread_number() - first * arguments.width;
    if (first >= arguments.count)
        return;
    int64_t target = entries[first].target;
    if (target < 0 || (first > 0 && entries[first - 1].target == target))
        return;
    Values values;
    OPERANDS(LOAD_TARGET)
    for (int64_t i = first; i < arguments.count && entries[i].target == target; i++) {
        OPERANDS(LOAD_SOURCE)
        values.compute();
        OPERANDS(ROUND)
    }
    OPERANDS(STORE)
}
