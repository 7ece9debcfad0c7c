/* Turns launches into steps. Every copy between host and device is decided here, before the first call. */
#include "compiler/executable.h"

typedef struct {
    executable *x;
    arena *memory;
    pirun_error *err;
    bool failed;
    bool *on_host, *on_device; /* by node id: where its value is current */
    int remote;                /* the place of the device with memory of its own, once it has work */
    bool pending;              /* it may still be reading or writing the host's memory */
} scheduler;

static void add_step(scheduler *s, step next)
{
    executable *x = s->x;
    step *steps = s->failed ? NULL : arena_grow(s->memory, x->steps, (size_t)x->step_count, sizeof next, s->err);
    s->failed = !steps;
    if (steps) {
        steps[x->step_count++] = next;
        x->steps = steps;
    }
    if (next.place == s->remote)
        s->pending = next.kind != STEP_WAIT && next.kind != STEP_WATCH;
}

static int place_of(executable *x, const device *d)
{
    int place = 0;
    while (place < x->device_count && x->devices[place] != d)
        place++;
    x->devices[place] = d;
    x->device_count += place == x->device_count;
    return place;
}

static void wait_for_device(scheduler *s, const node *n)
{
    if (s->pending)
        add_step(s, (step){STEP_WAIT, s->remote, .node = n});
}

static void bring(scheduler *s, const node *value, bool to_host, const node *reader)
{
    const plan *p = &s->x->plan;
    const node *root = node_root(value);
    bool *current = to_host ? s->on_host : s->on_device;
    if (root->op == OP_CONSTANT || current[root->id])
        return;
    view v = p->views[root->id];
    add_step(s, (step){to_host ? STEP_DOWNLOAD : STEP_UPLOAD, s->remote, v.offset, view_span(v, p->graph->limits),
                       reader, root});
    current[root->id] = true;
}

/* Smaller inputs cost less to copy whole than a second copy does. */
static bool has_room_to_skip(const plan *p, const node *n)
{
    enum { LARGE_FLOATS = 1 << 18 };
    bool from_host = n->op == OP_INPUT || OPS[n->op].on_host;
    return from_host && !extent_is_fixed(n->rows) && view_span(p->views[n->id], p->graph->limits) >= LARGE_FLOATS;
}

/* The host's own launches come first, so their results go along with the inputs. Copies leave out the unused rows of
 * large values, or a lone request would pay for a whole batch. */
static void start_device(scheduler *s, int place, const node *reader)
{
    const plan *p = &s->x->plan;
    s->remote = place;
    size_t start = 0;
    for (int i = 0; i < p->graph->count; i++) {
        if (!has_room_to_skip(p, p->graph->nodes[i]))
            continue;
        size_t end = p->views[i].offset + view_span(p->views[i], p->graph->limits);
        add_step(s, (step){STEP_UPLOAD, place, start, end - start, reader, p->graph->nodes[i]});
        start = end;
    }
    add_step(s, (step){STEP_UPLOAD, place, start, p->input_floats - start, reader});
    for (int i = 0; i < p->graph->count; i++)
        s->on_device[i] = s->on_host[i] && p->views[i].offset < p->input_floats;
}

static bool timed_apart(const node *a, const node *b, unsigned split)
{
    return split & SPLIT_LAUNCHES || (split & SPLIT_STAGES && a->stage != b->stage);
}

static void add_launch(scheduler *s, int index, unsigned split)
{
    executable *x = s->x;
    const launch *l = &x->plan.launches[index];
    const node *n = l->node;
    int place = place_of(x, l->device);
    bool on_host = l->device->info.runs_on_host, cut = index > 0 && timed_apart(l[-1].node, n, split);
    if (cut)
        wait_for_device(s, l[-1].node);
    if (!on_host && s->remote < 0)
        start_device(s, place, n);
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++)
        if (n->in[slot])
            bring(s, n->in[slot], on_host, n);
    if (on_host) /* even if it needs nothing from the device: its result may reuse memory that a copy still reads */
        wait_for_device(s, n);

    step *last = x->step_count > 0 ? &x->steps[x->step_count - 1] : NULL;
    if (last && !cut && last->kind == STEP_RUN && last->place == place)
        last->count++;
    else
        add_step(s, (step){STEP_RUN, place, (size_t)index, 1, n});
    (on_host ? s->on_host : s->on_device)[n->id] = true;
    if (n->tap && split & SPLIT_TAPS) {
        bring(s, n, true, n);
        wait_for_device(s, n);
        add_step(s, (step){STEP_WATCH, place, .node = n});
    }
}

bool executable_schedule(executable *x, unsigned split, arena *memory, pirun_error *err)
{
    const graph *g = x->plan.graph;
    scheduler s = {x, memory, err, .remote = -1};
    x->steps = NULL;
    x->step_count = 0;
    s.on_host = arena_alloc(memory, (size_t)g->count, sizeof(bool), err);
    s.on_device = arena_alloc(memory, (size_t)g->count, sizeof(bool), err);
    if (!s.on_host || !s.on_device)
        return false;
    for (int i = 0; i < g->count; i++)
        s.on_host[i] = g->nodes[i]->op == OP_INPUT;
    for (int i = 0; i < x->plan.launch_count; i++)
        add_launch(&s, i, split);
    for (int i = 0; i < g->output_count; i++)
        bring(&s, g->outputs[i], true, g->outputs[i]);
    if (g->output_count > 0)
        wait_for_device(&s, g->outputs[0]);
    return !s.failed;
}
