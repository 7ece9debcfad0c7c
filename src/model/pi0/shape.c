/* Reads the network's sizes off its tensors. Configs name only a variant, and not always the true one. */
#include "model/flow.h"
#include "model/pi0/pi0.h"
#include "model/siglip.h"

/* No tensor's shape tells these. */
enum { VISION_HEADS = 16, QUERY_HEADS = 8 };
#define EPSILON 1e-6F
#define ROPE_BASE 10000.0F

static bool read_gemma(const tensor_set *weights, const char *scope, tower_shape *tower, pirun_error *err)
{
    tower->layers = count_layers(weights, text_format("%slayers.", scope).s);
    tower->heads = QUERY_HEADS;
    tower->kv_heads = 1;
    tower->activation = ACTIVATION_GELU;
    tower->epsilon = EPSILON;
    tower->gain_offset = 1;
    tower->rope_base = ROPE_BASE;
    if (!read_size(weights, scope, "layers.0.self_attn.k_proj.weight", 0, &tower->head_size, err) ||
        !read_size(weights, scope, "layers.0.self_attn.k_proj.weight", 1, &tower->width, err) ||
        !read_size(weights, scope, "layers.0.mlp.gate_proj.weight", 0, &tower->mlp, err))
        return false;
    return tower->head_size % 2 == 0 ||
           fail(err, PIRUN_BAD_FILE, "tensor %slayers.0.self_attn.k_proj.weight has an odd number of rows, %d", scope,
                tower->head_size);
}

pi0_variant pi0_variant_of(const tensor_set *weights)
{
    return (pi0_variant){
        .pi05 = has_tensor(weights, EXPERT "layers.0.input_layernorm.dense.weight") ||
                has_tensor(weights, EXPERT "norm.dense.weight"),
        .prefix_state = has_tensor(weights, "prefix_state_proj.weight"),
    };
}

bool pi0_read_shape(const tensor_set *weights, const recipe *r, model_shape *shape, pirun_error *err)
{
    if (r->network.vision_heads > 0)
        return fail(err, PIRUN_BAD_FILE, "the recipe has SmolVLA's network, but the weights are those of pi0 or pi0.5");
    pi0_variant variant = pi0_variant_of(weights);
    *shape = (model_shape){
        .name = variant.pi05 ? "pi0.5" : "pi0",
        .takes_state = !variant.pi05 || variant.prefix_state,
        .towers = {[TOWER_LANGUAGE] = {.name = "language", .stage = "prefix"},
                   [TOWER_EXPERT] = {.name = "expert", .stage = "denoise"}},
    };
    tower_shape *language = &shape->towers[TOWER_LANGUAGE], *expert = &shape->towers[TOWER_EXPERT];
    if (!siglip_read_shape(weights, VISION, VISION_HEADS, EPSILON, shape, err) ||
        !read_gemma(weights, LANGUAGE, language, err) || !read_gemma(weights, EXPERT, expert, err) ||
        !read_size(weights, LANGUAGE, "embed_tokens.weight", 0, &shape->vocabulary, err))
        return false;
    /* The expert reads each layer's keys, so the two must match; the builder names the tensor that does not. */
    language->layers = expert->layers = MAX(language->layers, expert->layers);
    expert->head_size = language->head_size;
    shape->patches = shape->camera_rows = shape->positions;
    return flow_check_width(expert->width, err);
}
