#include "compiler/memory_plan.h"

#include "base/numbers.h"

enum { CACHE_LINE_FLOATS = 16 };

typedef struct {
    size_t start, end;
    int last_use; /* the launch after which it is free */
} block;

static view shaped_view(const node *n, region where, bool padded)
{
    int lines = CEIL_DIV(n->cols, CACHE_LINE_FLOATS);
    bool pads = padded && lines > 1 && n->attr.type == DTYPE_F32;
    int stride = pads ? (lines | 1) * CACHE_LINE_FLOATS : n->cols;
    return (view){.region = where, .stride = stride, .cols = n->cols, .rows = n->rows, .type = (dtype)n->attr.type};
}

static size_t room_for(const plan *p, view v)
{
    size_t elements = (size_t)extent_value(v.rows, p->graph->limits) * (size_t)v.stride;
    return ROUND_UP(CEIL_DIV(elements * dtype_size(v.type), sizeof(float)), PLAN_ALIGNMENT);
}

static void place_at_end(plan *p, const node *n, region where, size_t *end)
{
    view *v = &p->views[n->id];
    if (v->cols > 0)
        return;
    *v = shaped_view(n, where, false);
    v->offset = *end;
    *end += room_for(p, *v);
}

static bool place_constants(plan *p, arena *memory, pirun_error *err)
{
    const graph *g = p->graph;
    for (int i = 0; i < g->count; i++)
        if (g->nodes[i]->op == OP_CONSTANT)
            place_at_end(p, g->nodes[i], REGION_CONSTANTS, &p->constant_floats);
    float *values = arena_alloc(memory, p->constant_floats, sizeof *values, err);
    for (int i = 0; values && i < g->count; i++)
        if (g->nodes[i]->op == OP_CONSTANT)
            memcpy(values + p->views[i].offset, g->nodes[i]->data, view_span(p->views[i], g->limits) * sizeof *values);
    p->constants = values;
    return values != NULL;
}

/* Together, so that one copy takes them each way. */
static void place_inputs_and_outputs(plan *p)
{
    const graph *g = p->graph;
    p->input_floats = PLAN_ALIGNMENT;
    for (int i = 0; i < g->count; i++)
        if (g->nodes[i]->op == OP_INPUT || OPS[g->nodes[i]->op].on_host)
            place_at_end(p, g->nodes[i], REGION_WORK, &p->input_floats);
    p->io_floats = p->input_floats;
    for (int i = 0; i < g->output_count; i++)
        place_at_end(p, node_root(g->outputs[i]), REGION_WORK, &p->io_floats);
}

static void list_launches(plan *p, bool on_host)
{
    for (int i = 0; i < p->graph->count; i++) {
        const node *n = p->graph->nodes[i];
        if (OPS[n->op].computes && OPS[n->op].on_host == on_host)
            p->launches[p->launch_count++] = (launch){.node = n};
    }
}

/* Takes the first gap among the blocks still in use at launch `now`, which are kept in order. */
static size_t first_fit(block *live, int *count, int now, size_t floor, size_t size, int last_use)
{
    int kept = 0, at = 0;
    for (int i = 0; i < *count; i++)
        if (live[i].last_use >= now)
            live[kept++] = live[i];
    size_t start = floor;
    for (; at < kept && live[at].start < start + size; at++)
        start = live[at].end;
    memmove(live + at + 1, live + at, (size_t)(kept - at) * sizeof *live);
    live[at] = (block){start, start + size, last_use};
    *count = kept + 1;
    return start;
}

static void place_by_lifetime(plan *p, bool padded, int *last_use, block *live)
{
    for (int i = 0; i < p->launch_count; i++)
        for (int slot = 0; slot < NODE_MAX_INPUTS; slot++)
            if (p->launches[i].node->in[slot])
                last_use[node_root(p->launches[i].node->in[slot])->id] = i;
    p->work_floats = p->io_floats;
    for (int i = 0, live_count = 0; i < p->launch_count; i++) {
        const node *n = p->launches[i].node;
        view *v = &p->views[n->id];
        if (v->cols > 0)
            continue;
        *v = shaped_view(n, REGION_WORK, padded);
        v->offset = first_fit(live, &live_count, i, p->io_floats, room_for(p, *v), last_use[n->id]);
        p->work_floats = MAX(p->work_floats, v->offset + room_for(p, *v));
    }
}

static void resolve_operands(plan *p)
{
    for (int i = 0; i < p->graph->count; i++) {
        const node *n = p->graph->nodes[i];
        if (n->op == OP_SLICE) {
            view whole = p->views[n->in[0]->id];
            size_t skipped = (size_t)n->attr.first_row * (size_t)whole.stride + (size_t)n->attr.first_col;
            size_t start = whole.offset + skipped * dtype_size(whole.type) / sizeof(float);
            p->views[i] = (view){whole.region, start, whole.stride, n->cols, n->rows, whole.type};
        }
    }
    for (launch *l = p->launches; l < p->launches + p->launch_count; l++) {
        l->out = p->views[l->node->id];
        for (int slot = 0; slot < NODE_MAX_INPUTS; slot++)
            if (l->node->in[slot])
                l->in[slot] = p->views[l->node->in[slot]->id];
    }
}

bool plan_build(const graph *g, bool padded, arena *memory, plan *p, pirun_error *err)
{
    size_t count = (size_t)g->count;
    *p = (plan){.graph = g};
    p->views = arena_alloc(memory, count, sizeof *p->views, err);
    p->launches = arena_alloc(memory, count, sizeof *p->launches, err);
    int *last_use = arena_alloc(memory, count, sizeof *last_use, err);
    block *live = arena_alloc(memory, count, sizeof *live, err);
    if (!p->views || !p->launches || !last_use || !live || !place_constants(p, memory, err))
        return false;
    list_launches(p, true);
    list_launches(p, false);
    place_inputs_and_outputs(p);
    place_by_lifetime(p, padded, last_use, live);
    resolve_operands(p);
    return true;
}
