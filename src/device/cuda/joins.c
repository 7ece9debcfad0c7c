/* Finds the neighbouring launches that can share a kernel. */
#include "device/cuda/internal.h"

static bool overlap(const plan *p, view a, view b)
{
    if (a.cols == 0 || b.cols == 0 || a.region != b.region)
        return false;
    const int *limits = p->graph->limits;
    return a.offset < b.offset + view_span(b, limits) && b.offset < a.offset + view_span(a, limits);
}

/* In one kernel, nothing orders what one launch writes against what the other reads. */
static bool writes_over(const plan *p, const launch *writer, const launch *reader, int first_slot)
{
    for (int slot = first_slot; slot < NODE_MAX_INPUTS; slot++)
        if (overlap(p, writer->out, reader->in[slot]))
            return true;
    return false;
}

/* A norm can finish the linear that it reads. cuBLASLt is done with the linear's first operand by then. */
static bool joins_norm(const plan *p, const launch *linear, const launch_notes *notes)
{
    const launch *norm = linear + 1;
    if (linear->node->op != OP_LINEAR || notes->direct || !is_fusable_norm(norm->node))
        return false;
    return norm->node->in[0] == linear->node && norm->out.type == DTYPE_BF16 &&
           !writes_over(p, linear, norm, NORM_GAIN) && !writes_over(p, norm, linear, LINEAR_BIAS);
}

/* Queries and keys turn by the same angles. */
static bool joins_rope(const plan *p, const launch *first)
{
    const launch *second = first + 1;
    if (first->node->op != OP_ROPE || second->node->op != OP_ROPE || first->node->in[1] != second->node->in[1])
        return false;
    return !writes_over(p, first, second, 0) && !writes_over(p, second, first, 0) &&
           !overlap(p, first->out, second->out);
}

void cuda_plan_joins(cuda_prepared *p)
{
    const plan *layout = p->base.plan;
    for (int i = layout->launch_count - 2; i >= 0; i--) {
        const launch *l = &layout->launches[i];
        launch_notes *notes = &p->notes[i];
        if (l->device == p->base.device && l[1].device == p->base.device && !notes[1].joins)
            notes->joins = joins_norm(layout, l, notes) || joins_rope(layout, l);
    }
}
