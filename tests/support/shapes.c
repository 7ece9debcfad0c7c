#include "support/shapes.h"

#include "base/random.h"

static int between(rng *random, int low, int high)
{
    return low + (int)(random_bits(random) % (uint64_t)(high - low + 1));
}

/* Often next to a multiple of 16, where tiles end. */
static int ragged(rng *random, int low, int high)
{
    int size = between(random, low, high), near_edge = size / 16 * 16 + between(random, -1, 1);
    return between(random, 0, 1) && near_edge >= low ? near_edge : size;
}

static void set_operand(node_shape *shape, int slot, int rows, int cols)
{
    shape->operand_rows[slot] = rows;
    shape->operand_cols[slot] = cols;
}

/* One row, all of them, or some that repeat; and unless it is `needed`, sometimes none. */
static void set_repeating(rng *random, node_shape *shape, int slot, bool needed)
{
    int rows[] = {1, shape->rows, shape->rows % 2 == 0 ? shape->rows / 2 : 1},
        choice = between(random, 0, needed ? 2 : 4);
    if (choice < COUNT_OF(rows))
        set_operand(shape, slot, rows[choice], shape->cols);
}

static void make_linear(rng *random, int scale, node_shape *shape)
{
    /* Errors are measured against the largest result, which needs a few of them to be meaningful. */
    shape->cols = MAX(shape->cols, CEIL_DIV(shape->attr.precision == PRECISION_F32 ? 4 : 96, shape->rows));
    shape->attr.activation = between(random, ACTIVATION_NONE, ACTIVATION_SILU);
    shape->attr.gated = shape->attr.activation != ACTIVATION_NONE && between(random, 0, 1);
    shape->weight_type = between(random, 0, DTYPE_COUNT - 1);
    set_operand(shape, 0, shape->rows, ragged(random, 1, 150 * scale * between(random, 1, 2)));
    if (!shape->attr.gated && between(random, 0, 1))
        set_operand(shape, LINEAR_BIAS, 1, shape->cols);
    set_repeating(random, shape, LINEAR_GAIN, false);
    set_repeating(random, shape, LINEAR_RESIDUAL, false);
}

static void make_attention(rng *random, int scale, node_shape *shape)
{
    static const int head_sizes[] = {1, 3, 5, 12, 16, 18, 72, 256};
    int segments = between(random, 1, 4), kv_heads = between(random, 1, 4), group = between(random, 1, 8 / kv_heads);
    int past = between(random, 0, 1) * ragged(random, 1, 60 * scale);
    shape->attr.head_size = head_sizes[between(random, 0, COUNT_OF(head_sizes) - (scale > 1 ? 1 : 2))];
    shape->rows = ragged(random, segments, 18 * scale);
    shape->attr.causal = between(random, 0, 2) == 0;
    bool crosses = !shape->attr.causal && between(random, 0, 2) == 0;
    int own = crosses ? ragged(random, segments, 40 * scale) : shape->rows;

    int kv_cols = kv_heads * shape->attr.head_size;
    shape->cols = kv_cols * group;
    set_operand(shape, ATTENTION_Q, shape->rows, shape->cols);
    set_operand(shape, ATTENTION_K, own, kv_cols);
    set_operand(shape, ATTENTION_V, own, kv_cols);
    set_operand(shape, ATTENTION_SEGMENTS, segments, SEGMENT_COLS);
    if (past > 0) {
        set_operand(shape, ATTENTION_PAST_K, past, kv_cols);
        set_operand(shape, ATTENTION_PAST_V, past, kv_cols);
    }
    if (between(random, 0, 1))
        set_operand(shape, ATTENTION_MASK, between(random, 1, past + own), 1);
}

static void make_other(rng *random, node_shape *shape)
{
    int first_rows = shape->rows;
    if (shape->op == OP_ROPE) {
        set_operand(shape, 1, shape->rows, 2 * ragged(random, 1, 40));
        shape->cols = shape->operand_cols[1] * between(random, 1, 8);
    } else if (shape->op == OP_GATHER) {
        first_rows = between(random, 1, 30);
        set_operand(shape, 1, shape->rows, between(random, 1, 4));
    } else if (shape->op == OP_CONCAT) {
        set_operand(shape, 1, between(random, 1, 30), shape->cols);
        shape->rows += shape->operand_rows[1];
    } else {
        shape->cols = MAX(shape->cols, shape->op == OP_LAYER_NORM ? 3 : 1); /* with fewer it only magnifies rounding */
        static const float epsilons[] = {1e-6F, 1e-5F, 0.5F};               /* the last shows if a kernel ignores it */
        if (shape->op == OP_LAYER_NORM || shape->op == OP_RMS_NORM)
            shape->attr.epsilon = epsilons[between(random, 0, COUNT_OF(epsilons) - 1)];
        for (int slot = 1; slot < OPS[shape->op].inputs; slot++)
            set_repeating(random, shape, slot, slot < OPS[shape->op].required);
    }
    set_operand(shape, 0, first_rows, shape->cols);
    if (shape->op == OP_GATHER)
        shape->cols *= shape->operand_cols[1];
}

