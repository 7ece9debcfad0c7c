/* What a valid graph is. Back ends rely on these rules and check none of them again. */
#include "graph/graph.h"

static bool same_shape(const node *a, const node *b)
{
    return extent_equal(a->rows, b->rows) && a->cols == b->cols;
}

/* Whether an optional operand can repeat down the rows of `n`. */
static bool repeats(const node *operand, const node *n)
{
    return !operand || same_shape(operand, n) ||
           (operand->cols == n->cols && extent_is_fixed(operand->rows) &&
            extent_is_multiple(n->rows, operand->rows.fixed));
}

static bool valid_slice(const node *n)
{
    const node *x = n->in[0];
    int first_row = n->attr.first_row, first_col = n->attr.first_col;
    bool all_rows = first_row == 0 && extent_equal(n->rows, x->rows);
    bool some_rows = extent_is_fixed(n->rows) && first_row >= 0 && first_row + n->rows.fixed <= x->rows.fixed;
    return (all_rows || some_rows) && first_col >= 0 && first_col + n->cols <= x->cols;
}

static bool valid_matrix(const matrix *m)
{
    for (int i = 0; i < m->part_count; i++)
        if (m->parts[i]->type != m->type || m->first_col + m->cols > tensor_cols(m->parts[i]))
            return false;
    return !m->column_scale || m->type == DTYPE_F32;
}

static bool is_absent_or_one_row(const node *operand, int cols)
{
    return !operand || (operand->cols == cols && extent_equal(operand->rows, (extent){.fixed = 1}));
}

static bool valid_fused_norm(const node *n)
{
    const node *gain = n->in[LINEAR_NORM_GAIN], *shift = n->in[LINEAR_NORM_SHIFT];
    if (!n->attr.normed)
        return !gain && !shift;
    int cols = n->in[0]->cols;
    return n->attr.epsilon > 0 && is_absent_or_one_row(gain, cols) && is_absent_or_one_row(shift, cols);
}

/* All columns are whole heads, the ones that are not rotated too. */
static bool valid_fused_rope(const node *n)
{
    const node *angles = n->in[LINEAR_ANGLES];
    int rotated = n->attr.rotated_cols;
    if (!angles)
        return rotated == 0;
    bool plain = n->attr.activation == ACTIVATION_NONE && !n->in[LINEAR_GAIN] && !n->in[LINEAR_RESIDUAL];
    bool heads = angles->cols % 2 == 0 && n->cols % angles->cols == 0 && rotated % angles->cols == 0;
    return plain && heads && rotated > 0 && rotated <= n->cols && extent_equal(n->rows, angles->rows);
}

static bool valid_linear(const node *n)
{
    const matrix *m = n->weights;
    const node *x = n->in[0], *bias = n->in[LINEAR_BIAS];
    if (!m || !valid_matrix(m) || m->gated != n->attr.gated)
        return false;
    if (m->gated && (bias || n->attr.activation == ACTIVATION_NONE))
        return false;
    if (!valid_fused_norm(n) || !valid_fused_rope(n) || (has_norm_or_rope(n) && n->attr.precision != PRECISION_BF16))
        return false;
    bool product = x->cols == m->cols && extent_equal(n->rows, x->rows) && n->cols * (m->gated ? 2 : 1) == m->rows;
    bool one_bias = is_absent_or_one_row(bias, n->cols);
    return product && one_bias && repeats(n->in[LINEAR_GAIN], n) && repeats(n->in[LINEAR_RESIDUAL], n);
}

static bool valid_attention(const node *n)
{
    const node *k = n->in[ATTENTION_K], *past_k = n->in[ATTENTION_PAST_K], *past_v = n->in[ATTENTION_PAST_V];
    const node *mask = n->in[ATTENTION_MASK];
    const node_attributes *attr = &n->attr;
    bool heads = attr->head_size > 0 && k->cols % attr->head_size == 0 && n->cols % k->cols == 0;
    bool own = same_shape(n, n->in[ATTENTION_Q]) && same_shape(k, n->in[ATTENTION_V]);
    bool past = past_k ? past_v && same_shape(past_k, past_v) && past_k->cols == k->cols : !past_v;
    bool segments = n->in[ATTENTION_SEGMENTS]->cols == SEGMENT_COLS && attr->most_queries > 0 && attr->most_keys > 0;
    bool order = !attr->causal || extent_equal(k->rows, n->rows);
    return heads && own && past && segments && order && (!mask || mask->cols == 1);
}

