/* A product that is repeated on the same values is computed once. The flow steps of SmolVLA all project the same cached
 * keys and values. */
#include "graph/pass.h"

/* The products that read a value, as a chain through the old nodes' ids. */
typedef struct {
    const node **first_reader, **next_reader;
} readers;

static bool computes_the_same(const node *a, const node *b)
{
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++)
        if (a->in[slot] != b->in[slot])
            return false;
    return a->weights == b->weights && is_plain_linear(a) && is_plain_linear(b);
}

static const node *find_earlier(const readers *r, const node *n)
{
    const node *earlier = r->first_reader[n->in[0]->id];
    while (earlier && !computes_the_same(earlier, n))
        earlier = r->next_reader[earlier->id];
    return earlier;
}

static node *visit(graph *g, node *n, void *state)
{
    (void)g;
    const node *earlier = ((const node **)state)[n->id];
    return earlier ? earlier->replacement : NULL;
}

void share_repeats(graph *g, const pass_target *target)
{
    (void)target;
    size_t count = (size_t)g->count;
    readers r = {graph_alloc(g, count, sizeof(node *)), graph_alloc(g, count, sizeof(node *))};
    const node **originals = graph_alloc(g, count, sizeof(node *));
    if (!r.first_reader || !r.next_reader || !originals)
        return;
    for (int i = 0; i < g->count; i++) {
        const node *n = g->nodes[i];
        if (n->op != OP_LINEAR || n->tap)
            continue;
        originals[i] = find_earlier(&r, n);
        if (!originals[i]) {
            r.next_reader[i] = r.first_reader[n->in[0]->id];
            r.first_reader[n->in[0]->id] = n;
        }
    }
    graph_rewrite(g, visit, originals);
}
