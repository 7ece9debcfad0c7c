/* The whole network: the prefix's keys and values, and then the expert. */
#include "model/smolvla/smolvla.h"

#include "graph/segment.h"
#include "model/family.h"
#include "model/flow.h"

/* What the expert reads of the prefix. */
typedef struct {
    extent rows;
    kv_cache *cache; /* for each layer of the expert */
    node *mask, *rope_table;
} prefix;

/* The state's row sees all rows, and the others see all but the state's. */
static void write_prefix_segments(const layout_turn *t, float *into)
{
    extent rows = t->input->attended.queries;
    int first = turn_first_row(t, rows), others = turn_rows(t, rows) - 1;
    segment_write((segment){.first_query = first, .queries = others, .first_own = first, .own_keys = others}, into);
    segment_write((segment){.first_query = first + others, .queries = 1, .first_own = first, .own_keys = others + 1},
                  into + SEGMENT_COLS);
}

static segment_table declare_prefix_segments(builder *b, extent rows)
{
    model_input table = {.name = "prefix_segments",
                         .rows = per_request(2),
                         .cols = SEGMENT_COLS,
                         .write = write_prefix_segments,
                         .attended = {.queries = rows}};
    int most = most_in_a_request(b, rows);
    return (segment_table){declare_layout(b, table), .most_queries = most - 1, .most_keys = most};
}

static prefix run_prefix(builder *b, node *rows)
{
    graph *g = b->g;
    const tower_shape *language = &b->model->shape.towers[TOWER_LANGUAGE];
    int positions = most_in_a_request(b, rows->rows) + b->model->recipe->actions.horizon;
    prefix p = {.rows = rows->rows, .rope_table = decoder_rope_table(b, language, positions)};
    p.mask = declare_mask(b, rows->rows);
    p.cache = graph_alloc(g, (size_t)language->layers, sizeof *p.cache);

    decoder_pass pass = {.mask = p.mask, .kept = p.cache, .segments = declare_prefix_segments(b, rows->rows)};
    pass.angles = graph_gather(g, p.rope_table, declare_positions(b, "prefix_positions", (extent){0}, rows->rows));
    decoder tower = decoder_take(b, LANGUAGE, language, NULL);
    decoder_run(b, &tower, &pass, rows);
    if (g->failed)
        return p;

    int read = b->model->shape.towers[TOWER_EXPERT].layers, stride = language->layers / read;
    for (int i = 0, layer = 0; i < read; i++, layer += stride)
        p.cache[i] = p.cache[layer];
    graph_tap(g, p.cache[read - 1].k, "language.keys");
    graph_tap(g, p.cache[read - 1].v, "language.values");
    return p;
}

/* ---- The expert ---- */

typedef struct {
    builder *b;
    decoder tower;
    decoder_pass pass;
    dense in, out;
    time_mixer mixer;
} expert;

static void write_chunk_places(const layout_turn *t, float *into)
{
    count_from(into, 0, turn_rows(t, t->input->rows));
}

/* In a self-attention layer, the actions follow the prefix and see no later action. In a cross-attention layer they
 * count from 0, and see only the prefix. */
static decoder_pass action_pass(builder *b, const prefix *p)
{
    extent actions = per_request(b->model->recipe->actions.horizon);
    decoder_pass pass = {.mask = p->mask, .past = p->cache, .causal = true};
    pass.angles = graph_gather(b->g, p->rope_table, declare_positions(b, "action_positions", p->rows, actions));
    attention_rows after_prefix = {.queries = actions, .past_keys = p->rows, .own_keys = actions};
    pass.segments = declare_segments(b, "action_segments", per_request(1), after_prefix);

    model_input places = {.name = "chunk_places", .rows = actions, .cols = 1, .write = write_chunk_places};
    pass.cross_angles = graph_gather(b->g, p->rope_table, declare_layout(b, places));
    attention_rows across = {.queries = actions, .own_keys = p->rows};
    pass.cross_segments = declare_segments(b, "cross_segments", per_request(1), across);
    return pass;
}

static node *velocity(void *user, step_time time, node *x)
{
    const expert *e = user;
    node *rows = time_mixer_apply(e->b, &e->mixer, time.row, apply(e->b, e->in, x));
    return apply(e->b, e->out, decoder_run(e->b, &e->tower, &e->pass, rows));
}

static node *sample(builder *b, const prefix *p)
{
    const tower_shape *shape = &b->model->shape.towers[TOWER_EXPERT];
    int action_width = b->model->recipe->actions.padded_width;
    b->g->stage = shape->stage;
    expert e = {b};
    e.in = take_outer(b, "action_in_proj", shape->width, action_width);
    e.out = take_outer(b, "action_out_proj", action_width, shape->width);
    e.mixer = time_mixer_take(b, "", flow_time_embeddings(b, shape->width));
    e.tower = decoder_take(b, EXPERT, shape, NULL);
    e.pass = action_pass(b, p);
    return flow_sample(b, velocity, &e);
}

/* ---- The family ---- */

static void check_recipe(builder *b)
{
    const recipe *r = b->model->recipe;
    if (r->sampling.max_delay > 0)
        builder_fail(b, PIRUN_UNSUPPORTED, "only pi0.5 can have a trained action prefix; set sampling.max_delay to 0");
    if (r->memory.frames > 0)
        builder_fail(b, PIRUN_UNSUPPORTED, "only pi0.5 can have a memory; give the recipe's memory as null");
    if (r->prompt.state_lead || r->prompt.state_trail)
        builder_fail(b, PIRUN_BAD_FILE, "the recipe has text around the state's row, but SmolVLA has none");
}

static node *build(builder *b)
{
    check_recipe(b);
    prefix p = run_prefix(b, smolvla_embed_prefix(b));
    return sample(b, &p);
}

static bool recognizes(const tensor_set *weights)
{
    return has_scope(weights, BOTH_MODELS);
}

/* Without markers, an empty slot leaves nothing in the prefix. */
static int count_empty_slots(const recipe *r, int cameras, int past_count)
{
    (void)past_count;
    const recipe_network *network = &r->network;
    return network->image_markers ? MAX(0, MIN(network->empty_slots, network->camera_slots - cameras)) : 0;
}

const model_family SMOLVLA_FAMILY = {"SmolVLA", recognizes, smolvla_read_shape, count_empty_slots, build};
