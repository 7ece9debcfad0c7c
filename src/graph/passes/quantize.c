/* Gives each product the precision chosen for its stage, and its matrix the format that suits it. A back end converts
 * the weights as it packs them. */
#include "graph/pass.h"

static void quantize_linear(graph *g, node *n, precision wanted, bool rearranged)
{
    matrix converted = *n->weights;
    precision used = wanted == PRECISION_INT8 && converted.needs_16_bits ? PRECISION_INT16 : wanted;
    converted.format = used == PRECISION_F32 && rearranged ? FORMAT_REARRANGED : format_for_precision(used);
    n->attr.precision = (int)used;
    n->weights = graph_matrix(g, converted);
}

/* By matrix, since one that had two formats would be kept twice. */
static bool *find_rearranged(graph *g, int fewest_rows)
{
    bool *rearranged = graph_alloc(g, (size_t)g->matrix_count, sizeof *rearranged);
    for (int i = 0; rearranged && fewest_rows > 0 && i < g->count; i++) {
        const node *n = g->nodes[i];
        if (n->op == OP_LINEAR && extent_value(n->rows, g->typical) >= fewest_rows)
            rearranged[n->weights->id] = true;
    }
    return rearranged;
}

void quantize(graph *g, const pass_target *target)
{
    const bool *rearranged = find_rearranged(g, target->rearranged_rows);
    for (int i = 0; target->precision_of && i < g->count && !g->failed; i++) {
        node *n = g->nodes[i];
        if (n->op == OP_ATTENTION)
            n->attr.precision = (int)target->precision_of(target->user, n);
        if (n->op == OP_LINEAR && !n->weights->sensitive)
            quantize_linear(g, n, target->precision_of(target->user, n), rearranged[n->weights->id]);
    }
}
