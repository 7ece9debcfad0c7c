#include "model/flow.h"

#include <math.h>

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

bool flow_check_width(int width, pirun_error *err)
{
    return (width % 2 == 0 && width >= 4) ||
           fail(err, PIRUN_BAD_FILE, "the expert's width of %d cannot hold the time's sines and cosines", width);
}

void model_embed_time(const recipe_sampling *sampling, double t, int width, float *into)
{
    int half = width / 2;
    for (int i = 0; i < half; i++) {
        double period = sampling->min_period * pow(sampling->max_period / sampling->min_period, i / (half - 1.0));
        into[i] = (float)sin(2 * PI * t / period);
        into[half + i] = (float)cos(2 * PI * t / period);
    }
}

node *flow_time_embeddings(builder *b, int width)
{
    graph *g = b->g;
    const recipe_sampling *sampling = &b->model->recipe->sampling;
    int rows = b->model->single_step ? 1 : 1 + sampling->steps;
    float *table = graph_alloc(g, (size_t)rows * (size_t)width, sizeof *table);
    for (int row = 0; table && row < rows; row++)
        model_embed_time(sampling, row == 0 ? 0 : model_time(sampling, row - 1), width, table + (size_t)row * width);
    node *known = graph_constant(g, "time_embedding", rows, width, table);
    return b->model->single_step ? graph_concat(g, known, declare_input(b, INPUT_TIME)) : known;
}

/* The first layer reads [row, time], so its second half gives a bias for the first. */
time_mixer time_mixer_take(builder *b, const char *scope, node *times)
{
    int width = times->cols;
    dense whole = sensitive(b, take_dense(b, scope, "action_time_mlp_in", width, 2 * width));
    matrix half = *whole.weights;
    half.cols = width;
    time_mixer mixer = {.in = graph_matrix(b->g, half)};
    half.first_col = width;
    mixer.in_biases = graph_linear(b->g, times, graph_matrix(b->g, half), whole.bias);
    mixer.out = sensitive(b, take_dense(b, scope, "action_time_mlp_out", width, width));
    return mixer;
}

node *time_mixer_apply(builder *b, const time_mixer *mixer, int time_row, node *rows)
{
    node *bias = graph_slice_rows(b->g, mixer->in_biases, time_row, 1);
    node *hidden = graph_silu(b->g, graph_linear(b->g, rows, mixer->in, bias));
    return apply(b, mixer->out, hidden);
}

/* ---- The steps ---- */

typedef struct {
    graph *g;
    const recipe_sampling *sampling;
    node *free, *held;         /* NULL unless the policy was trained with an action prefix */
    node *away, *pull, *gains; /* for guidance; `away` is minus the previous chunk */
    node *schedule;            /* NULL unless there is a single step */
} flow;

static node *scaled(graph *g, node *x, float factor)
{
    return graph_mul(g, x, graph_filled(g, x->cols, factor));
}

static node *scale_by_negative_time(const flow *f, int step, node *v)
{
    if (f->schedule)
        return graph_mul(f->g, v, graph_slice_cols(f->g, f->schedule, 0, v->cols));
    return scaled(f->g, v, -model_time(f->sampling, step));
}

static node *scale_by_step_length(const flow *f, node *v)
{
    if (f->schedule)
        return graph_mul(f->g, v, graph_slice_cols(f->g, f->schedule, v->cols, v->cols));
    return scaled(f->g, v, (float)(-1.0 / f->sampling->steps));
}

static void declare_chunking(builder *b, flow *f)
{
    node *previous = declare_input(b, INPUT_PREVIOUS);
    if (f->sampling->max_delay > 0) {
        f->free = declare_input(b, INPUT_FREE);
        node *free_part = graph_mul(f->g, previous, f->free);
        f->held = graph_add(f->g, previous, scaled(f->g, free_part, -1));
    }
    f->away = scaled(f->g, previous, -1);
    f->pull = declare_input(b, INPUT_PULL);
    f->gains = declare_input(b, INPUT_GUIDANCE);
}

static step_time time_at(const flow *f, int step)
{
    step_time time = {.row = 1 + step};
    if (f->free)
        time.rows = scaled(f->g, graph_slice_cols(f->g, f->free, 0, 1), (float)time.row);
    return time;
}

/* v + gain * pull * ((x - t v) - previous): steers the chunk's likely end towards the previous chunk. */
static node *guide(const flow *f, int step, node *x, node *v)
{
    graph *g = f->g;
    node *end = graph_add(g, x, scale_by_negative_time(f, step, v));
    node *miss = graph_mul(g, graph_add(g, end, f->away), f->pull);
    node *gain = graph_slice_cols(g, f->gains, step * x->cols, x->cols);
    return graph_add(g, v, graph_mul(g, miss, gain));
}

static node *hold_prefix(const flow *f, node *x)
{
    return f->free ? graph_add(f->g, graph_mul(f->g, x, f->free), f->held) : x;
}

node *flow_sample(builder *b, velocity_fn *velocity, void *user)
{
    flow f = {b->g, &b->model->recipe->sampling};
    node *x = declare_input(b, INPUT_NOISE);
    declare_chunking(b, &f);
    f.schedule = b->model->single_step ? declare_input(b, INPUT_SCHEDULE) : NULL;
    x = hold_prefix(&f, x);
    for (int step = 0; step < model_unrolled_steps(b->model) && !f.g->failed; step++) {
        node *v = velocity(user, time_at(&f, step), x);
        v = guide(&f, step, x, v);
        x = hold_prefix(&f, graph_add(f.g, x, scale_by_step_length(&f, v)));
    }
    return x;
}
