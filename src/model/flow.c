/* The flow-matching head: Euler steps from noise at t = 1 to actions at t = 0, with the expert giving the velocity. */
#include "model/builder.h"

#include <math.h>

typedef struct {
    builder *b;
    const recipe *recipe;
    gemma expert;
    gemma_pass pass;
    dense in, out;
    node *modality;            /* may be NULL */
    dense mix_in, mix_out;     /* pi0 mixes the time into each row; mix_in's bias has a row for each time */
    node *free, *held;         /* NULL unless the policy was trained with an action prefix */
    node *away, *pull, *gains; /* for guidance; `away` is minus the previous chunk */
} flow;

float model_time(const recipe_sampling *sampling, int step)
{
    double dt = -1.0 / sampling->steps;
    if (sampling->time == TIME_DIRECT)
        return (float)(1 + step * dt);
    float t = 1;
    for (int i = 0; i < step; i++)
        t += (float)dt;
    return t;
}

double model_guidance_gain(const recipe_sampling *sampling, int step)
{
    double t = model_time(sampling, step);
    return step == 0 ? recipe_most_guidance(sampling) : (t * t + (1 - t) * (1 - t)) / (t * (1 - t));
}

/* Row 0 is for t = 0, which the rows of an action prefix have. Row 1 + s is for step s. */
static node *time_embeddings(graph *g, const recipe_sampling *sampling, int width)
{
    int rows = 1 + sampling->steps, half = width / 2;
    float *table = graph_alloc(g, (size_t)rows * (size_t)width, sizeof *table);
    for (int row = 0; table && row < rows; row++) {
        double t = row == 0 ? 0 : model_time(sampling, row - 1);
        for (int i = 0; i < half; i++) {
            double period = sampling->min_period * pow(sampling->max_period / sampling->min_period, i / (half - 1.0));
            table[(size_t)row * (size_t)width + (size_t)i] = (float)sin(2 * PI * t / period);
            table[(size_t)row * (size_t)width + (size_t)(half + i)] = (float)cos(2 * PI * t / period);
        }
    }
    return graph_constant(g, "time_embedding", rows, width, table);
}

static dense take_outer(builder *b, const char *name, int rows, int cols)
{
    return sensitive(b, take_dense(b, "", name, rows, cols));
}

static node *scaled(graph *g, node *x, float factor)
{
    return graph_mul(g, x, graph_filled(g, x->cols, factor));
}

static node *time_conditions(builder *b, node *times)
{
    node *hidden = graph_silu(b->g, apply(b, take_outer(b, "time_mlp_in", times->cols, times->cols), times));
    return graph_silu(b->g, apply(b, take_outer(b, "time_mlp_out", times->cols, times->cols), hidden));
}

/* The layer reads [action, time], so its second half gives a bias for the first. */
static void take_time_mixer(flow *f, node *times)
{
    graph *g = f->b->g;
    int width = times->cols;
    dense whole = take_outer(f->b, "action_time_mlp_in", width, 2 * width);
    matrix half = *whole.weights;
    half.cols = width;
    f->mix_in.weights = graph_matrix(g, half);
    half.first_col = width;
    f->mix_in.bias = graph_linear(g, times, graph_matrix(g, half), whole.bias);
    f->mix_out = take_outer(f->b, "action_time_mlp_out", width, width);
}

/* pi0's state row sees neither the actions nor the time, so it runs once and joins the cache. */
static void append_state_row(flow *f, gemma_cache *cache, node *angles)
{
    graph *g = f->b->g;
    const tower_shape *shape = f->expert.shape;
    node *state = graph_input(g, "state", (extent){.fixed = 1}, f->recipe->state.padded_width);
    gemma_pass pass = {.angles = angles, .mask = f->pass.mask, .past = cache};
    pass.kept = graph_alloc(g, (size_t)shape->layers, sizeof *pass.kept);
    gemma_run(f->b, &f->expert, &pass, apply(f->b, take_outer(f->b, "state_proj", shape->width, state->cols), state));
    for (int i = 0; i < shape->layers && !g->failed; i++) {
        cache[i].k = graph_concat(g, cache[i].k, pass.kept[i].k);
        cache[i].v = graph_concat(g, cache[i].v, pass.kept[i].v);
    }
}

