/* What is particular to SmolVLA: its config, its backbone's config, and how LeRobot's versions prepared its inputs. */
#include "checkpoint/lerobot.h"
#include "checkpoint/locate.h"

#define PATCH_FILTERS SMOLVLM "vision_model.embeddings.patch_embedding.weight"
#define TEXT_QUERIES SMOLVLM "text_model.layers.0.self_attn.q_proj.weight"
#define CONNECTOR SMOLVLM "connector.modality_projection.proj.weight"

enum { USUAL_IMAGE_SIZE = 512, USUAL_HEAD_SIZE = 64, LARGEST_SIZE = 1 << 20 };

/* transformers leaves its defaults out of a config, so an absent size is checked like a stated one. */
enum { DEFAULT_VISION_WIDTH = 1152, DEFAULT_TEXT_WIDTH = 4096, DEFAULT_BLOCK_SIDE = 2 };

/* LeRobot 0.3 did not truncate, so this is only pirun's limit. */
enum { UNTRUNCATED_TOKENS = 200 };

/* json_field takes null for absent. */
static bool has_key(const reader *r, const char *key)
{
    return cJSON_GetObjectItemCaseSensitive(r->config, key) != NULL;
}

/* 0 if the weights do not tell. */
static int size_of(const reader *r, const char *name, int axis)
{
    const tensor *t = tensor_set_find(r->weights, name);
    return t && axis < t->rank ? t->shape[axis] : 0;
}

/* ---- The backbone's config. What is absent has the default of transformers ---- */

static bool check_size(reader *r, const char *what, int64_t stated, const char *name, int axis)
{
    int shown = size_of(r, name, axis);
    return shown == 0 || stated == shown ||
           fail(r->err, PIRUN_BAD_FILE,
                "%s is %lld, but tensor %s implies %d; give the backbone that was trained with `backbone`", what,
                (long long)stated, name, shown);
}

static bool require(reader *r, const cJSON *tower, const char *field, const char *only)
{
    const char *name = only;
    return json_get_string(tower, field, &name, r->err) &&
           (text_equal(name, only) ||
            fail(r->err, PIRUN_UNSUPPORTED, "%s is %.80s, but pirun has only %s there", field, name, only));
}

static bool read_vision_config(reader *r, const cJSON *tower, recipe_network *network)
{
    int width = DEFAULT_VISION_WIDTH;
    network->vision_heads = 16;
    network->vision_epsilon = 1e-6;
    return json_get_int(tower, "num_attention_heads", 1, RECIPE_MAX_WIDTH, &network->vision_heads, r->err) &&
           json_get_double(tower, "layer_norm_eps", &network->vision_epsilon, r->err) &&
           json_get_int(tower, "hidden_size", 1, LARGEST_SIZE, &width, r->err) &&
           check_size(r, "hidden_size", width, PATCH_FILTERS, 0) &&
           require(r, tower, "hidden_act", "gelu_pytorch_tanh");
}

static bool read_text_config(reader *r, const cJSON *tower, recipe_network *network)
{
    int width = DEFAULT_TEXT_WIDTH, heads = 32;
    network->text_epsilon = 1e-6;
    /* Gemma, for one, has the same tensors as Llama and other norms. */
    if (!require(r, tower, "model_type", "llama") ||
        !json_get_int(tower, "hidden_size", 1, LARGEST_SIZE, &width, r->err) ||
        !json_get_int(tower, "num_attention_heads", 1, RECIPE_MAX_WIDTH, &heads, r->err))
        return false;
    network->head_size = width / heads;
    return json_get_int(tower, "head_dim", 2, RECIPE_MAX_WIDTH, &network->head_size, r->err) &&
           json_get_double(tower, "rms_norm_eps", &network->text_epsilon, r->err) &&
           check_size(r, "hidden_size", width, TEXT_QUERIES, 1) &&
           check_size(r, "num_attention_heads times head_dim", (int64_t)heads * network->head_size, TEXT_QUERIES, 0) &&
           require(r, tower, "hidden_act", "silu");
}

static bool read_backbone_config(reader *r, const cJSON *config, recipe_network *network)
{
    const cJSON *vision = json_field(config, "vision_config"), *text_model = json_field(config, "text_config");
    if (!cJSON_IsObject(vision) || !cJSON_IsObject(text_model))
        return fail(
            r->err, PIRUN_BAD_FILE,
            "it lacks the vision_config and text_config of a SmolVLM; give the backbone's folder with `backbone`");
    if (!read_vision_config(r, vision, network))
        return fail_in(r->err, "vision_config");
    if (!read_text_config(r, text_model, network))
        return fail_in(r->err, "text_config");
    int side = DEFAULT_BLOCK_SIDE;
    return json_get_int(config, "scale_factor", 1, RECIPE_MAX_WIDTH, &side, r->err) &&
           check_size(r, "scale_factor squared times the vision tower's width",
                      (int64_t)side * side * size_of(r, PATCH_FILTERS, 0), CONNECTOR, 1);
}

