#include "model/decoder.h"

#include <math.h>

static decoder_norm take_norm(builder *b, const char *scope, const char *name, const tower_shape *shape,
                              node *conditions)
{
    int width = shape->width;
    text norm = text_format("%s%s.", scope, name);
    if (!conditions)
        return (decoder_norm){.gain = take_constant(b, norm.s, "weight", 0, width, shape->gain_offset)};
    node *table = apply(b, sensitive(b, take_dense(b, norm.s, "dense", 3 * width, width)), conditions);
    float *one_for_scale = graph_alloc(b->g, 3 * (size_t)width, sizeof(float));
    for (int i = 0; one_for_scale && i < width; i++)
        one_for_scale[i] = 1;
    return (decoder_norm){.table = graph_add(b->g, table, graph_constant(b->g, NULL, 1, 3 * width, one_for_scale))};
}

static void take_layer(builder *b, const char *scope, const tower_shape *shape, bool cross, node *conditions,
                       decoder_layer *layer)
{
    int width = shape->width;
    int queries = shape->heads * shape->head_size, keys = shape->kv_heads * shape->head_size;
    layer->attention_norm = take_norm(b, scope, "input_layernorm", shape, conditions);
    layer->q = take_matrix(b, scope, "self_attn.q_proj", queries, width);
    layer->k = take_matrix(b, scope, "self_attn.k_proj", keys, cross ? keys : width);
    layer->v = take_matrix(b, scope, "self_attn.v_proj", keys, cross ? keys : width);
    layer->o = take_matrix(b, scope, "self_attn.o_proj", width, queries);
    layer->mlp_norm = take_norm(b, scope, "post_attention_layernorm", shape, conditions);
    layer->gate = take_matrix(b, scope, "mlp.gate_proj", shape->mlp, width);
    layer->up = take_matrix(b, scope, "mlp.up_proj", shape->mlp, width);
    layer->down = take_matrix(b, scope, "mlp.down_proj", width, shape->mlp);
    allow_8_bits(b, layer->gate);
    allow_8_bits(b, layer->up);
    if (text_equal(shape->name, "language")) /* the expert's errors go straight into the actions */
        allow_8_bits(b, layer->down);
}

decoder decoder_take(builder *b, const char *scope, const tower_shape *shape, node *conditions)
{
    decoder tower = {shape, .layers = graph_alloc(b->g, (size_t)shape->layers, sizeof(decoder_layer))};
    for (int i = 0; tower.layers && i < shape->layers; i++)
        take_layer(b, text_format("%slayers.%d.", scope, i).s, shape, shape->cross[i], conditions, &tower.layers[i]);
    tower.final_norm = take_norm(b, scope, "norm", shape, conditions);
    return tower;
}

/* An adaptive norm also gives the gate of the branch that it starts. */
typedef struct {
    node *h, *gate;
} normed;

static normed normalize(graph *g, const decoder *tower, decoder_norm norm, const decoder_pass *pass, node *x)
{
    float epsilon = tower->shape->epsilon;
    if (!norm.table)
        return (normed){.h = graph_norm(g, OP_RMS_NORM, x, norm.gain, NULL, epsilon)};
    node *rows = pass->row_conditions ? graph_gather(g, norm.table, pass->row_conditions)
                                      : graph_slice_rows(g, norm.table, pass->condition, 1);
    node *gain = graph_slice_cols(g, rows, 0, x->cols);
    node *shift = graph_slice_cols(g, rows, x->cols, x->cols);
    node *gate = graph_slice_cols(g, rows, 2 * x->cols, x->cols);
    return (normed){graph_norm(g, OP_RMS_NORM, x, gain, shift, epsilon), gate};
}

static node *join_branch(graph *g, node *x, node *branch, node *gate)
{
    return graph_add(g, x, gate ? graph_mul(g, branch, gate) : branch);
}

static attention_inputs self_attention(graph *g, const decoder_layer *layer, int index, const decoder_pass *pass,
                                       node *h)
{
    attention_inputs heads = {.segments = pass->segments, .causal = pass->causal};
    heads.q = graph_rope(g, graph_linear(g, h, layer->q, NULL), pass->angles);
    heads.k = graph_rope(g, graph_linear(g, h, layer->k, NULL), pass->angles);
    heads.v = graph_linear(g, h, layer->v, NULL);
    if (pass->past) {
        heads.past_k = pass->past[index].k;
        heads.past_v = pass->past[index].v;
    }
    if (pass->kept)
        pass->kept[index] = (kv_cache){heads.k, heads.v};
    return heads;
}

/* The past keys are rotated already, and not again. */
static attention_inputs cross_attention(graph *g, const decoder_layer *layer, int index, const decoder_pass *pass,
                                        node *h)
{
    attention_inputs heads = {.segments = pass->cross_segments};
    heads.q = graph_rope(g, graph_linear(g, h, layer->q, NULL), pass->cross_angles);
    heads.k = graph_linear(g, pass->past[index].k, layer->k, NULL);
    heads.v = graph_linear(g, pass->past[index].v, layer->v, NULL);
    return heads;
}

static node *attend(graph *g, const decoder *tower, int index, const decoder_pass *pass, node *x)
{
    const decoder_layer *layer = &tower->layers[index];
    normed in = normalize(g, tower, layer->attention_norm, pass, x);
    attention_inputs heads =
        (tower->shape->cross[index] ? cross_attention : self_attention)(g, layer, index, pass, in.h);
    heads.mask = pass->mask;
    heads.head_size = tower->shape->head_size;
    node *branch = graph_linear(g, graph_attention(g, heads), layer->o, NULL);
    return join_branch(g, x, branch, in.gate);
}

static node *feed_forward(graph *g, const decoder *tower, int index, const decoder_pass *pass, node *x)
{
    const decoder_layer *layer = &tower->layers[index];
    normed in = normalize(g, tower, layer->mlp_norm, pass, x);
    node *gate = graph_activation(g, tower->shape->activation, graph_linear(g, in.h, layer->gate, NULL));
    node *up = graph_linear(g, in.h, layer->up, NULL);
    node *branch = graph_linear(g, graph_mul(g, gate, up), layer->down, NULL);
    return join_branch(g, x, branch, in.gate);
}

node *decoder_run(builder *b, const decoder *tower, const decoder_pass *pass, node *x)
{
    const char *name = tower->shape->name;
    graph_tap(b->g, x, "%s.input", name);
    for (int i = 0; i < tower->shape->layers && !b->g->failed; i++) {
        x = graph_tap(b->g, attend(b->g, tower, i, pass, x), "%s.%d.attention", name, i);
        x = graph_tap(b->g, feed_forward(b->g, tower, i, pass, x), "%s.%d.mlp", name, i);
    }
    return normalize(b->g, tower, tower->final_norm, pass, x).h;
}

node *decoder_rope_table(builder *b, const tower_shape *shape, int count)
{
    int head_size = shape->head_size;
    float *table = graph_alloc(b->g, (size_t)count * (size_t)head_size, sizeof *table);
    for (int i = 0; table && i < head_size / 2; i++) {
        /* The angles are rounded to float32 as PyTorch's are, which shows at late positions. */
        float frequency = 1 / powf(shape->rope_base, (float)(2 * i) / (float)head_size);
        for (int position = 0; position < count; position++) {
            float *row = table + (size_t)position * (size_t)head_size;
            row[i] = cosf((float)position * frequency);
            row[i + head_size / 2] = sinf((float)position * frequency);
        }
    }
    return graph_constant(b->g, "rope_table", count, head_size, table);
}
