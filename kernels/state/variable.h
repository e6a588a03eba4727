/* Variables of both styles. A ref variable reaches a kernel as a DT_REF tensor, a resource variable as a handle; the
 * functions here take either, so one kernel serves both forms of an op.
 *
 * The value is copy-on-write: a read takes a reference, and an update copies first if anyone still holds one. Updates
 * always lock, whatever `use_locking` says, so concurrent steps lose none. */
#pragma once

#include "kernels/resource.h"

typedef struct Variable {
    Resource resource;
    DType dtype;
    Tensor *value;   /* NULL until it is initialised. */
    Shape *declared; /* If set, what its first value must fit. */
} Variable;

extern const ResourceKind variable_kind;

/* A new reference to the variable of input `index`. If it does not exist and `setup` is NULL, it counts as
 * uninitialised. */
Variable *call_variable(Call *call, int index, ResourceSetup setup);
/* Makes output 0 a ref to what the handle resolves to, which must begin with a Variable. */
int call_output_ref(Call *call, Handle *handle, const ResourceKind *kind, ResourceSetup setup);
/* A new reference to the value, which may be on a GPU. With `dtype` DT_INVALID any type will do. */
Tensor *variable_value(Variable *variable, DType dtype, Status *status);
/* The same on the host. */
Tensor *variable_read(Variable *variable, DType dtype, Status *status);
/* Takes a new reference to `value`. */
int variable_assign(Variable *variable, Tensor *value, bool keep_shape, Status *status);

#define VARIABLE_ACCESS_MAX 5

/* Locked, initialised variables. Their values are where the call runs, and are borrowed until the end of the block.
 * An update moves a variable there for good. */
typedef struct VariableAccess {
    int count;
    bool writing;
    Variable *variables[VARIABLE_ACCESS_MAX];
    Tensor *values[VARIABLE_ACCESS_MAX];
    Tensor *copy; /* For a reader elsewhere. */
} VariableAccess;

#define VARIABLE_ACCESS(name) _cleanup_(variable_access_end) VariableAccess name = {0}

/* Locks the variables of the first `count` inputs, which must all hold `dtype`, for the kernel to overwrite their
 * elements. If the op has a ref output, this sets it to input 0. */
int variable_update(Call *call, int count, DType dtype, VariableAccess *access);
/* The same for the variable of input 0, and a kernel that reads no element of an input after writing that element of
 * the variable. An input that is the variable's own value is overwritten with it, instead of forcing a copy. */
int variable_update_from_itself(Call *call, DType dtype, VariableAccess *access);
/* Locks the variable of input 0 for reading. Unlike a reference, this never makes a concurrent update copy the value.
 */
int variable_borrow(Call *call, DType dtype, VariableAccess *access);
void variable_access_end(VariableAccess *access);