/* It runs before everything else, so its ids cannot be computed. */
static bool valid_embed(const node *n)
{
    const node *ids = n->in[0];
    bool given = ids->op == OP_INPUT || ids->op == OP_CONSTANT;
    return given && ids->cols == 1 && extent_equal(ids->rows, n->rows) && n->cols == tensor_cols(n->table);
}

static bool valid_shapes(const node *n)
{
    node *const *in = n->in;
    switch (n->op) {
    case OP_INPUT: return n->name != NULL;
    case OP_CONSTANT: return n->data && extent_is_fixed(n->rows);
    case OP_SLICE: return valid_slice(n);
    case OP_EMBED: return valid_embed(n);
    case OP_GATHER: return extent_equal(in[1]->rows, n->rows) && n->cols == in[1]->cols * in[0]->cols;
    case OP_CONCAT:
        return n->cols == in[0]->cols && n->cols == in[1]->cols &&
               extent_equal(n->rows, extent_sum(in[0]->rows, in[1]->rows));
    case OP_LINEAR: return valid_linear(n);
    case OP_ROPE:
        return same_shape(n, in[0]) && extent_equal(n->rows, in[1]->rows) && in[1]->cols % 2 == 0 &&
               n->cols % in[1]->cols == 0;
    case OP_ATTENTION: return valid_attention(n);
    case OP_LAYER_NORM:
    case OP_RMS_NORM: return n->attr.epsilon > 0 && same_shape(n, in[0]) && repeats(in[1], n) && repeats(in[2], n);
    default: return same_shape(n, in[0]) && repeats(in[1], n);
    }
}

/* A narrow value is read only by what would round it anyway. */
static bool valid_types(const node *n)
{
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++)
        if (n->in[slot] && n->in[slot]->attr.type != DTYPE_F32 && !reads_in_bf16(n, slot))
            return false;
    if (n->attr.type == DTYPE_F32)
        return true;
    if (n->op == OP_SLICE)
        return n->attr.type == n->in[0]->attr.type && slice_can_be_narrow(n);
    return n->attr.type == DTYPE_BF16 && n->op != OP_CONSTANT && n->op != OP_EMBED;
}

bool node_verify(const node *n, pirun_error *err)
{
    const op_info *info = &OPS[n->op];
    bool valid = n->cols > 0 && n->rows.fixed >= 0 && !extent_equal(n->rows, (extent){0});
    for (int i = 0; i < NODE_MAX_INPUTS; i++)
        valid = valid && (n->in[i] ? i < info->inputs : i >= info->required);
    return (valid && valid_shapes(n) && valid_types(n)) ||
           fail(err, PIRUN_INTERNAL_ERROR, "the operands of %s %s do not fit it", info->name, n->name ? n->name : "");
}

static bool listed_before(const graph *g, const node *n, int position)
{
    return n->id >= 0 && n->id < position && g->nodes[n->id] == n;
}

bool graph_verify(const graph *g, pirun_error *err)
{
    if (!graph_ok(g, err))
        return false;
    for (int i = 0; i < g->count; i++) {
        const node *n = g->nodes[i];
        if (!node_verify(n, err))
            return false;
        for (int slot = 0; slot < NODE_MAX_INPUTS; slot++)
            if (n->id != i || (n->in[slot] && !listed_before(g, n->in[slot], i)))
                return fail(err, PIRUN_INTERNAL_ERROR, "node %d (%s) is out of order", i, OPS[n->op].name);
    }
    for (int i = 0; i < g->output_count; i++)
        if (!listed_before(g, g->outputs[i], g->count))
            return fail(err, PIRUN_INTERNAL_ERROR, "output %d is not in the graph", i);
    return true;
}
