/* Reads the network's sizes off its tensors. Configs name only a variant, and not always the true one. */
#include "model/pi0/pi0.h"

/* No tensor's shape tells these. */
enum { VISION_HEADS = 16, QUERY_HEADS = 8 };
#define EPSILON 1e-6F
#define ROPE_BASE 10000.0F

static bool read_vision(const tensor_set *weights, model_shape *shape, pirun_error *err)
{
    tower_shape *tower = &shape->towers[TOWER_VISION];
    *tower = (tower_shape){.name = "vision",
                           .stage = "vision",
                           .layers = count_layers(weights, VISION "encoder.layers."),
                           .heads = VISION_HEADS,
                           .kv_heads = VISION_HEADS,
                           .activation = ACTIVATION_GELU,
                           .epsilon = EPSILON};
    if (!read_size(weights, VISION, "embeddings.patch_embedding.weight", 0, &tower->width, err) ||
        !read_size(weights, VISION, "embeddings.patch_embedding.weight", 3, &shape->patch, err) ||
        !read_size(weights, VISION, "embeddings.position_embedding.weight", 0, &shape->patches, err) ||
        !read_size(weights, VISION, "encoder.layers.0.mlp.fc1.weight", 0, &tower->mlp, err))
        return false;
    tower->head_size = tower->width / VISION_HEADS;
    return tower->width % VISION_HEADS == 0 ||
           fail(err, PIRUN_BAD_FILE,
                "tensor " VISION
                "embeddings.patch_embedding.weight has %d rows, which do not divide into SigLIP's %d heads",
                tower->width, VISION_HEADS);
}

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

bool pi0_read_shape(const tensor_set *weights, model_shape *shape, pirun_error *err)
{
    pi0_variant variant = pi0_variant_of(weights);
    *shape = (model_shape){
        .name = variant.pi05 ? "pi0.5" : "pi0",
        .takes_state = !variant.pi05 || variant.prefix_state,
        .towers = {[TOWER_LANGUAGE] = {.name = "language", .stage = "prefix"},
                   [TOWER_EXPERT] = {.name = "expert", .stage = "denoise"}},
    };
    tower_shape *language = &shape->towers[TOWER_LANGUAGE], *expert = &shape->towers[TOWER_EXPERT];
    if (!read_vision(weights, shape, err) || !read_gemma(weights, LANGUAGE, language, err) ||
        !read_gemma(weights, EXPERT, expert, err) ||
        !read_size(weights, LANGUAGE, "embed_tokens.weight", 0, &shape->vocabulary, err))
        return false;
    /* The expert reads each layer's keys, so the two must match; the builder names the tensor that does not. */
    language->layers = expert->layers = MAX(language->layers, expert->layers);
    expert->head_size = language->head_size;
    return (expert->width % 2 == 0 && expert->width >= 4) ||
           fail(err, PIRUN_BAD_FILE, "the expert's width of %d cannot hold the time's sines and cosines",
                expert->width);
}
