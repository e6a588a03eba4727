/* Diagonals and bands of matrices. Diagonal d holds the elements whose column minus row is d. A band is stored as one
 * line for each diagonal, the highest first, with the shorter ones aligned to the left or the right. */
#include "kernels/array/target.h"
#include "kernels/gpu/map.h"
#include "kernels/parallel.h"

typedef struct Band {
    int64_t lowest, highest;
} Band;

enum { UPPER_ON_RIGHT = 1, LOWER_ON_RIGHT = 2 };

static int align_init(const OpNode *node, void *state, Status *status) {
    TRY(*(int *)state = attr_choice(node, "align", "LEFT_LEFT|RIGHT_LEFT|LEFT_RIGHT|RIGHT_RIGHT", status));
    return 0;
}

/* The first versions of the ops have no input `index`, and mean the main diagonal. */
static int read_band(Call *call, int index, Band *band) {
    *band = (Band){0, 0};
    if (index >= call->n_in)
        return 0;
    const Tensor *k = call->in[index];
    if (k->shape.rank > 1 || k->count < 1 || k->count > 2)
        return call_invalid(call, "k must have one or two elements, but has shape %s", SHAPE_TEXT(&k->shape));
    *band = (Band){tensor_index(k, 0), tensor_index(k, k->count - 1)};
    if (band->lowest > band->highest)
        return call_invalid(call, "k[0] = %" PRId64 " is above k[1] = %" PRId64, band->lowest, band->highest);
    return 0;
}

/* The shape in which a band of `matrices` is stored. */
static int band_shape(Call *call, const Tensor *matrices, Band band, Shape *shape) {
    TRY(check_min_rank(matrices, 2, "input", call->status));
    *shape = matrices->shape;
    int64_t columns = shape->dims[--shape->rank], rows = shape->dims[--shape->rank];
    if ((band.lowest != 0 && (band.lowest <= -rows || band.lowest >= columns)) ||
        (band.highest != 0 && (band.highest <= -rows || band.highest >= columns)))
        return call_invalid(call, "Diagonals %" PRId64 " to %" PRId64 " are not all inside shape %s", band.lowest,
                            band.highest, SHAPE_TEXT(&matrices->shape));
    if (band.lowest < band.highest)
        shape->dims[shape->rank++] = band.highest - band.lowest + 1;
    shape->dims[shape->rank++] = MIN(rows + MIN(band.highest, 0), columns - MAX(band.lowest, 0));
    return 0;
}

static void move_band(const Call *call, Tensor *matrices, Tensor *lines, Band band, bool into_matrices) {
    if (lines->count == 0)
        return;
    int rank = matrices->shape.rank, alignment = call->state ? *(int *)call->state : 0;
    int64_t rows = matrices->shape.dims[rank - 2], columns = matrices->shape.dims[rank - 1];
    int64_t batch = shape_product(&matrices->shape, 0, rank - 2), longest = lines->shape.dims[lines->shape.rank - 1];
    for (int64_t d = band.lowest; d <= band.highest; d++) {
        int64_t length = MAX(MIN(rows + MIN(d, 0), columns - MAX(d, 0)), 0);
        bool right = d == 0 ? alignment == (UPPER_ON_RIGHT | LOWER_ON_RIGHT)
                            : alignment & (d > 0 ? UPPER_ON_RIGHT : LOWER_ON_RIGHT);
        Region diagonal = {matrices, d > 0 ? d : -d * columns, 2, {{batch, rows * columns}, {length, columns + 1}}};
        Region line = {lines,
                       (band.highest - d) * longest + (right ? longest - length : 0),
                       2,
                       {{batch, (band.highest - band.lowest + 1) * longest}, {length, 1}}};
        region_copy(into_matrices ? &diagonal : &line, into_matrices ? &line : &diagonal);
    }
}

/* Fills output 0 with input `index`, or with zeros if the op has no such input. */
static int output_padded(Call *call, const Shape *shape, int index) {
    if (index < call->n_in)
        TRY(check_single(call->in[index], "padding_value", call->status));
    if (!call_output(call, 0, shape))
        return -1;
    tensor_fill(call->out[0], index < call->n_in ? call->in[index]->data : NULL);
    return 0;
}

