/* Moves RoPE into the bfloat16 linear that makes the queries and keys, where the device has such a kernel. Those must
 * be its first columns, as they are once Q, K and V are merged. */
#include "graph/pass.h"

/* The columns of a linear that one rope turns. */
typedef struct {
    node *linear; /* NULL if the rope reads something else */
    int first_col;
} window;

static window window_of(const node *rope)
{
    node *x = rope->in[0];
    if (rope->tap || x->uses != 1 || x->tap)
        return (window){0};
    window w = x->op == OP_SLICE ? (window){x->in[0], x->attr.first_col} : (window){x, 0};
    bool is_open = is_plain_linear(w.linear) && w.linear->attr.precision == PRECISION_BF16 && !w.linear->tap;
    return is_open && extent_equal(w.linear->rows, rope->rows) ? w : (window){0};
}

/* What a linear would become, with the ropes found so far. */
typedef struct {
    node *angles;
    int cols, ropes;
    int later_readers; /* slices that lie past those columns */
} rotation;

static void add_rope(rotation *r, window w, const node *rope)
{
    node *angles = rope->in[1];
    bool continues = w.first_col == r->cols && (!r->angles || r->angles == angles);
    if (!continues || angles->id > w.linear->id || w.linear->cols % angles->cols != 0)
        return;
    r->angles = angles;
    r->cols += rope->cols;
    r->ropes++;
}

/* `rotations` is by the linear's id. */
static void find_rotations(const graph *g, rotation *rotations)
{
    for (int i = 0; i < g->count; i++) {
        window w = g->nodes[i]->op == OP_ROPE ? window_of(g->nodes[i]) : (window){0};
        if (w.linear)
            add_rope(&rotations[w.linear->id], w, g->nodes[i]);
    }
    for (int i = 0; i < g->count; i++) {
        const node *n = g->nodes[i];
        if (n->op == OP_SLICE && n->attr.first_col >= rotations[n->in[0]->id].cols)
            rotations[n->in[0]->id].later_readers++;
    }
}

static void rotate_in_linear(node *linear, const rotation *r, const pass_target *target)
{
    if (r->ropes == 0 || r->ropes + r->later_readers != linear->uses) /* else some reader wants them unrotated */
        return;
    node fused = *linear;
    fused.in[LINEAR_ANGLES] = r->angles;
    fused.attr.rotated_cols = r->cols;
    if (target->accepts_bf16_form(target->user, &fused))
        *linear = fused;
}

static node *drop_fused_rope(graph *g, node *n, void *state)
{
    (void)g;
    return ((const bool *)state)[n->id] ? n->in[0] : NULL;
}

/* Only the ropes that a linear took in do. */
static bool reads_rotated_cols(const node *n)
{
    const node *x = n->in[0];
    return x->op == OP_SLICE ? x->attr.first_col < x->in[0]->attr.rotated_cols : x->attr.rotated_cols > 0;
}

void fuse_rope(graph *g, const pass_target *target)
{
    if (!target->accepts_bf16_form)
        return;
    rotation *rotations = graph_alloc(g, (size_t)g->count, sizeof *rotations);
    bool *is_fused = graph_alloc(g, (size_t)g->count, sizeof *is_fused);
    if (!rotations || !is_fused)
        return;
    graph_count_uses(g);
    find_rotations(g, rotations);
    for (int i = 0; i < g->count; i++)
        rotate_in_linear(g->nodes[i], &rotations[i], target);
    for (int i = 0; i < g->count; i++)
        is_fused[i] = g->nodes[i]->op == OP_ROPE && reads_rotated_cols(g->nodes[i]);
    graph_rewrite(g, drop_fused_rope, is_fused);
}
