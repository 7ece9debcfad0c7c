#include "compiler/executable.h"

#include "base/platform.h"
#include "compiler/memory_plan.h"

#include <math.h>

bool executable_load(executable *x, unsigned split, arena *memory, pirun_error *err)
{
    if (!executable_schedule(x, split, memory, err))
        return false;
    for (int i = 0; i < x->device_count; i++) {
        x->prepared[i] = x->devices[i]->info.backend->prepare(x->devices[i], &x->plan, memory, err);
        if (!x->prepared[i])
            return false;
    }
    return true;
}

execution *execution_open(const executable *x, bool replay, arena *memory, pirun_error *err)
{
    execution *e = arena_alloc(memory, 1, sizeof *e, err);
    if (!e)
        return NULL;
    e->executable = x;
    e->host = pages_alloc_in(memory, x->plan.work_floats * sizeof(float), err);
    e->step_seconds = arena_alloc(memory, (size_t)x->step_count, sizeof(double), err);
    if (!e->host || !e->step_seconds)
        return NULL;
    for (int i = 0; i < x->device_count; i++) {
        const device_info *info = &x->devices[i]->info;
        e->queues[i] = info->backend->open_queue(x->prepared[i], e->host, replay && info->replays, memory, err);
        if (!e->queues[i])
            return NULL;
    }
    return e;
}

float *execution_input(const execution *e, const char *name)
{
    const plan *p = &e->executable->plan;
    for (int i = 0; i < p->graph->count; i++)
        if (p->graph->nodes[i]->op == OP_INPUT && text_equal(p->graph->nodes[i]->name, name))
            return e->host + p->views[i].offset;
    return NULL;
}

void execution_set_variables(execution *e, const int *variables)
{
    for (int i = 0; i < GRAPH_VARIABLES; i++)
        memcpy(e->host + i, &(int32_t){variables[i]}, sizeof(int32_t));
}

static void show_tap(const execution *e, const node *n, const int *variables)
{
    view v = e->executable->plan.views[n->id];
    if (e->watch)
        e->watch(e->watch_user, n->tap, execution_value(e, v), extent_value(v.rows, variables), v.cols,
                 (size_t)v.stride);
}

static size_t floats_to_copy(const plan *p, const step *s, const int *variables)
{
    if (!s->ends_with)
        return s->count;
    view last = p->views[s->ends_with->id];
    return last.offset + view_span(last, variables) - s->first;
}

bool execution_step(execution *e, const step *s, const int *variables, pirun_error *err)
{
    const device_info *info = &e->executable->devices[s->place]->info;
    const backend *b = info->backend;
    queue *q = e->queues[s->place];
    bool ok = true;
    if (s->kind == STEP_WATCH)
        show_tap(e, s->node, variables);
    else if (s->kind == STEP_RUN)
        ok = b->run(q, (int)s->first, (int)s->count, variables, err);
    else if (!info->runs_on_host && s->kind == STEP_WAIT)
        ok = b->synchronize(q, err);
    else if (!info->runs_on_host)
        ok = b->copy(q, s->kind == STEP_UPLOAD ? COPY_TO_DEVICE : COPY_TO_HOST, s->first,
                     floats_to_copy(&e->executable->plan, s, variables), !info->async_copies, err);
    if (!ok && !info->runs_on_host)
        b->synchronize(q, &(pirun_error){0}); /* earlier copies may still be using the host's memory */
    return ok;
}

bool execution_run(execution *e, const int *variables, pirun_error *err)
{
    const plan *p = &e->executable->plan;
    for (size_t i = p->input_floats; i < p->io_floats; i++)
        e->host[i] = NAN; /* so that a driver that silently does nothing cannot give the last call's results */
    execution_set_variables(e, variables);
    double start = platform_seconds();
    for (int i = 0; i < e->executable->step_count; i++) {
        if (!execution_step(e, &e->executable->steps[i], variables, err))
            return false;
        double end = platform_seconds();
        e->step_seconds[i] = end - start;
        start = end;
    }
    return true;
}

const float *execution_value(const execution *e, view v)
{
    return (v.region == REGION_WORK ? e->host : e->executable->plan.constants) + v.offset;
}

void execution_read(const execution *e, int output, const int *variables, float *into)
{
    const plan *p = &e->executable->plan;
    view v = p->views[p->graph->outputs[output]->id];
    size_t cols = (size_t)v.cols;
    const char *values = (const char *)execution_value(e, v);
    for (size_t row = 0; row < (size_t)extent_value(v.rows, variables); row++)
        dtype_widen(v.type, values + row * (size_t)v.stride * dtype_size(v.type), cols, into + row * cols);
}

/* A device's fresh memory may still hold the right results of an earlier try, so its outputs start as NaN. */
static bool spoil_outputs(execution *e, pirun_error *err)
{
    const plan *p = &e->executable->plan;
    for (size_t i = p->input_floats; i < p->io_floats; i++)
        e->host[i] = NAN;
    for (int place = 0; place < e->executable->device_count; place++) {
        step upload = {STEP_UPLOAD, place, p->input_floats, p->io_floats - p->input_floats};
        if (!execution_step(e, &upload, p->graph->limits, err) ||
            !execution_step(e, &(step){STEP_WAIT, place}, p->graph->limits, err))
            return false;
    }
    return true;
}

/* A kernel that leaves its state wrong shows that only in its next launch. */
static int runs_needed(const executable *x)
{
    for (const launch *l = x->plan.launches; l < x->plan.launches + x->plan.launch_count; l++)
        if (l->node->op == OP_ATTENTION && l->device->info.attention_has_state)
            return 2;
    return 1;
}

bool executable_run_once(executable *x, const float *const *inputs, float *const *outputs, arena *memory,
                         pirun_error *err)
{
    const graph *g = x->plan.graph;
    execution *e = executable_load(x, 0, memory, err) ? execution_open(x, false, memory, err) : NULL;
    if (!e)
        return false;
    for (int i = 0; i < g->count; i++)
        if (g->nodes[i]->op == OP_INPUT)
            memcpy(e->host + x->plan.views[i].offset, *inputs++,
                   view_span(x->plan.views[i], g->limits) * sizeof(float));
    for (int run = 0; run < runs_needed(x); run++)
        if (!spoil_outputs(e, err) || !execution_run(e, g->limits, err))
            return false;
    for (int i = 0; i < g->output_count; i++)
        execution_read(e, i, g->limits, outputs[i]);
    return true;
}

bool run_graph_once(const graph *g, const device *d, int variant, const float *const *inputs, float *const *outputs,
                    pirun_error *err)
{
    arena memory = {0};
    executable x = {0};
    bool ok = plan_build(g, true, &memory, &x.plan, err);
    for (int i = 0; ok && i < x.plan.launch_count; i++) {
        x.plan.launches[i].device = d;
        x.plan.launches[i].variant = variant;
    }
    ok = ok && executable_run_once(&x, inputs, outputs, &memory, err);
    arena_free(&memory);
    return ok;
}
