#include "device/plan.h"

#include "base/numbers.h"

const node *node_root(const node *n)
{
    while (n->op == OP_SLICE)
        n = n->in[0];
    return n;
}

size_t view_span(view v, const int *variables)
{
    int rows = extent_value(v.rows, variables);
    size_t elements = rows == 0 ? 0 : (size_t)(rows - 1) * (size_t)v.stride + (size_t)v.cols;
    return CEIL_DIV(elements * dtype_size(v.type), sizeof(float));
}

const matrix **plan_matrices(const plan *p, const device *d, arena *memory, pirun_error *err)
{
    size_t limit = (size_t)p->graph->matrix_count;
    const matrix **list = arena_alloc(memory, limit + 1, sizeof(matrix *), err);
    bool *listed = arena_alloc(memory, limit, sizeof *listed, err);
    if (!list || !listed)
        return NULL;
    for (int i = 0, count = 0; i < p->launch_count; i++) {
        const matrix *m = p->launches[i].node->weights;
        if (m && p->launches[i].device == d && !listed[m->id]) {
            listed[m->id] = true;
            list[count++] = m;
        }
    }
    return list;
}