static int matrix_diag_part_cpu(Call *call) {
    Band band;
    Shape shape;
    TRY(read_band(call, 1, &band));
    TRY(band_shape(call, call->in[0], band, &shape));
    TRY(output_padded(call, &shape, 2));
    move_band(call, call->in[0], call->out[0], band, false);
    return 0;
}

static int matrix_set_diag_cpu(Call *call) {
    Band band;
    Shape shape;
    TRY(read_band(call, 2, &band));
    TRY(band_shape(call, call->in[0], band, &shape));
    TRY(check_shape(call->in[1], &shape, "diagonal", call->status));
    VARIABLE_ACCESS(unused);
    Tensor *out = call_target(call, call->in[0]->dtype, &unused);
    if (!out)
        return -1;
    move_band(call, out, call->in[1], band, true);
    return 0;
}

/* Appends the rows and columns that inputs 2 and 3 ask for. -1 asks for the fewest that hold the band. */
static int append_matrix_size(Call *call, Band band, int64_t longest, Shape *shape) {
    int64_t least[2] = {longest - MIN(band.highest, 0), longest + MAX(band.lowest, 0)}, sizes[2] = {-1, -1};
    for (int i = 0; i < 2 && call->n_in > 1; i++) {
        TRY(tensor_check_rank(call->in[2 + i], 0, i ? "num_cols" : "num_rows", call->status));
        sizes[i] = tensor_index(call->in[2 + i], 0);
    }
    if (sizes[0] == -1 && sizes[1] == -1)
        sizes[0] = sizes[1] = MAX(least[0], least[1]);
    int64_t rows = sizes[0] == -1 ? least[0] : sizes[0], columns = sizes[1] == -1 ? least[1] : sizes[1];
    if (rows < least[0] || columns < least[1] || (rows != least[0] && columns != least[1]))
        return call_invalid(call, "Diagonals of length %" PRId64 " do not fit a matrix of %" PRId64 " by %" PRId64,
                            longest, rows, columns);
    return shape_extend(shape, SHAPE(rows, columns), 0, 2, call->status);
}

static int matrix_diag_cpu(Call *call) {
    Band band;
    TRY(read_band(call, 1, &band));
    int64_t count = band.highest - band.lowest + 1;
    TRY(check_min_rank(call->in[0], count > 1 ? 2 : 1, "diagonal", call->status));
    Shape shape = call->in[0]->shape;
    int64_t longest = shape.dims[--shape.rank];
    if (count > 1 && shape.dims[--shape.rank] != count)
        return call_invalid(call, "k names %" PRId64 " diagonals, but their shape is %s", count,
                            SHAPE_TEXT(&call->in[0]->shape));
    TRY(append_matrix_size(call, band, longest, &shape));
    TRY(output_padded(call, &shape, 4));
    move_band(call, call->out[0], call->in[0], band, true);
    return 0;
}

static int diag_cpu(Call *call) {
    Tensor *diagonal = call->in[0];
    TRY(check_min_rank(diagonal, 1, "diagonal", call->status));
    Shape shape = diagonal->shape;
    TRY(shape_extend(&shape, &diagonal->shape, 0, diagonal->shape.rank, call->status));
    TRY(output_padded(call, &shape, 1));
    region_unpack(&(Region){call->out[0], 0, 1, {{diagonal->count, diagonal->count + 1}}}, diagonal);
    return 0;
}

static int diag_part_cpu(Call *call) {
    const Shape *whole = &call->in[0]->shape;
    Shape half = *whole;
    half.rank /= 2;
    if (half.rank == 0 || whole->rank % 2 || memcmp(half.dims, half.dims + half.rank, half.rank * sizeof(int64_t)) != 0)
        return call_invalid(call, "The shape %s is not made of two equal halves", SHAPE_TEXT(whole));
    int64_t count = shape_product(&half, 0, half.rank);
    return call_output_region(call, 0, &half, &(Region){call->in[0], 0, 1, {{count, count + 1}}});
}

typedef struct BandPart {
    const Tensor *in, *out;
    int64_t rows, columns, below, above;
} BandPart;

static void band_part_rows(void *context, int64_t begin, int64_t end) {
    const BandPart *part = context;
    size_t size = dtype_size(part->in->dtype);
    for (int64_t i = begin; i < end; i++) {
        int64_t row = i % part->rows, first = CLAMP(row - part->below, 0, part->columns);
        int64_t past = MIN(row + part->above + 1, part->columns);
        char *to = element_at(part->out, i * part->columns);
        memset(to, 0, first * size);
        if (part->in != part->out)
            memcpy(to + first * size, element_at(part->in, i * part->columns + first), (past - first) * size);
        memset(to + past * size, 0, (part->columns - past) * size);
    }
}

