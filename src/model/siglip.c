#include "model/siglip.h"

#include "model/visual_memory.h"

#include <math.h>

bool siglip_read_shape(const tensor_set *weights, const char *scope, int heads, float epsilon, model_shape *shape,
                       pirun_error *err)
{
    tower_shape *tower = &shape->towers[TOWER_VISION];
    *tower = (tower_shape){.name = "vision",
                           .stage = "vision",
                           .layers = count_layers(weights, text_format("%sencoder.layers.", scope).s),
                           .heads = heads,
                           .kv_heads = heads,
                           .activation = ACTIVATION_GELU,
                           .epsilon = epsilon};
    if (!read_size(weights, scope, "embeddings.patch_embedding.weight", 0, &tower->width, err) ||
        !read_size(weights, scope, "embeddings.patch_embedding.weight", 3, &shape->patch, err) ||
        !read_size(weights, scope, "embeddings.position_embedding.weight", 0, &shape->positions, err) ||
        !read_size(weights, scope, "encoder.layers.0.mlp.fc1.weight", 0, &tower->mlp, err))
        return false;
    tower->head_size = tower->width / heads;
    return tower->width % heads == 0 ||
           fail(err, PIRUN_BAD_FILE,
                "tensor %sembeddings.patch_embedding.weight has %d rows, which do not divide into SigLIP's %d heads",
                scope, tower->width, heads);
}

static node *layer_norm(builder *b, const char *scope, const char *name, node *x)
{
    text norm = text_format("%s%s.", scope, name);
    node *gain = take_constant(b, norm.s, "weight", 0, x->cols, 0);
    node *shift = take_constant(b, norm.s, "bias", 0, x->cols, 0);
    return graph_norm(b->g, OP_LAYER_NORM, x, gain, shift, b->model->shape.towers[TOWER_VISION].epsilon);
}

static node *project(builder *b, const char *scope, const char *name, int width, node *x)
{
    return apply(b, take_dense(b, scope, name, width, x->cols), x);
}

static attention_inputs project_heads(builder *b, const char *scope, node *x)
{
    const tower_shape *tower = &b->model->shape.towers[TOWER_VISION];
    node *h = layer_norm(b, scope, "layer_norm1", x);
    attention_inputs heads = {.head_size = tower->head_size};
    heads.q = project(b, scope, "self_attn.q_proj", tower->width, h);
    heads.k = project(b, scope, "self_attn.k_proj", tower->width, h);
    heads.v = project(b, scope, "self_attn.v_proj", tower->width, h);
    return heads;
}

static node *attend(builder *b, const char *scope, attention_inputs heads, segment_table frames, node *x)
{
    heads.segments = frames;
    node *branch = project(b, scope, "self_attn.out_proj", x->cols, graph_attention(b->g, heads));
    return graph_add(b->g, x, branch);
}

/* Each patch first takes in its own past, and that is the value that its frame's other patches see. After the last
 * such layer the past frames have done their part. */
static node *attend_with_memory(builder *b, const char *scope, const visual_memory *memory, bool is_last,
                                segment_table frames, node *x)
{
    graph *g = b->g;
    attention_inputs heads = project_heads(b, scope, graph_add(g, x, memory->age_codes));
    heads.v = visual_memory_attend(g, memory, heads);
    if (is_last) {
        heads.q = graph_gather(g, heads.q, memory->current);
        heads.k = graph_gather(g, heads.k, memory->current);
        heads.v = graph_gather(g, heads.v, memory->current);
        x = graph_gather(g, x, memory->current);
    }
    return attend(b, scope, heads, frames, x);
}

static node *feed_forward(builder *b, const char *scope, node *x)
{
    const tower_shape *tower = &b->model->shape.towers[TOWER_VISION];
    node *h = layer_norm(b, scope, "layer_norm2", x);
    dense up = take_dense(b, scope, "mlp.fc1", tower->mlp, h->cols);
    allow_8_bits(b, up.weights);
    h = graph_activation(b->g, tower->activation, apply(b, up, h));
    return graph_add(b->g, x, project(b, scope, "mlp.fc2", tower->width, h));
}

/* The row or column of the position table for one of `count` patches along a side. */
static int position_of(const model *m, int patch, int count, int side)
{
    int position = patch * side / count;
    bool on_boundary = patch > 0 && patch * side % count == 0;
    return m->recipe->network.shifted_positions && on_boundary ? position - 1 : position;
}

/* A picture with another number of patches than the table has takes the nearest rows before its own places. */
static node *take_positions(builder *b, const char *scope, int width)
{
    const model *m = b->model;
    node *table = take_constant(b, scope, "position_embedding.weight", m->shape.positions, width, 0);
    if (m->shape.patches == m->shape.positions && !m->recipe->network.shifted_positions)
        return table;
    int count = recipe_patch_grid(&m->recipe->images, m->shape.patch), side = (int)lround(sqrt(m->shape.positions));
    float *rows = graph_alloc(b->g, (size_t)m->shape.patches, sizeof *rows);
    for (int i = 0; rows && i < m->shape.patches; i++) {
        int y = position_of(m, i / count, count, side), x = position_of(m, i % count, count, side);
        rows[i] = (float)(y * side + x);
    }
    return graph_gather(b->g, table, graph_constant(b->g, NULL, m->shape.patches, 1, rows));
}

static node *embed_patches(builder *b, const char *scope, node *patches)
{
    const model_shape *shape = &b->model->shape;
    int width = shape->towers[TOWER_VISION].width;
    int filter[] = {width, 3, shape->patch, shape->patch};
    dense layer = {.weights = graph_matrix_of(b->g, take_tensor(b, scope, "patch_embedding.weight", 4, filter))};
    layer.bias = take_constant(b, scope, "patch_embedding.bias", 0, width, 0);
    node *positions = take_positions(b, scope, width);
    return graph_add(b->g, apply(b, sensitive(b, layer), patches), positions);
}

static segment_table declare_frames(builder *b, const char *name, extent frames, extent rows)
{
    return declare_segments(b, name, frames, (attention_rows){.queries = rows, .own_keys = rows});
}

node *siglip(builder *b, const char *scope, node *patches)
{
    const model *m = b->model;
    const tower_shape *tower = &m->shape.towers[TOWER_VISION];
    segment_table frames = declare_frames(b, "frame_segments", per_frame(m, 1), patches->rows);
    int every = m->recipe->memory.images ? m->recipe->memory.attention_every : 0;
    visual_memory memory = every > 0 ? visual_memory_declare(b) : (visual_memory){0};

    node *x = embed_patches(b, text_format("%sembeddings.", scope).s, patches);
    graph_tap(b->g, x, "%s.input", tower->name);
    for (int i = 0; i < tower->layers; i++) {
        text layer = text_format("%sencoder.layers.%d.", scope, i);
        bool is_temporal = every > 0 && (i + 1) % every == 0;
        bool is_last_temporal = is_temporal && i + every >= tower->layers;
        if (is_last_temporal)
            frames = declare_frames(b, "camera_segments", per_camera(1), memory.current->rows);
        if (is_temporal)
            x = attend_with_memory(b, layer.s, &memory, is_last_temporal, frames, x);
        else
            x = attend(b, layer.s, project_heads(b, layer.s, x), frames, x);
        graph_tap(b->g, x, "%s.%d.attention", tower->name, i);
        x = graph_tap(b->g, feed_forward(b, layer.s, x), "%s.%d.mlp", tower->name, i);
    }
    return layer_norm(b, scope, "post_layernorm", x);
}
