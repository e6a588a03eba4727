/* An element of each operand, and the statement that works on them. The host defines STATEMENT, COUNT, and OPERANDS(X)
 * as X(number, stored type, working type, Layout, Access) for each. */
#pragma once

#include "kernels/gpu/device/formulas.cuh"

enum Layout { SINGLE, DENSE, STRIDED };
enum Access { READS = 1, WRITES = 2 };

#define DECLARE(number, Stored, Working, layout, access) Working v##number;

struct Values {
    OPERANDS(DECLARE)

    void compute() {
        STATEMENT
    }
};
