/* Reads the network's sizes off its tensors, and takes from the recipe what no shape tells. */
#include "model/flow.h"
#include "model/siglip.h"
#include "model/smolvla/smolvla.h"

#include <math.h>

/* LeRobot has its own RoPE, and ignores the base in the backbone's config. */
#define ROPE_BASE 10000.0F

/* 0 unless `count` is a square. */
static int side_of(int count)
{
    int side = (int)lround(sqrt(count));
    return side * side == count ? side : 0;
}

int smolvla_merged_patches(const model_shape *shape, const recipe *r)
{
    int markers = r->network.image_markers ? MARKERS : 0;
    return shape->patches / (shape->camera_rows - markers);
}

static bool read_vision(const tensor_set *weights, const recipe *r, model_shape *shape, pirun_error *err)
{
    const recipe_network *network = &r->network;
    int merged_width;
    if (!siglip_read_shape(weights, VISION, network->vision_heads, (float)network->vision_epsilon, shape, err) ||
        !read_size(weights, CONNECTOR, "proj.weight", 1, &merged_width, err))
        return false;
    int merged_side = side_of(merged_width / shape->towers[TOWER_VISION].width);
    if (merged_side == 0 || side_of(shape->positions) == 0)
        return fail(err, PIRUN_BAD_FILE,
                    "the shapes of " CONNECTOR "proj.weight and " VISION
                    "embeddings.position_embedding.weight are not both those of squares of patches");
    int side = recipe_patch_grid(&r->images, shape->patch);
    if (side == 0 || side % merged_side != 0)
        return fail(err, PIRUN_BAD_FILE,
                    "images of %d px do not divide into the connector's blocks of %d px; use the size of training",
                    r->images.size, merged_side * shape->patch);
    shape->patches = side * side;
    shape->empty_slot_rows = network->image_markers ? MARKERS : 0;
    shape->camera_rows = shape->patches / (merged_side * merged_side) + shape->empty_slot_rows;
    return true;
}

static bool read_llama(const tensor_set *weights, const char *scope, const recipe_network *network, tower_shape *tower,
                       pirun_error *err)
{
    tower->layers = count_layers(weights, text_format("%slayers.", scope).s);
    tower->head_size = network->head_size;
    tower->activation = ACTIVATION_SILU;
    tower->epsilon = (float)network->text_epsilon;
    tower->rope_base = ROPE_BASE;
    int queries, keys;
    if (!read_size(weights, scope, "layers.0.self_attn.q_proj.weight", 0, &queries, err) ||
        !read_size(weights, scope, "layers.0.self_attn.q_proj.weight", 1, &tower->width, err) ||
        !read_size(weights, scope, "layers.0.self_attn.k_proj.weight", 0, &keys, err) ||
        !read_size(weights, scope, "layers.0.mlp.gate_proj.weight", 0, &tower->mlp, err))
        return false;
    tower->heads = queries / tower->head_size;
    tower->kv_heads = keys / tower->head_size;
    return (tower->head_size % 2 == 0 && keys % tower->head_size == 0 && queries % keys == 0) ||
           fail(err, PIRUN_BAD_FILE,
                "%slayers.0 has %d queries and %d keys, which do not divide into heads of %d; is the backbone the one "
                "that was trained?",
                scope, queries, keys, tower->head_size);
}

/* The expert's layers are spread evenly over the text model's, and each reads the keys and values of its own. */
static bool pair_layers(const recipe_network *network, const tower_shape *language, tower_shape *expert,
                        pirun_error *err)
{
    if (expert->layers == 0 || language->layers % expert->layers != 0)
        return fail(err, PIRUN_BAD_FILE,
                    "the expert's %d layers do not divide the text model's %d; is the checkpoint complete?",
                    expert->layers, language->layers);
    expert->kv_heads = language->kv_heads; /* the builder names the tensor that differs */
    int stride = language->layers / expert->layers, every = network->self_attention_every;
    for (int i = 0; i < expert->layers; i++)
        expert->cross[i] = every == 0 || i * stride % every != 0;
    return true;
}

bool smolvla_read_shape(const tensor_set *weights, const recipe *r, model_shape *shape, pirun_error *err)
{
    if (r->network.vision_heads == 0)
        return fail(err, PIRUN_BAD_FILE,
                    "the weights are SmolVLA's, but the recipe has no network; use the config.json that LeRobot saved "
                    "with them, and no recipe of another policy");
    *shape = (model_shape){
        .name = "SmolVLA",
        .takes_state = true,
        .towers = {[TOWER_LANGUAGE] = {.name = "language", .stage = "prefix"},
                   [TOWER_EXPERT] = {.name = "expert", .stage = "denoise"}},
    };
    tower_shape *language = &shape->towers[TOWER_LANGUAGE], *expert = &shape->towers[TOWER_EXPERT];
    return read_vision(weights, r, shape, err) && read_llama(weights, LANGUAGE, &r->network, language, err) &&
           read_llama(weights, EXPERT, &r->network, expert, err) &&
           read_size(weights, LANGUAGE, "embed_tokens.weight", 0, &shape->vocabulary, err) &&
           pair_layers(&r->network, language, expert, err) && flow_check_width(expert->width, err);
}
