/* Serialised Example and SequenceExample messages to tensors. */
#pragma once

#include "kernels/strings/span.h"

typedef enum FeatureForm { FEATURE_SPARSE, FEATURE_DENSE, FEATURE_RAGGED } FeatureForm;

/* One feature to look for. It borrows what it points to, and examples_parse() checks all of it. */
typedef struct Feature {
    Span key;
    FeatureForm form;
    DType dtype;
    DType split_type;       /* If ragged. */
    const Shape *shape;     /* If dense: of one example or step. Outside lists the first size may be unknown. */
    const Tensor *fallback; /* If dense and not a list: the default, empty if there is none, or else the padding. */
    bool is_list;           /* Among a SequenceExample's feature lists. */
    bool may_be_absent;     /* If a dense list. */
} Feature;

/* Those that the feature's form has no use for stay NULL. */
typedef enum FeaturePart {
    PART_VALUES,
    PART_INDICES, /* Sparse, with the next. */
    PART_SHAPE,
    PART_SPLITS,      /* Ragged. Empty unless there is a batch. */
    PART_STEP_SPLITS, /* A ragged list. */
    PART_LENGTHS,     /* A dense list. */
    FEATURE_PARTS,
} FeaturePart;

typedef struct ParsedFeature {
    Tensor *parts[FEATURE_PARTS];
} ParsedFeature;

/* `serialized` is a vector, or a scalar for results without a batch dimension. `names` are for messages: NULL, empty,
 * or one for each example. On success the caller owns the tensors in `ret`, which has an entry for each feature. */
int examples_parse(const Tensor *serialized, const Tensor *names, const Feature *features, int count,
                   ParsedFeature *ret, Status *status);
void parsed_features_clear(ParsedFeature *parsed, int count);
