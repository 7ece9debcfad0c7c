/* Norms and GELU are spelt in the forms that runtimes recognise and fuse. No tensor has more than four axes. */
#include "onnx/export/lower.h"

#include "onnx/export/attention.h"

#include <math.h>

/* The most that an RMS norm lets a value be before it squares it. */
#define LARGEST_TO_SQUARE 16.0F

static int rows_of(const lowering *l, const node *n)
{
    return extent_value(n->rows, l->g->limits);
}

static onnx_value value_of(const lowering *l, const node *n)
{
    if (n->op == OP_CONSTANT)
        return onnx_constant(l->b, n->name, ONNX_FLOAT, SHAPE(n->rows.fixed, n->cols), n->data);
    return l->values[n->id];
}

static onnx_value by_request(const lowering *l, const node *n)
{
    return onnx_by_request(l->b, value_of(l, n), rows_of(l, n), n->cols);
}

static bool is_vector(const node *n)
{
    return n && n->op == OP_CONSTANT && n->rows.fixed == 1;
}

static onnx_value vector_of(const lowering *l, const node *n)
{
    return onnx_constant(l->b, n->name, ONNX_FLOAT, SHAPE(n->cols), n->data);
}

/* Constants become integers here, as a runtime may narrow floats to 16 bits. */
static onnx_value indices_of(const lowering *l, const node *n)
{
    int count = rows_of(l, n) * n->cols;
    if (n->op == OP_INPUT)
        return value_of(l, n);
    if (n->op != OP_CONSTANT)
        return onnx_cast(l->b, onnx_reshape(l->b, value_of(l, n), SHAPE(-1)), ONNX_INT32);
    int32_t *indices = onnx_alloc(l->b, (size_t)count, sizeof *indices);
    for (int i = 0; indices && i < count; i++)
        indices[i] = (int32_t)n->data[i];
    return indices ? onnx_constant(l->b, n->name, ONNX_INT32, SHAPE(count), indices) : "";
}

static onnx_value unsupported(const lowering *l, const node *n)
{
    l->b->failed = true;
    error_set(&l->b->error, PIRUN_INTERNAL_ERROR, "node %d (%s) has no ONNX form", n->id, node_label(n).s);
    return "";
}

static onnx_value gather(const lowering *l, const node *n)
{
    const node *table = n->in[0], *indices = n->in[1];
    if (!l->batched[table->id])
        return onnx_flatten(l->b, onnx_op(l->b, "Gather", value_of(l, table), indices_of(l, indices)), n->cols);
    if (l->batched[indices->id])
        return unsupported(l, n);
    onnx_node rows = {"Gather", {by_request(l, table), indices_of(l, indices)}, "axis", .integer = 1};
    return onnx_flatten(l->b, onnx_add(l->b, rows), n->cols);
}

static onnx_value concat(const lowering *l, const node *n)
{
    onnx_value parts[2];
    for (int i = 0; i < 2; i++) {
        parts[i] = by_request(l, n->in[i]);
        if (l->batched[n->id] && !l->batched[n->in[i]->id])
            parts[i] = onnx_for_each_request(l->b, parts[i]);
    }
    return onnx_flatten(l->b, onnx_concat(l->b, parts[0], parts[1], 1), n->cols);
}

static onnx_value with_scalar(onnx_builder *b, const char *op, onnx_value x, float scalar)
{
    return onnx_op(b, op, x, onnx_scalar(b, scalar));
}

/* Combines `x`, which is shaped like n's first operand but for its columns, with an operand that repeats down its rows
 * and may be absent. */
static onnx_value with_operand(const lowering *l, const char *op, const node *n, onnx_value x, const node *operand)
{
    if (!operand)
        return x;
    if (is_vector(operand))
        return onnx_op(l->b, op, x, vector_of(l, operand));
    int rows = rows_of(l, n), period = rows_of(l, operand);
    bool is_batched = l->batched[operand->id];
    bool is_alike = period == rows && is_batched == l->batched[n->in[0]->id];
    if (is_alike || (period == 1 && !is_batched))
        return onnx_op(l->b, op, x, value_of(l, operand));
    x = onnx_reshape(l->b, x, SHAPE(-1, rows / period, period, n->cols));
    onnx_value y = onnx_reshape(l->b, value_of(l, operand), SHAPE(-1, 1, period, n->cols));
    return onnx_flatten(l->b, onnx_op(l->b, op, x, y), n->cols);
}

static onnx_value slice(const lowering *l, const node *n, onnx_value x)
{
    const node *whole = n->in[0];
    if (rows_of(l, n) != rows_of(l, whole)) {
        x = onnx_slice(l->b, by_request(l, whole), 1, n->attr.first_row, rows_of(l, n));
        x = onnx_flatten(l->b, x, whole->cols);
    }
    return n->cols != whole->cols ? onnx_slice(l->b, x, 1, n->attr.first_col, n->cols) : x;
}

/* Only the rows that are read are widened. */
static onnx_value embed(const lowering *l, const node *n)
{
    onnx_value rows = onnx_op(l->b, "Gather", onnx_table(l->b, n->table), indices_of(l, n->in[0]));
    return with_scalar(l->b, "Mul", onnx_widen(l->b, rows), n->attr.scale);
}

