/* A value that only bfloat16 products read, at once or through copies, is written in bfloat16. They would round it
 * anyway, so a conversion and half of the memory traffic go. */
#include "graph/pass.h"

static bool takes_narrow_operands(const node *n, const pass_target *target)
{
    node reader = *n, operands[NODE_MAX_INPUTS];
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++) {
        if (!n->in[slot] || !reads_in_bf16(n, slot))
            continue;
        operands[slot] = *n->in[slot];
        operands[slot].attr.type = DTYPE_BF16;
        reader.in[slot] = &operands[slot];
    }
    return n->op == OP_SLICE || target->accepts_bf16_form(target->user, &reader);
}

static bool can_write_narrow(const node *n, const pass_target *target)
{
    if (n->op == OP_SLICE)
        return slice_can_be_narrow(n);
    node narrowed = *n;
    narrowed.attr.type = DTYPE_BF16;
    return OPS[n->op].computes && !OPS[n->op].on_host && target->accepts_bf16_form(target->user, &narrowed);
}

void narrow_values(graph *g, const pass_target *target)
{
    int *narrow_readers = target->accepts_bf16_form ? graph_alloc(g, (size_t)g->count, sizeof(int)) : NULL;
    if (!narrow_readers)
        return;
    graph_count_uses(g);

    /* Backwards, since a copy rounds its operand only if it is narrow itself. */
    for (int i = g->count - 1; i >= 0; i--) {
        node *n = g->nodes[i];
        if (!n->tap && narrow_readers[i] == n->uses && can_write_narrow(n, target))
            n->attr.type = DTYPE_BF16;
        if (!reads_in_bf16(n, 0) || !takes_narrow_operands(n, target))
            continue;
        for (int slot = 0; slot < NODE_MAX_INPUTS; slot++)
            if (n->in[slot] && reads_in_bf16(n, slot))
                narrow_readers[n->in[slot]->id]++;
    }

    /* A slice was only willing. It has the type of the value that it is a window on. */
    for (int i = 0; i < g->count; i++)
        if (g->nodes[i]->op == OP_SLICE)
            g->nodes[i]->attr.type = g->nodes[i]->in[0]->attr.type;
}
