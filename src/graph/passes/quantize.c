/* Gives each product the precision chosen for its stage, and its matrix the format that suits it. A back end converts
 * the weights as it packs them. */
#include "graph/pass.h"

static void quantize_linear(graph *g, node *n, precision wanted, bool rearranges_floats)
{
    matrix converted = *n->weights;
    precision used = wanted == PRECISION_INT8 && converted.needs_16_bits ? PRECISION_INT16 : wanted;
    converted.format = used == PRECISION_F32 && rearranges_floats ? FORMAT_REARRANGED : format_for_precision(used);
    n->attr.precision = (int)used;
    n->weights = graph_matrix(g, converted);
}

void quantize(graph *g, const pass_target *target)
{
    for (int i = 0; target->precision_of && i < g->count && !g->failed; i++) {
        node *n = g->nodes[i];
        if (n->op == OP_ATTENTION)
            n->attr.precision = (int)target->precision_of(target->user, n);
        if (n->op == OP_LINEAR && !n->weights->sensitive)
            quantize_linear(g, n, target->precision_of(target->user, n), target->rearranges_floats);
    }
}