/* Runtimes keep weights as [outputs, inputs]. For MatMul's order OpenVINO would hold a second copy of each. */
static onnx_value linear(const lowering *l, const node *n, onnx_value x)
{
    if (n->attr.activation != ACTIVATION_NONE || n->in[LINEAR_GAIN] || n->in[LINEAR_RESIDUAL])
        return unsupported(l, n);
    onnx_value weights = onnx_widen(l->b, onnx_matrix(l->b, n->weights));
    onnx_value product = onnx_add(l->b, (onnx_node){"Gemm", {x, weights}, "transB", .integer = 1});
    return with_operand(l, "Add", n, product, n->in[LINEAR_BIAS]);
}

static onnx_value layer_norm(const lowering *l, const node *n, onnx_value x)
{
    if (!is_vector(n->in[NORM_GAIN]) || !is_vector(n->in[NORM_SHIFT]))
        return unsupported(l, n);
    onnx_value gain = vector_of(l, n->in[NORM_GAIN]), shift = vector_of(l, n->in[NORM_SHIFT]);
    return onnx_add(l->b, (onnx_node){"LayerNormalization", {x, gain, shift}, "epsilon", .real = n->attr.epsilon});
}

/* Trained decoders have values in the thousands, whose squares overflow float16. A norm does not see a row's scale,
 * apart from its epsilon, which is nothing beside a row that large. */
static onnx_value scale_down_large_rows(onnx_builder *b, onnx_value x)
{
    onnx_value largest = onnx_add(b, (onnx_node){"ReduceMax", {onnx_op(b, "Abs", x)}, "axes", .list = SHAPE(-1)});
    onnx_value excess = with_scalar(b, "Mul", largest, 1 / LARGEST_TO_SQUARE);
    return onnx_op(b, "Div", x, with_scalar(b, "Max", excess, 1));
}

static onnx_value rms_norm(const lowering *l, const node *n, onnx_value x)
{
    onnx_builder *b = l->b;
    x = scale_down_large_rows(b, x);
    onnx_value mean = onnx_add(b, (onnx_node){"ReduceMean", {with_scalar(b, "Pow", x, 2)}, "axes", .list = SHAPE(-1)});
    x = onnx_op(b, "Div", x, onnx_op(b, "Sqrt", with_scalar(b, "Add", mean, n->attr.epsilon)));
    return with_operand(l, "Add", n, with_operand(l, "Mul", n, x, n->in[NORM_GAIN]), n->in[NORM_SHIFT]);
}

static onnx_value gelu(onnx_builder *b, onnx_value x)
{
    onnx_value inner = onnx_op(b, "Add", x, with_scalar(b, "Mul", with_scalar(b, "Pow", x, 3), 0.044715F));
    onnx_value gate = with_scalar(b, "Add", onnx_op(b, "Tanh", with_scalar(b, "Mul", inner, 0.7978845608028654F)), 1);
    return onnx_op(b, "Mul", with_scalar(b, "Mul", x, 0.5F), gate);
}

/* [a, b] becomes [a, b] * [cos, cos] + [b, a] * [-sin, sin]. */
static onnx_value rope(const lowering *l, const node *n, onnx_value x)
{
    onnx_builder *b = l->b;
    int rows = rows_of(l, n), size = n->in[1]->cols, half = size / 2;
    onnx_value angles = onnx_reshape(b, value_of(l, n->in[1]), SHAPE(-1, rows, 1, size));
    onnx_value cosines = onnx_slice(b, angles, 3, 0, half), sines = onnx_slice(b, angles, 3, half, half);
    cosines = onnx_concat(b, cosines, cosines, 3);
    sines = onnx_concat(b, onnx_op(b, "Neg", sines), sines, 3);

    x = onnx_reshape(b, x, SHAPE(-1, rows, n->cols / size, size));
    onnx_value first = onnx_slice(b, x, 3, 0, half), second = onnx_slice(b, x, 3, half, half);
    onnx_value kept = onnx_op(b, "Mul", x, cosines);
    onnx_value turned = onnx_op(b, "Mul", onnx_concat(b, second, first, 3), sines);
    return onnx_flatten(b, onnx_op(b, "Add", kept, turned), n->cols);
}

static onnx_value attention(const lowering *l, const node *n)
{
    const node *table = n->in[ATTENTION_SEGMENTS];
    if (table->op != OP_CONSTANT)
        return unsupported(l, n);
    onnx_value operands[NODE_MAX_INPUTS] = {0};
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++)
        if (n->in[slot] && slot != ATTENTION_SEGMENTS)
            operands[slot] = value_of(l, n->in[slot]);
    return onnx_attention(l->b, n, operands, l->g->limits);
}

onnx_value onnx_lower(const lowering *l, const node *n)
{
    if (n->op == OP_EMBED)
        return embed(l, n);
    onnx_value x = value_of(l, n->in[0]);
    switch (n->op) {
    case OP_SLICE: return slice(l, n, x);
    case OP_GATHER: return gather(l, n);
    case OP_CONCAT: return concat(l, n);
    case OP_LINEAR: return linear(l, n, x);
    case OP_LAYER_NORM: return layer_norm(l, n, x);
    case OP_RMS_NORM: return rms_norm(l, n, x);
    case OP_ROPE: return rope(l, n, x);
    case OP_ATTENTION: return attention(l, n);
    case OP_ADD: return with_operand(l, "Add", n, x, n->in[1]);
    case OP_MUL: return with_operand(l, "Mul", n, x, n->in[1]);
    case OP_GELU: return gelu(l->b, x);
    case OP_SILU: return onnx_op(l->b, "Mul", x, onnx_op(l->b, "Sigmoid", x));
    default: return unsupported(l, n);
    }
}
