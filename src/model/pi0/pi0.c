/* The whole network: the prefix's rows, their keys and values, and then the expert. */
#include "model/pi0/pi0.h"

#include "model/family.h"
#include "model/siglip.h"

#include <math.h>

enum { MODALITY_IMAGES, MODALITY_TEXT, MODALITY_STATE, MODALITY_ROWS = 5 };

static node *embed_images(builder *b)
{
    const tower_shape *towers = b->model->shape.towers;
    node *x = siglip(b, VISION, declare_input(b, INPUT_PATCHES));
    dense projector = take_dense(b, PALIGEMMA, "multi_modal_projector.linear", towers[TOWER_LANGUAGE].width, x->cols);
    return apply(b, sensitive(b, projector), x);
}

static float token_scale(const builder *b)
{
    return sqrtf((float)b->model->shape.towers[TOWER_LANGUAGE].width);
}

/* MEM: a row for each state in memory. */
static node *embed_remembered_states(builder *b)
{
    node *states = declare_input(b, INPUT_STATES);
    int width = b->model->shape.towers[TOWER_LANGUAGE].width;
    return apply(b, take_outer(b, "proprio_history_proj", width, states->cols), states);
}

/* The prefix's rows, before they are joined. */
typedef struct {
    node *modalities; /* may be NULL */
    node *values[MODEL_MAX_JOINED];
    int count;
} prefix_parts;

static void add_part(graph *g, prefix_parts *parts, node *rows, int modality)
{
    if (parts->modalities)
        rows = graph_add(g, rows, graph_slice_rows(g, parts->modalities, modality, 1));
    parts->values[parts->count++] = rows;
}

static void add_state_parts(builder *b, prefix_parts *parts, node *state)
{
    const model *m = b->model;
    dense projection = take_dense(b, "", "prefix_state_proj", m->shape.towers[TOWER_LANGUAGE].width, state->cols);
    if (m->tokens.state_lead.count > 0)
        add_part(b->g, parts, embed_fixed_tokens(b, LANGUAGE, m->tokens.state_lead, token_scale(b)), MODALITY_STATE);
    add_part(b->g, parts, apply(b, sensitive(b, projection), state), MODALITY_STATE);
    if (m->tokens.state_trail.count > 0)
        add_part(b->g, parts, embed_fixed_tokens(b, LANGUAGE, m->tokens.state_trail, token_scale(b)), MODALITY_STATE);
}

/* `state` is NULL unless it is a row of the prefix. */
static node *prefix_rows(builder *b, node *images, node *state)
{
    prefix_parts parts = {0};
    if (has_tensor(b->model->weights, "modality_embedding.weight"))
        parts.modalities = take_constant(b, "", "modality_embedding.weight", MODALITY_ROWS, images->cols, 0);
    add_part(b->g, &parts, images, MODALITY_IMAGES);
    if (b->model->recipe->memory.states)
        add_part(b->g, &parts, embed_remembered_states(b), MODALITY_STATE);
    add_part(b->g, &parts, embed_tokens(b, LANGUAGE, declare_input(b, INPUT_TOKENS), token_scale(b)), MODALITY_TEXT);
    if (state)
        add_state_parts(b, &parts, state);
    return join_rows(b, declare_joiner(b, "prefix_order", parts.values, parts.count), parts.values);
}

/* All of a request's rows see each other. Only their keys and values are read afterwards. */
static pi0_prefix run_prefix(builder *b, node *rows)
{
    graph *g = b->g;
    const tower_shape *language = &b->model->shape.towers[TOWER_LANGUAGE];
    int positions = most_in_a_request(b, rows->rows) + 1 + b->model->recipe->actions.horizon;
    pi0_prefix prefix = {.rows = rows->rows, .rope_table = decoder_rope_table(b, language, positions)};
    prefix.mask = declare_mask(b, rows->rows);
    prefix.cache = graph_alloc(g, (size_t)language->layers, sizeof *prefix.cache);

    decoder_pass pass = {.mask = prefix.mask, .kept = prefix.cache};
    pass.angles = graph_gather(g, prefix.rope_table, declare_positions(b, "prefix_positions", (extent){0}, rows->rows));
    attention_rows attended = {.queries = rows->rows, .own_keys = rows->rows};
    pass.segments = declare_segments(b, "prefix_segments", per_request(1), attended);
    decoder tower = decoder_take(b, LANGUAGE, language, NULL);
    decoder_run(b, &tower, &pass, rows);
    return prefix;
}

static void check_recipe(builder *b, pi0_variant variant)
{
    const model *m = b->model;
    const recipe *r = m->recipe;
    int side = recipe_patch_grid(&r->images, m->shape.patch);
    if (side * side != m->shape.patches)
        builder_fail(b, PIRUN_BAD_FILE,
                     "the recipe's images are %d px, but " VISION
                     "embeddings.position_embedding.weight is for %d patches of %d px",
                     r->images.size, m->shape.patches, m->shape.patch);
    if (!variant.pi05 && r->sampling.max_delay > 0)
        builder_fail(b, PIRUN_UNSUPPORTED, "only pi0.5 can have a trained action prefix; set sampling.max_delay to 0");
    if (!variant.pi05 && r->memory.frames > 0)
        builder_fail(b, PIRUN_UNSUPPORTED, "only pi0.5 can have a memory; give the recipe's memory as null");
    if (!variant.prefix_state && m->tokens.state_lead.count + m->tokens.state_trail.count > 0)
        builder_fail(b, PIRUN_BAD_FILE, "the recipe has text around a state row, but the weights have no such row");
}

static node *build(builder *b)
{
    const model_shape *shape = &b->model->shape;
    pi0_variant variant = pi0_variant_of(b->model->weights);
    check_recipe(b, variant);

    b->g->stage = shape->towers[TOWER_VISION].stage;
    node *images = embed_images(b);

    b->g->stage = shape->towers[TOWER_LANGUAGE].stage;
    node *state = shape->takes_state ? declare_input(b, INPUT_STATE) : NULL;
    pi0_prefix prefix = run_prefix(b, prefix_rows(b, images, variant.prefix_state ? state : NULL));
    prefix.state = state;

    b->g->stage = shape->towers[TOWER_EXPERT].stage;
    return pi0_sample(b, variant, prefix);
}

static bool recognizes(const tensor_set *weights)
{
    return has_scope(weights, BOTH_MODELS);
}

static int count_remembered_states(const recipe *r, int cameras, int past_count)
{
    (void)cameras;
    return r->memory.states ? 1 + past_count : 0;
}

const model_family PI0_FAMILY = {"pi0 or pi0.5", recognizes, pi0_read_shape, count_remembered_states, build};
