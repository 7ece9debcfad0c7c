/* Moves the element-wise work after a linear into it, where the device has such a kernel. A linear applies its
 * activation, gain and residual in that order, so each can only be added while the later ones are absent. */
#include "graph/pass.h"

static bool is_open_linear(const node *n)
{
    return n->op == OP_LINEAR && n->uses == 1 && !n->in[LINEAR_RESIDUAL];
}

static int activation_of(const node *n)
{
    return n->op == OP_GELU ? ACTIVATION_GELU : n->op == OP_SILU ? ACTIVATION_SILU : ACTIVATION_NONE;
}

static bool with_activation(const node *n, node *fused)
{
    if (!is_open_linear(n->in[0]) || !is_plain_linear(n->in[0]))
        return false;
    *fused = *n->in[0];
    fused->attr.activation = activation_of(n);
    return true;
}

/* Either operand may be the linear, as long as it is not the one that repeats. */
static bool with_operand(const node *n, int slot, node *fused)
{
    for (int side = 0; side < 2; side++) {
        const node *linear = n->in[side];
        if (is_open_linear(linear) && !linear->in[slot] && extent_equal(linear->rows, n->rows)) {
            *fused = *linear;
            fused->in[slot] = n->in[1 - side];
            return true;
        }
    }
    return false;
}

static bool is_half(const node *slice, const node *whole, int half)
{
    return slice->op == OP_SLICE && slice->uses == 1 && slice->in[0] == whole && 2 * slice->cols == whole->cols &&
           slice->attr.first_col == half * slice->cols && extent_equal(slice->rows, whole->rows);
}

/* activation(first half of a linear) * second half */
static bool as_gated(graph *g, const node *n, node *fused)
{
    const node *gate = n->in[0], *up = n->in[1], *linear = up->in[0];
    if (activation_of(gate) == ACTIVATION_NONE || gate->uses != 1 || up->op != OP_SLICE)
        return false;
    if (!is_plain_linear(linear) || linear->uses != 2 || linear->in[LINEAR_BIAS])
        return false;
    if (!is_half(gate->in[0], linear, 0) || !is_half(up, linear, 1))
        return false;
    matrix gated = *linear->weights;
    gated.gated = true;
    *fused = *linear;
    fused->weights = graph_matrix(g, gated);
    fused->attr.activation = activation_of(gate);
    fused->attr.gated = true;
    fused->cols = n->cols;
    return !g->failed;
}

static bool find_fusion(graph *g, const node *n, node *fused)
{
    switch (n->op) {
    case OP_GELU:
    case OP_SILU: return with_activation(n, fused);
    case OP_MUL: return as_gated(g, n, fused) || with_operand(n, LINEAR_GAIN, fused);
    case OP_ADD: return with_operand(n, LINEAR_RESIDUAL, fused);
    default: return false;
    }
}

static node *visit(graph *g, node *n, void *state)
{
    const pass_target *target = state;
    node fused;
    if (!find_fusion(g, n, &fused) || (target->accepts && !target->accepts(target->user, &fused)))
        return NULL;
    return graph_append(g, fused);
}

void fuse_epilogues(graph *g, const pass_target *target)
{
    pass_target state = *target;
    graph_rewrite(g, visit, &state);
}
