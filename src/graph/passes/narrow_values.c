/* A value that only bfloat16 products read is written in bfloat16 at once. They would round it anyway, so no bit
 * changes, and a conversion and half of the memory traffic go. */
#include "graph/pass.h"

/* Counts the readers of each value that would take it in bfloat16. */
static void count_narrow_readers(const graph *g, const pass_target *target, int *readers)
{
    for (int i = 0; i < g->count; i++) {
        node reader = *g->nodes[i];
        if (!reads_in_bf16(&reader, 0))
            continue;
        node operand = *reader.in[0];
        operand.attr.type = DTYPE_BF16;
        reader.in[0] = &operand;
        readers[operand.id] += target->accepts_narrow(target->user, &reader);
    }
}

void narrow_values(graph *g, const pass_target *target)
{
    int *readers = target->accepts_narrow ? graph_alloc(g, (size_t)g->count, sizeof *readers) : NULL;
    if (!readers)
        return;
    graph_count_uses(g);
    count_narrow_readers(g, target, readers);
    for (int i = 0; i < g->count; i++) {
        node *n = g->nodes[i];
        bool has_kernel = OPS[n->op].computes && !OPS[n->op].on_host;
        if (!has_kernel || n->tap || readers[i] != n->uses)
            continue;
        node narrowed = *n;
        narrowed.attr.type = DTYPE_BF16;
        if (target->accepts_narrow(target->user, &narrowed))
            n->attr.type = DTYPE_BF16;
    }
}