static int band_part_on_gpu(const BandPart *part, Status *status) {
    _cleanup_(tensor_unrefp) Tensor *numbers = tensor_new(DT_INT64, SHAPE(MAX(part->rows, part->columns)), status);
    if (!numbers)
        return -1;
    for (int64_t i = 0; i < numbers->count; i++)
        tensor_set_index(numbers, i, i);
    MAP(part->out->gpu, "v0 = v2 - v3 <= v4 && v3 - v2 <= v5 ? v1 : 0;", {part->out, MAP_WRITE}, {part->in, MAP_READ},
        {numbers, MAP_READ, .shape = SHAPE(part->rows, 1)}, {numbers, MAP_READ, .shape = SHAPE(part->columns)},
        MAP_SCALAR(DT_INT64, part->below), MAP_SCALAR(DT_INT64, part->above));
    return 0;
}

static int matrix_band_part_cpu(Call *call) {
    Tensor *input = call->in[0];
    TRY(check_min_rank(input, 2, "input", call->status));
    int64_t widths[2];
    const int64_t *sizes = input->shape.dims + input->shape.rank - 2;
    for (int i = 0; i < 2; i++) {
        const char *name = i ? "num_upper" : "num_lower";
        TRY(tensor_check_rank(call->in[1 + i], 0, name, call->status));
        widths[i] = tensor_index(call->in[1 + i], 0) < 0 ? sizes[i] : tensor_index(call->in[1 + i], 0);
        if (widths[i] > sizes[i])
            return call_invalid(call, "%s is %" PRId64 ", but the shape is %s", name, widths[i],
                                SHAPE_TEXT(&input->shape));
    }
    if (input->count == 0)
        return call_forward(call, 0, input);
    BandPart part = {input, call_output_in_place(call, 0, &input->shape, 1), sizes[0], sizes[1], widths[0], widths[1]};
    if (!part.out)
        return -1;
    if (part.out->gpu)
        return part.out->count > 0 ? band_part_on_gpu(&part, call->status) : 0;
    parallel_for(input->count / part.columns, 10 + 0.2 * (double)part.columns, band_part_rows, &part);
    return 0;
}

#define ALIGNED "align: string = 'RIGHT_LEFT'", OP_STATE(int, align_init)
#define DIAG "diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T -> output: T"
#define DIAG_PART "input: T, k: int32, padding_value: T -> diagonal: T"
#define SET_DIAG "input: T, diagonal: T, k: int32 -> output: T"

OP_TABLE({"Diag", "diagonal: T -> output: T", .types = TYPES_NUMBER, .cpu = diag_cpu},
         {"DiagPart", "input: T -> diagonal: T", .types = TYPES_NUMBER, .cpu = diag_part_cpu},
         {"MatrixDiag", "diagonal: T -> output: T", .types = TYPES_WITH_ZERO, .cpu = matrix_diag_cpu},
         {"MatrixDiagV2", DIAG, .cpu = matrix_diag_cpu}, {"MatrixDiagV3", DIAG, ALIGNED, .cpu = matrix_diag_cpu},
         {"MatrixDiagPart", "input: T -> diagonal: T", .cpu = matrix_diag_part_cpu},
         {"MatrixDiagPartV2", DIAG_PART, .cpu = matrix_diag_part_cpu},
         {"MatrixDiagPartV3", DIAG_PART, ALIGNED, .cpu = matrix_diag_part_cpu},
         {"MatrixSetDiag", "input: T, diagonal: T -> output: T", .cpu = matrix_set_diag_cpu},
         {"MatrixSetDiagV2", SET_DIAG, .cpu = matrix_set_diag_cpu},
         {"MatrixSetDiagV3", SET_DIAG, ALIGNED, .cpu = matrix_set_diag_cpu},
         {"MatrixBandPart", "input: T, num_lower: Tindex, num_upper: Tindex -> band: T", "Tindex: index = int64",
          .types = TYPES_WITH_ZERO, .cpu = matrix_band_part_cpu, .gpu = GPU_COMPUTES}, );