node_shape ragged_shape(int index, int scale, precision p)
{
    static const opcode others[] = {OP_GATHER, OP_CONCAT, OP_LAYER_NORM, OP_RMS_NORM, OP_ROPE,
                                    OP_ADD,    OP_MUL,    OP_GELU,       OP_SILU};
    rng random = {(uint64_t)index};
    node_shape shape = {.rows = ragged(&random, 1, 24 * scale)};
    shape.cols = ragged(&random, 1, 80 * scale);
    shape.op = (int)(index % 3 == 0 ? OP_LINEAR : index % 3 == 1 ? OP_ATTENTION : others[index / 3 % COUNT_OF(others)]);
    shape = in_precision(shape, index % 3 < 2 ? p : PRECISION_F32);
    if (shape.op == OP_LINEAR)
        make_linear(&random, scale, &shape);
    else if (shape.op == OP_ATTENTION)
        make_attention(&random, scale, &shape);
    else
        make_other(&random, &shape);
    return shape;
}

static void add_norm(rng *random, node_shape *shape)
{
    shape->attr.normed = true;
    shape->attr.epsilon = between(random, 0, 1) ? 1e-6F : 0.5F;
    for (int slot = LINEAR_NORM_GAIN; slot <= LINEAR_NORM_SHIFT; slot++)
        if (between(random, 0, 2) > 0)
            set_operand(shape, slot, 1, shape->operand_cols[0]);
}

static void add_rope(rng *random, node_shape *shape)
{
    int head = 2 * ragged(random, 1, 40), heads = between(random, 1, 4);
    *shape = (node_shape){OP_LINEAR, shape->rows, head * heads, {shape->rows}, {shape->operand_cols[0]}};
    *shape = in_precision(*shape, PRECISION_BF16);
    shape->attr.rotated_cols = head * between(random, 1, heads);
    set_operand(shape, LINEAR_ANGLES, shape->rows, head);
    if (between(random, 0, 1))
        set_operand(shape, LINEAR_BIAS, 1, shape->cols);
}

node_shape fused_linear_shape(int index)
{
    static const int tile_edges[] = {31, 32, 62, 63, 64, 65, 127};
    rng random = {(uint64_t)index};
    node_shape shape = {OP_LINEAR, .rows = ragged(&random, 12, 80), .cols = ragged(&random, 1, 80)};
    if (index % 2)
        shape.rows = tile_edges[index / 2 % COUNT_OF(tile_edges)];
    shape = in_precision(shape, PRECISION_BF16);
    make_linear(&random, 4, &shape);
    if (index % 5 > 0)
        shape.operand_cols[0] = ROUND_UP(shape.operand_cols[0], 8);
    if (index % 3 == 0)
        add_rope(&random, &shape);
    if (between(&random, 0, 2) > 0)
        add_norm(&random, &shape);
    else
        shape.operand_types[0] = between(&random, 0, 2) ? DTYPE_BF16 : DTYPE_F32;
    shape.attr.type = between(&random, 0, 1) ? DTYPE_BF16 : DTYPE_F32;
    return shape;
}

node_shape in_precision(node_shape shape, precision p)
{
    shape.attr.precision = (int)p;
    if (shape.op == OP_LINEAR)
        shape.weight_format = (int)format_for_precision(p);
    return shape;
}

text shape_text(const node_shape *shape)
{
    const node_attributes *attr = &shape->attr;
    text words = text_format("%s [%d, %d] of %s, activation %d%s, %s weights, %s, head size %d%s, from",
                             OPS[shape->op].name, shape->rows, shape->cols, dtype_name((dtype)attr->type),
                             attr->activation, attr->gated ? " gated" : "", dtype_name((dtype)shape->weight_type),
                             PRECISION_NAMES[attr->precision], attr->head_size, attr->causal ? " causal" : "");
    for (int slot = 0; slot < OPS[shape->op].inputs; slot++)
        text_append(&words, " [%d, %d]", shape->operand_rows[slot], shape->operand_cols[slot]);
    return words;
}
