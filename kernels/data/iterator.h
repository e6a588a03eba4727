/* One pass over a dataset. Iterators form a tree and pull from their inputs. They run on strands, one at a time for
 * each iterator, so they may block and need no lock. */
#pragma once

#include "kernels/data/archive.h"
#include "kernels/data/options.h"

/* What all the iterators of a tree have in common, apart from the depth. */
typedef struct IteratorScope {
    FunctionScope functions;
    Options options;
} IteratorScope;

struct Iterator {
    const DatasetKind *kind;
    Dataset *dataset;
    IteratorScope scope;
    int width;
    bool ended;
    int64_t position; /* For the kind's use. */
    Iterator *input;
    Tensor **pulled; /* Room for an element of the first source. It is emptied after each `next`. */
    int n_pulled;
    Plan *plans[DATASET_MAX_FUNCTIONS];
};

Iterator *iterator_open(Dataset *dataset, const IteratorScope *scope, Status *status);
/* Waits for the strands that work for it. */
void iterator_free(Iterator *iterator);
DEFINE_CLEANUP(Iterator, iterator_free)

/* Returns 1 and fills `out`, which must hold NULLs, or 0 at the end. After a failure it can go on. */
int iterator_next(Iterator *iterator, Tensor **out, Status *status);
/* An iterator that is restored must be newly opened. */
int iterator_archive(Iterator *iterator, Archive *archive);

/* The rest is for kinds. This replaces `input` by a new pass. */
int iterator_reopen_input(Iterator *iterator, Status *status);
/* The input's next element, in `pulled`, in place of any that was there. */
int iterator_pull(Iterator *iterator, Status *status);
/* Whether the op or the options let its elements overtake each other. */
bool iterator_may_reorder(const Iterator *iterator);
/* Calls the dataset's function `index`, and takes the arguments. It is safe on several strands at once. */
int iterator_call(const Iterator *iterator, int index, Tensor **arguments, int count, Tensor **results, Status *status);
/* The same, but it borrows them. */
int iterator_call_borrowing(const Iterator *iterator, int index, Tensor *const *arguments, int count, Tensor **results,
                            Status *status);
/* For a function that returns one int64 or bool. */
int iterator_call_for_number(const Iterator *iterator, int index, Tensor *const *arguments, int count, int64_t *ret,
                             Status *status);
/* For a function that returns a dataset with the iterator's own types: opens that. */
Iterator *iterator_open_result(const Iterator *iterator, int index, Tensor *const *arguments, int count,
                               Status *status);

/* Returns from `next` unless the expression has given an element. */
#define TRY_NEXT(expression) \
    do { \
        int next_result = (expression); \
        if (next_result <= 0) \
            return next_result; \
    } while (0)

#define ITERATOR(type) .size = sizeof(type)
