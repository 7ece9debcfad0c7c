/* Moves an RMS norm into the bfloat16 linear that alone reads it, where the device has such a kernel. */
#include "graph/pass.h"

static bool is_absent_or_one_row(const node *operand)
{
    return !operand || extent_equal(operand->rows, (extent){.fixed = 1});
}

static bool can_be_taken_in(const node *norm)
{
    return norm->op == OP_RMS_NORM && norm->uses == 1 && !norm->tap && is_absent_or_one_row(norm->in[NORM_GAIN]) &&
           is_absent_or_one_row(norm->in[NORM_SHIFT]);
}

void fuse_norms(graph *g, const pass_target *target)
{
    graph_count_uses(g);
    for (int i = 0; target->accepts_bf16_form && i < g->count; i++) {
        node fused = *g->nodes[i];
        const node *norm = fused.in[0];
        if (fused.op != OP_LINEAR || fused.attr.precision != PRECISION_BF16 || !can_be_taken_in(norm))
            continue;
        fused.in[0] = norm->in[0];
        fused.in[LINEAR_NORM_GAIN] = norm->in[NORM_GAIN];
        fused.in[LINEAR_NORM_SHIFT] = norm->in[NORM_SHIFT];
        fused.attr.normed = true;
        fused.attr.epsilon = norm->attr.epsilon;
        if (target->accepts_bf16_form(target->user, &fused))
            *g->nodes[i] = fused;
    }
}
