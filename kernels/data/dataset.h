/* A dataset is a recipe that never changes: an op, and the tensors that it was run with. All dataset ops share one
 * kernel, which checks those tensors and keeps them. What differs is the row's DatasetKind, which reads its parameters
 * by name, so that one kind serves every version of its op. */
#pragma once

#include "kernels/data/structure.h"
#include "kernels/function.h"

#define AUTOTUNE (-1)
#define CARDINALITY_INFINITE (-1)
#define CARDINALITY_UNKNOWN (-2)
#define DATASET_MAX_FUNCTIONS 4

typedef struct Archive Archive;
typedef struct Dataset Dataset;
typedef struct Iterator Iterator;

typedef struct DatasetKind {
    const char *name; /* Saved iterators record it. */
    bool keeps_types; /* Its elements have the types of its first source's. */
    bool keeps_count; /* It has as many as its first source. */
    /* The functions are all optional. This one checks the parameters and sets `cardinality` and `shared`. */
    int (*prepare)(Dataset *dataset, Status *status);

    size_t size; /* Of the struct that begins with the Iterator, if there is one. It starts zeroed. */
    /* For an op that is two in one: the iterator's input is the same dataset, read as this kind. */
    const struct DatasetKind *over;
    bool opens_sources; /* Otherwise the first source is opened as the iterator's `input`. */
    int (*open)(Iterator *iterator, Status *status);
    /* As iterator_next(), but it may leave part of an element behind. Without it, the source stands in. */
    int (*next)(Iterator *iterator, Tensor **out, Status *status);
    /* Runs once, at the end of the sequence or of the iterator, even if `open` failed. `input` is still open. */
    void (*close)(Iterator *iterator);
    /* Saves or restores what the iterator has besides `position`, which comes before, and `input`, which follows. */
    int (*archive)(Iterator *iterator, Archive *archive);
} DatasetKind;

typedef enum DatasetTraits {
    DATASET_STATEFUL = 1 << 0, /* A function has state, if only a random op's. */
    /* A function uses a variable, a queue or the like, so it matters when an element is computed. */
    DATASET_OBSERVABLE = 1 << 1,
} DatasetTraits;

/* The state of a dataset op's kernel. */
typedef struct DatasetNode {
    OpNode def;
    Arena arena; /* Holds the attributes of a node that is in no graph. */
    Structure structure;
    int n_sources; /* Its first inputs are datasets. */
    int n_functions;
    Function *functions[DATASET_MAX_FUNCTIONS]; /* In the order of the row's attributes. */
    DatasetTraits traits;                       /* Of those. */
} DatasetNode;

struct Dataset {
    Object object;
    Kernel *kernel;
    const DatasetNode *node;
    const DatasetKind *kind;
    const Structure *structure;
    Items inputs;
    Items captured[DATASET_MAX_FUNCTIONS]; /* Parts of `inputs`. */
    int64_t cardinality;
    DatasetTraits traits; /* With those of all the datasets among its inputs. */
    int depth;
    String *options; /* Serialised, and merged with its sources'. */
    void *shared;    /* An Object that its iterators share, or NULL. */
};

Dataset *dataset_new(Kernel *kernel, Tensor *const *inputs, Status *status);
/* A kernel for an op that is in no graph. It declares `structure`; `attrs` are any others, and may be in `arena`, which
 * this takes. */
Kernel *dataset_kernel_new(const char *op, const Structure *structure, const Attr *attrs, size_t n_attrs, Arena *arena,
                           Status *status);

/* Takes the reference. With `dataset` NULL it passes on the failure. */
Tensor *dataset_to_tensor(Dataset *dataset, Status *status);
/* These lend. The first is NULL if that element is anything else. */
Dataset *dataset_at(const Tensor *tensor, int64_t index);
Dataset *dataset_from_tensor(const Tensor *tensor, Status *status);

static inline Dataset *dataset_source(const Dataset *dataset, int index) {
    return dataset_at(dataset->inputs.at[index], 0);
}

/* The inputs that one argument of the op stands for; none if this version lacks it. */
Items dataset_list(const Dataset *dataset, const char *argument);
Tensor *dataset_tensor(const Dataset *dataset, const char *argument);
/* Of an integer or bool argument. */
int64_t dataset_int(const Dataset *dataset, const char *argument, int64_t otherwise);
const char *dataset_text(const Dataset *dataset, const char *argument);
/* False if this version lacks the attribute. */
bool dataset_flag(const Dataset *dataset, const char *attr);
/* Checks that function `index` returns the dataset's own elements, or one tensor of a type. */
int dataset_check_returns_element(const Dataset *dataset, int index, Status *status);
int dataset_check_returns(const Dataset *dataset, int index, DType dtype, Status *status);

int dataset_node_init(const OpNode *def, void *state, Status *status);
void dataset_node_destroy(void *state);
int dataset_cpu(Call *call);

/* For rows. */
#define SOURCE "input_dataset: variant"
#define SOURCE_AND_CAPTURED SOURCE ", other_arguments: Targuments[]"
#define ELEMENTS "output_types: list(type); output_shapes: list(shape);"
#define METADATA "metadata: string = '';"
#define DETERMINISTIC "deterministic: string = 'default';"
#define DATASET_KERNEL(kind) \
    .flags = OP_CALLS, .variant = &(kind), OP_STATE(DatasetNode, dataset_node_init), .destroy = dataset_node_destroy, \
    .cpu = dataset_cpu
#define DATASET(name, inputs, attrs, kind) \
    { name, inputs " -> handle: variant", attrs, DATASET_KERNEL(kind) }
