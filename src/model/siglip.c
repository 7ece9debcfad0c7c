#include "model/siglip.h"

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

static node *attend(builder *b, const char *scope, segment_table cameras, node *x)
{
    const tower_shape *tower = &b->model->shape.towers[TOWER_VISION];
    node *h = layer_norm(b, scope, "layer_norm1", x);
    attention_inputs heads = {.segments = cameras, .head_size = tower->head_size};
    heads.q = project(b, scope, "self_attn.q_proj", tower->width, h);
    heads.k = project(b, scope, "self_attn.k_proj", tower->width, h);
    heads.v = project(b, scope, "self_attn.v_proj", tower->width, h);
    node *branch = project(b, scope, "self_attn.out_proj", tower->width, graph_attention(b->g, heads));
    return graph_add(b->g, x, branch);
}

static node *feed_forward(builder *b, const char *scope, node *x)
{
    const tower_shape *tower = &b->model->shape.towers[TOWER_VISION];
    node *h = layer_norm(b, scope, "layer_norm2", x);
    h = graph_activation(b->g, tower->activation, project(b, scope, "mlp.fc1", tower->mlp, h));
    return graph_add(b->g, x, project(b, scope, "mlp.fc2", tower->width, h));
}

static node *embed_patches(builder *b, const char *scope, node *patches)
{
    const model_shape *shape = &b->model->shape;
    int width = shape->towers[TOWER_VISION].width;
    int filter[] = {width, 3, shape->patch, shape->patch};
    dense layer = {.weights = graph_matrix_of(b->g, take_tensor(b, scope, "patch_embedding.weight", 4, filter))};
    layer.bias = take_constant(b, scope, "patch_embedding.bias", 0, width, 0);
    node *positions = take_constant(b, scope, "position_embedding.weight", shape->patches, width, 0);
    return graph_add(b->g, apply(b, sensitive(b, layer), patches), positions);
}

node *siglip(builder *b, const char *scope, node *patches)
{
    const tower_shape *tower = &b->model->shape.towers[TOWER_VISION];
    attention_rows attended = {.queries = patches->rows, .own_keys = patches->rows};
    segment_table cameras = declare_segments(b, "camera_segments", (extent){.per[MODEL_CAMERAS] = 1}, attended);

    node *x = embed_patches(b, text_format("%sembeddings.", scope).s, patches);
    graph_tap(b->g, x, "%s.input", tower->name);
    for (int i = 0; i < tower->layers; i++) {
        text layer = text_format("%sencoder.layers.%d.", scope, i);
        x = graph_tap(b->g, attend(b, layer.s, cameras, x), "%s.%d.attention", tower->name, i);
        x = graph_tap(b->g, feed_forward(b, layer.s, x), "%s.%d.mlp", tower->name, i);
    }
    return layer_norm(b, scope, "post_layernorm", x);
}