/* Nothing will run, so any heads that divide the widths will do. */
static void guess_backbone(const reader *r, recipe_network *network)
{
    int width = size_of(r, PATCH_FILTERS, 0);
    bool usual = size_of(r, TEXT_QUERIES, 0) % USUAL_HEAD_SIZE == 0 && width % USUAL_HEAD_SIZE == 0;
    network->vision_heads = usual ? MAX(1, width / USUAL_HEAD_SIZE) : 1;
    network->head_size = usual ? USUAL_HEAD_SIZE : 2;
    network->vision_epsilon = 1e-6;
    network->text_epsilon = 1e-5;
}

static bool read_backbone(reader *r, recipe_network *network)
{
    if (!locate_backbone(r))
        return false;
    if (!r->backbone) {
        guess_backbone(r, network);
        return true;
    }
    text path = path_join(r->backbone, "config.json");
    const cJSON *config = json_read(path.s, r->memory, r->err);
    return config && (read_backbone_config(r, config, network) || fail_in(r->err, "%s", path.s));
}

/* ---- The policy's config ---- */

static bool read_image_size(reader *r)
{
    static const char *const field = "resize_imgs_with_padding";
    if (!has_key(r, field))
        r->recipe->images.size = USUAL_IMAGE_SIZE;
    return !has_key(r, field) || json_field(r->config, field) ||
           fail(r->err, PIRUN_UNSUPPORTED,
                "%s is null, so frames would keep their own size, which pirun lacks; if the cameras gave squares, set "
                "it to their size",
                field);
}

static int count_layers(const reader *r, const char *tower)
{
    int count = 0;
    while (tensor_set_find(r->weights, text_format("%slayers.%d.input_layernorm.weight", tower, count).s))
        count++;
    return count;
}

/* LeRobot would build the towers that the config describes, and load whatever fits. It cuts the text model short but
 * cannot lengthen it, and a number below 1 stands for all of that model's layers. */
static bool check_layers(reader *r)
{
    int language = count_layers(r, SMOLVLM "text_model."), expert = count_layers(r, SMOLVLA "lm_expert.");
    int stated_language = language, stated_expert = expert;
    if (!json_get_int(r->config, "num_vlm_layers", -LARGEST_SIZE, LARGEST_SIZE, &stated_language, r->err) ||
        !json_get_int(r->config, "num_expert_layers", -LARGEST_SIZE, LARGEST_SIZE, &stated_expert, r->err))
        return false;
    bool language_fits = stated_language < 1 || stated_language >= language;
    bool expert_fits = expert == (stated_expert < 1 ? language : stated_expert);
    return (language_fits && expert_fits) ||
           fail(r->err, PIRUN_BAD_FILE,
                "%s is %d, but the weights have %d layers of the text model and %d of the expert; use the config that "
                "was saved with them",
                language_fits ? "num_expert_layers" : "num_vlm_layers", language_fits ? stated_expert : stated_language,
                language, expert);
}

static bool read_policy_config(reader *r, recipe_network *network)
{
    const char *mode = "cross_attn";
    int every = 2;
    if (!read_image_size(r) || !check_layers(r) ||
        !json_get_string(r->config, "vlm_model_name", &r->backbone_name, r->err) ||
        !json_get_string(r->config, "attention_mode", &mode, r->err) ||
        !json_get_int(r->config, "self_attn_every_n_layers", -RECIPE_MAX_WIDTH, RECIPE_MAX_WIDTH, &every, r->err) ||
        !json_get_bool(r->config, "add_image_special_tokens", &network->image_markers, r->err) ||
        !json_get_int(r->config, "empty_cameras", 0, RECIPE_MAX_CAMERAS, &network->empty_slots, r->err))
        return false;
    network->self_attention_every = strstr(mode, "cross") ? MAX(every, 0) : 1;
    network->camera_slots = r->recipe->camera_count; /* before renaming leaves any out */
    return true;
}

bool smolvla_read_network(reader *r)
{
    recipe_network *network = &r->recipe->network;
    return (read_policy_config(r, network) || fail_in(r->err, "%s", r->config_path)) && read_backbone(r, network);
}

/* ---- The version that saved it ---- */

