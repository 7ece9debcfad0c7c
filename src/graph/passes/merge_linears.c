/* Linears that read the same value (Q, K and V; gate and up) become one product and a slice each. */
#include "graph/pass.h"

typedef struct {
    node *members[MATRIX_MAX_PARTS];
    int count;
    node *merged;
    int next_col;
} group;

static bool can_merge(const node *n)
{
    return is_plain_linear(n) && n->weights->part_count == 1 &&
           (!n->in[LINEAR_BIAS] || n->in[LINEAR_BIAS]->op == OP_CONSTANT);
}

static bool can_join(const group *siblings, const matrix *m)
{
    if (siblings->count == 0)
        return true;
    const matrix *first = siblings->members[0]->weights;
    bool same_scale = m->column_scale && first->column_scale
                          ? memcmp(m->column_scale, first->column_scale, (size_t)m->cols * sizeof(float)) == 0
                          : m->column_scale == first->column_scale;
    return siblings->count < MATRIX_MAX_PARTS && m->type == first->type && m->first_col == first->first_col &&
           same_scale;
}

static node *stack_biases(graph *g, const group *siblings, int cols)
{
    float *values = NULL;
    for (int i = 0, col = 0; i < siblings->count; col += siblings->members[i++]->cols) {
        const node *bias = siblings->members[i]->in[LINEAR_BIAS];
        if (bias && !values)
            values = graph_alloc(g, (size_t)cols, sizeof *values);
        if (bias && values)
            memcpy(values + col, bias->data, (size_t)bias->cols * sizeof *values);
    }
    return values ? graph_constant(g, NULL, 1, cols, values) : NULL;
}

static node *merge(graph *g, const group *siblings, node *x)
{
    matrix stacked = *siblings->members[0]->weights;
    stacked.part_count = siblings->count;
    for (int i = 0; i < siblings->count; i++)
        stacked.parts[i] = siblings->members[i]->weights->parts[0];
    const matrix *weights = graph_matrix(g, stacked);
    node *merged = graph_linear(g, x, weights, stack_biases(g, siblings, weights->rows));
    merged->uses = siblings->count;
    return merged;
}

typedef struct {
    group **group_of; /* by node id */
    const pass_target *target;
} merger;

/* A value that is read many times over (a cached V) gets a compact copy, which lets the whole product go; but not where
 * the cached K will stay in that product too (see fuse_rope.c). A watcher sees only what a kernel writes. */
static bool needs_own_copy(const node *n, const pass_target *target)
{
    bool keeps_keys = target->accepts_bf16_form && target->precision_of(target->user, n) == PRECISION_BF16;
    return n->tap || (n->uses > 2 && !keeps_keys);
}

static node *visit(graph *g, node *n, void *state)
{
    const merger *m = state;
    group *siblings = m->group_of[n->id];
    if (!siblings || siblings->count < 2)
        return NULL;
    if (!siblings->merged)
        siblings->merged = merge(g, siblings, n->in[0]);
    siblings->next_col += n->cols;
    node *slice = graph_slice_cols(g, siblings->merged, siblings->next_col - n->cols, n->cols);
    return needs_own_copy(n, m->target) ? graph_mul(g, slice, graph_filled(g, n->cols, 1)) : slice;
}

void merge_linears(graph *g, const pass_target *target)
{
    group *readers_of = graph_alloc(g, (size_t)g->count, sizeof *readers_of);
    group **group_of = graph_alloc(g, (size_t)g->count, sizeof(group *));
    if (!readers_of || !group_of)
        return;
    for (int i = 0; i < g->count; i++) {
        node *n = g->nodes[i];
        if (can_merge(n) && can_join(&readers_of[n->in[0]->id], n->weights)) {
            group_of[i] = &readers_of[n->in[0]->id];
            group_of[i]->members[group_of[i]->count++] = n;
        }
    }
    graph_rewrite(g, visit, &(merger){group_of, target});
}
