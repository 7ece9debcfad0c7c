/* The action expert, which gives the flow its velocity. */
#include "model/flow.h"
#include "model/pi0/pi0.h"

typedef struct {
    builder *b;
    decoder tower;
    decoder_pass pass;
    dense in, out;
    node *modality;   /* may be NULL */
    time_mixer mixer; /* pi0 only */
} expert;

static node *time_conditions(builder *b, node *times)
{
    node *hidden = graph_silu(b->g, apply(b, take_outer(b, "time_mlp_in", times->cols, times->cols), times));
    return graph_silu(b->g, apply(b, take_outer(b, "time_mlp_out", times->cols, times->cols), hidden));
}

static void take_layers(expert *e, pi0_variant variant)
{
    builder *b = e->b;
    const tower_shape *shape = &b->model->shape.towers[TOWER_EXPERT];
    int width = shape->width, action_width = b->model->recipe->actions.padded_width;
    node *times = flow_time_embeddings(b, width);
    e->in = take_outer(b, "action_in_proj", width, action_width);
    e->out = take_outer(b, "action_out_proj", action_width, width);
    if (has_tensor(b->model->weights, "action_modality_embedding.weight"))
        e->modality = take_constant(b, "", "action_modality_embedding.weight", 1, width, 0);
    if (!variant.pi05)
        e->mixer = time_mixer_take(b, "", times);
    e->tower = decoder_take(b, EXPERT, shape, variant.pi05 ? time_conditions(b, times) : NULL);
}

/* For rows that follow the prefix, and see all of it and each other. */
static decoder_pass pass_after(builder *b, const pi0_prefix *prefix, extent rows, const char *positions,
                               const char *segments)
{
    decoder_pass pass = {.mask = prefix->mask, .past = prefix->cache};
    pass.angles = graph_gather(b->g, prefix->rope_table, declare_positions(b, positions, prefix->rows, rows));
    attention_rows attended = {.queries = rows, .past_keys = prefix->rows, .own_keys = rows};
    pass.segments = declare_segments(b, segments, per_request(1), attended);
    return pass;
}

/* pi0's state row sees neither the actions nor the time, so it runs once and joins the prefix. */
static void append_state_row(const expert *e, pi0_prefix *prefix)
{
    builder *b = e->b;
    const tower_shape *shape = e->tower.shape;
    node *row = apply(b, take_outer(b, "state_proj", shape->width, prefix->state->cols), prefix->state);
    decoder_pass pass = pass_after(b, prefix, row->rows, "state_positions", "state_segments");
    pass.kept = graph_alloc(b->g, (size_t)shape->layers, sizeof *pass.kept);
    decoder_run(b, &e->tower, &pass, row);
    if (b->g->failed)
        return;

    kv_cache *cache = prefix->cache;
    joiner with_state = declare_joiner(b, "cache_order", (node *[]){cache[0].k, pass.kept[0].k}, 2);
    for (int i = 0; i < shape->layers; i++) {
        cache[i].k = join_rows(b, with_state, (node *[]){cache[i].k, pass.kept[i].k});
        cache[i].v = join_rows(b, with_state, (node *[]){cache[i].v, pass.kept[i].v});
    }
    prefix->rows = cache[0].k->rows;
}

static node *velocity(void *user, step_time time, node *x)
{
    const expert *e = user;
    node *rows = apply(e->b, e->in, x);
    if (e->modality)
        rows = graph_add(e->b->g, rows, e->modality);
    if (e->mixer.in)
        rows = time_mixer_apply(e->b, &e->mixer, time.row, rows);
    decoder_pass pass = e->pass;
    pass.condition = time.row;
    pass.row_conditions = time.rows;
    return apply(e->b, e->out, decoder_run(e->b, &e->tower, &pass, rows));
}

node *pi0_sample(builder *b, pi0_variant variant, pi0_prefix prefix)
{
    expert e = {b};
    take_layers(&e, variant);
    if (!variant.pi05)
        append_state_row(&e, &prefix);
    extent actions = per_request(b->model->recipe->actions.horizon);
    e.pass = pass_after(b, &prefix, actions, "action_positions", "action_segments");
    return flow_sample(b, velocity, &e);
}
