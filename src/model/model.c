/* The whole network: the prefix's rows, their keys and values, and then the flow. */
#include "model/builder.h"

#include <math.h>

enum { MODALITY_IMAGES, MODALITY_TEXT, MODALITY_STATE, MODALITY_ROWS = 5 };
enum { TYPICAL_TOKENS = 48, MAX_PREFIX_ROWS = 1 << 15 };

int model_state_rows(const model *m)
{
    return m->shape.prefix_state ? m->state_lead.count + 1 + m->state_trail.count : 0;
}

static node *embed_text(builder *b, node *ids)
{
    const model_shape *shape = &b->model->shape;
    int width = shape->towers[TOWER_LANGUAGE].width;
    const tensor *table = take_tensor(b, LANGUAGE, "embed_tokens.weight", 2, (int[]){shape->vocabulary, width});
    return graph_embed(b->g, table, ids, sqrtf((float)width));
}

static node *embed_fragment(builder *b, token_list fragment)
{
    float *ids = graph_alloc(b->g, (size_t)fragment.count, sizeof *ids);
    for (int i = 0; ids && i < fragment.count; i++)
        ids[i] = (float)fragment.ids[i];
    return embed_text(b, graph_constant(b->g, NULL, fragment.count, 1, ids));
}

static node *state_rows(builder *b, int width)
{
    const model *m = b->model;
    node *state = graph_input(b->g, "state", (extent){.fixed = 1}, m->recipe->state.padded_width);
    node *rows = apply(b, sensitive(b, take_dense(b, "", "prefix_state_proj", width, state->cols)), state);
    if (m->state_lead.count > 0)
        rows = graph_concat(b->g, embed_fragment(b, m->state_lead), rows);
    if (m->state_trail.count > 0)
        rows = graph_concat(b->g, rows, embed_fragment(b, m->state_trail));
    return rows;
}

static node *mark(graph *g, node *rows, node *modalities, int modality)
{
    return modalities ? graph_add(g, rows, graph_slice_rows(g, modalities, modality, 1)) : rows;
}

static node *prefix_rows(builder *b, node *images)
{
    graph *g = b->g;
    node *modalities = NULL;
    if (has_tensor(b->model->weights, "modality_embedding.weight"))
        modalities = take_constant(b, "", "modality_embedding.weight", MODALITY_ROWS, images->cols, 0);
    node *words = embed_text(b, graph_input(g, "tokens", (extent){.per[MODEL_TOKENS] = 1}, 1));
    images = mark(g, images, modalities, MODALITY_IMAGES);
    node *rows = graph_concat(g, images, mark(g, words, modalities, MODALITY_TEXT));
    if (b->model->shape.prefix_state)
        rows = graph_concat(g, rows, mark(g, state_rows(b, images->cols), modalities, MODALITY_STATE));
    return rows;
}

static void build(builder *b)
{
    graph *g = b->g;
    const model_shape *shape = &b->model->shape;
    const tower_shape *language = &shape->towers[TOWER_LANGUAGE];

    g->stage = shape->towers[TOWER_VISION].stage;
    extent patch_rows = {.per[MODEL_CAMERAS] = shape->patches};
    node *images = siglip(b, graph_input(g, "patches", patch_rows, 3 * shape->patch * shape->patch));

    g->stage = language->stage;
    node *prefix = prefix_rows(b, images);
    int positions = extent_value(prefix->rows, g->limits) + 1 + b->model->recipe->actions.horizon;
    node *rope_table = gemma_rope_table(b, positions, language->head_size);
    gemma_pass pass = {.angles = graph_gather(g, rope_table, graph_input(g, "prefix_positions", prefix->rows, 1))};
    pass.mask = b->model->masked ? graph_input(g, "prefix_mask", prefix->rows, 1) : NULL;
    pass.kept = graph_alloc(g, (size_t)language->layers, sizeof *pass.kept);
    gemma tower = gemma_take(b, LANGUAGE, language, NULL);
    gemma_run(b, &tower, &pass, prefix); /* only its keys and values are read */

    g->stage = shape->towers[TOWER_EXPERT].stage;
    graph_output(g, flow_sample(b, pass.kept, pass.mask, rope_table));
}

static bool check_recipe(const model *m, pirun_error *err)
{
    const recipe *r = m->recipe;
    int side = recipe_patch_grid(&r->images, m->shape.patch);
    if (side * side != m->shape.patches)
        return fail(err, PIRUN_BAD_FILE,
                    "the recipe's images are %d px, but " VISION
                    "embeddings.position_embedding.weight is for %d patches of %d px",
                    r->images.size, m->shape.patches, m->shape.patch);
    if ((int64_t)m->shape.patches * r->camera_count > MAX_PREFIX_ROWS)
        return fail(err, PIRUN_UNSUPPORTED, "%d cameras of %d patches are past the limit of %d patches in all",
                    r->camera_count, m->shape.patches, MAX_PREFIX_ROWS);
    if (!m->shape.pi05 && r->sampling.max_delay > 0)
        return fail(err, PIRUN_UNSUPPORTED, "only pi0.5 can have a trained action prefix; set sampling.max_delay to 0");
    if (!m->shape.prefix_state && m->state_lead.count + m->state_trail.count > 0)
        return fail(err, PIRUN_BAD_FILE, "the recipe has text around a state row, but the weights have no such row");
    return true;
}

static bool check_all_used(const tensor_set *weights, pirun_error *err)
{
    int unused = 0;
    text names = {""};
    for (int i = 0; i < weights->count; i++)
        if (!weights->items[i].used && unused++ < 4)
            text_list(&names, weights->items[i].name);
    return unused == 0 || fail(err, PIRUN_UNSUPPORTED,
                               "the weights have %d tensor%s that no part of pi0 or pi0.5 uses (%s%s); this is another "
                               "network, and running it without them would give wrong actions. If only training "
                               "used them, name their modules with --ignore-tensors",
                               unused, unused == 1 ? "" : "s", names.s, unused > 4 ? ", ..." : "");
}

static int usual_cameras(const recipe *r)
{
    int count = 0;
    for (int i = 0; i < r->camera_count; i++)
        count += !r->cameras[i].spare;
    return MAX(count, 1);
}

bool model_build(const model *m, graph *g, pirun_error *err)
{
    if (!check_recipe(m, err))
        return false;
    g->limits[MODEL_CAMERAS] = m->recipe->camera_count;
    g->limits[MODEL_TOKENS] = m->recipe->prompt.max_tokens;
    g->typical[MODEL_CAMERAS] = usual_cameras(m->recipe);
    g->typical[MODEL_TOKENS] = MIN(TYPICAL_TOKENS, m->recipe->prompt.max_tokens);
    build(&(builder){g, m});
    return graph_ok(g, err) && check_all_used(m->weights, err);
}