typedef enum { UP_TO_0_4, EITHER_0_4_OR_0_5, FROM_0_5, FROM_0_7 } era;

/* Each version added some field. 0.4.4 and 0.5 differ only in the training's config, which may be absent. */
static bool era_of_files(reader *r, era *found)
{
    const cJSON *training;
    if (has_key(r, "dtype") || has_key(r, "optimizer_fused"))
        *found = FROM_0_7;
    else if (has_key(r, "pretrained_revision"))
        *found = FROM_0_5;
    else if (!has_key(r, "compile_model"))
        *found = UP_TO_0_4;
    else if (!reader_optional_json(r, "train_config.json", &training))
        return false;
    else if (!training)
        *found = EITHER_0_4_OR_0_5;
    else
        *found = json_field(training, "cudnn_deterministic") ? FROM_0_5 : UP_TO_0_4;
    return true;
}

static bool choose_era(reader *r, era *chosen)
{
    static const char *const versions[] = {"0.4", "0.5", "0.6", "0.7", NULL};
    static const era eras[] = {UP_TO_0_4, FROM_0_5, FROM_0_5, FROM_0_7};
    const char *given = r->settings->preprocessing;
    if (!given)
        return era_of_files(r, chosen);
    int index = text_find(versions, given);
    if (index < 0)
        return fail(r->err, PIRUN_BAD_ARGUMENT, "`preprocessing` is %s, but must be one of %s", given,
                    text_join(versions).s);
    *chosen = eras[index];
    return true;
}

/* The transformers of LeRobot 0.5 and 0.6 rebuilds the tokenizer, and so loses its rule for digits. */
static bool settle_digits(reader *r, era saved_by)
{
    static const char *const names[] = {[UP_TO_0_4] = "0.4 and earlier",
                                        [EITHER_0_4_OR_0_5] = "0.5 and 0.6",
                                        [FROM_0_5] = "0.5 and 0.6",
                                        [FROM_0_7] = "0.7"};
    bool split = saved_by == UP_TO_0_4 || saved_by == FROM_0_7;
    r->recipe->prompt.split_digits = split;
    const char *why = "going by the config; `preprocessing` names another version";
    if (saved_by == EITHER_0_4_OR_0_5)
        why = "although 0.4.4 writes the same config; if that trained it, pass `preprocessing=0.4`";
    if (r->settings->preprocessing)
        why = "as asked";
    return reader_note(r, "Digits are tokenised as in LeRobot %s, %s, %s.", names[saved_by],
                       split ? "by the tokenizer's rule" : "which ignore the tokenizer's rule for them", why);
}

static bool review_positions(reader *r, era saved_by)
{
    const tensor *filters = tensor_set_find(r->weights, PATCH_FILTERS);
    const cJSON *given = json_field(r->changes, "network"), *shifted = json_field(given, "shifted_positions");
    if (saved_by >= FROM_0_5)
        return !cJSON_IsTrue(shifted) ||
               reader_assume(r, "The recipe file shifts the patches' positions, as only LeRobot 0.4 could have in "
                                "training, but a later version saved this policy.");
    /* A whole recipe says false whether or not its user has thought about it. */
    bool is_settled = cJSON_IsTrue(shifted) || (shifted && !json_field(given, "vision_heads"));
    bool in_doubt = !lerobot_is_first_port(r) && filters && filters->type == DTYPE_F32;
    return !in_doubt || is_settled ||
           reader_assume(r,
                         "LeRobot 0.4 %s have saved this float32 vision tower. If it was trained on transformers 4.55 "
                         "to 4.57, the patches had shifted positions; then give {\"network\": {\"shifted_positions\": "
                         "true}} with `recipe`, and otherwise false.",
                         saved_by == UP_TO_0_4 ? "seems to" : "may");
}

bool smolvla_settle_inputs(reader *r, const pipeline *p)
{
    recipe *out = r->recipe;
    out->images.alignment = ALIGN_BOTTOM_RIGHT;
    out->prompt.bos = false;
    out->prompt.truncation = TRUNCATE_LEFT; /* SmolVLM2's, unless its tokenizer's config is found to differ */
    if (!(p->steps & STEP_TOKENIZE))
        r->tokenizer_name = r->backbone_name;
    if (lerobot_is_first_port(r)) {
        out->sampling.time = TIME_ACCUMULATED;
        out->prompt.max_tokens = MAX(out->prompt.max_tokens, UNTRUNCATED_TOKENS);
    }
    era saved_by = FROM_0_7;
    return choose_era(r, &saved_by) && settle_digits(r, saved_by) && review_positions(r, saved_by);
}