static void declare_chunking(flow *f, const node *noise)
{
    graph *g = f->b->g;
    node *previous = graph_input(g, "previous", noise->rows, noise->cols);
    if (f->recipe->sampling.max_delay > 0) {
        f->free = graph_input(g, "free", noise->rows, noise->cols);
        f->held = graph_add(g, previous, scaled(g, graph_mul(g, previous, f->free), -1));
    }
    f->away = scaled(g, previous, -1);
    f->pull = graph_input(g, "pull", noise->rows, noise->cols);
    f->gains = graph_input(g, "guidance", (extent){.fixed = f->recipe->sampling.steps}, noise->cols);
}

static node *velocity(flow *f, int step, node *x)
{
    graph *g = f->b->g;
    gemma_pass pass = f->pass;
    pass.time = 1 + step;
    if (f->free)
        pass.row_times = scaled(g, graph_slice_cols(g, f->free, 0, 1), (float)pass.time);
    node *rows = apply(f->b, f->in, x);
    if (f->modality)
        rows = graph_add(g, rows, f->modality);
    if (f->mix_in.weights) {
        rows = graph_linear(g, rows, f->mix_in.weights, graph_slice_rows(g, f->mix_in.bias, pass.time, 1));
        rows = apply(f->b, f->mix_out, graph_silu(g, rows));
    }
    return apply(f->b, f->out, gemma_run(f->b, &f->expert, &pass, rows));
}

/* v + gain * pull * ((x - t v) - previous): steers the chunk's likely end towards the previous chunk. */
static node *guide(const flow *f, int step, node *x, node *v)
{
    graph *g = f->b->g;
    node *end = graph_add(g, x, scaled(g, v, -model_time(&f->recipe->sampling, step)));
    node *miss = graph_mul(g, graph_add(g, end, f->away), f->pull);
    return graph_add(g, v, graph_mul(g, miss, graph_slice_rows(g, f->gains, step, 1)));
}

static node *hold_prefix(const flow *f, node *x)
{
    return f->free ? graph_add(f->b->g, graph_mul(f->b->g, x, f->free), f->held) : x;
}

static void take_layers(flow *f)
{
    builder *b = f->b;
    const model_shape *shape = &b->model->shape;
    int width = shape->towers[TOWER_EXPERT].width;
    node *times = time_embeddings(b->g, &f->recipe->sampling, width);
    f->in = take_outer(b, "action_in_proj", width, f->recipe->actions.padded_width);
    f->out = take_outer(b, "action_out_proj", f->recipe->actions.padded_width, width);
    if (has_tensor(b->model->weights, "action_modality_embedding.weight"))
        f->modality = take_constant(b, "", "action_modality_embedding.weight", 1, width, 0);
    if (!shape->pi05)
        take_time_mixer(f, times);
    f->expert = gemma_take(b, EXPERT, &shape->towers[TOWER_EXPERT], shape->pi05 ? time_conditions(b, times) : NULL);
}

node *flow_sample(builder *b, gemma_cache *prefix, node *mask, node *rope_table)
{
    graph *g = b->g;
    const recipe *r = b->model->recipe;
    flow f = {.b = b, .recipe = r, .pass = {.mask = mask, .past = prefix}};
    take_layers(&f);

    int horizon = r->actions.horizon, state_rows = b->model->shape.pi05 ? 0 : 1;
    node *positions = graph_input(g, "suffix_positions", (extent){.fixed = state_rows + horizon}, 1);
    node *angles = graph_gather(g, rope_table, positions);
    f.pass.angles = state_rows ? graph_slice_rows(g, angles, state_rows, horizon) : angles;
    if (state_rows)
        append_state_row(&f, prefix, graph_slice_rows(g, angles, 0, state_rows));

    node *x = graph_input(g, "noise", (extent){.fixed = horizon}, r->actions.padded_width);
    declare_chunking(&f, x);
    x = hold_prefix(&f, x);
    for (int step = 0; step < r->sampling.steps && !g->failed; step++) {
        node *v = guide(&f, step, x, velocity(&f, step, x));
        x = hold_prefix(&f, graph_add(g, x, scaled(g, v, (float)(-1.0 / r->sampling.steps))));
    }
    return x;
}
