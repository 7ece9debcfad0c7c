#include "checkpoint/config.h"

#include "checkpoint/weights.h"

bool config_find(reader *r)
{
    static const char *const files[] = {"config.json", "hf_config.json", "train_config.json"};
    for (int i = 0; i < COUNT_OF(files); i++) {
        const cJSON *file;
        if (!reader_optional_json(r, files[i], &file))
            return false;
        if (file) {
            r->config = cJSON_IsObject(json_field(file, "policy")) ? json_field(file, "policy") : file;
            r->config_path = arena_format(r->memory, r->err, "%s", reader_path(r, files[i]).s);
            return r->config_path != NULL;
        }
    }
    return true;
}

/* `value` holds the default, and `shown` what the weights say, or 0. */
static bool settle(reader *r, const char *field, int stated, int shown, const char *tensor_name, int *value)
{
    if (stated && shown && stated != shown)
        return fail(r->err, PIRUN_BAD_FILE, "%s is %d, but the shape of tensor %s implies %d", field, stated,
                    tensor_name, shown);
    *value = shown ? shown : stated ? stated : *value;
    return true;
}

bool config_read_image_size(reader *r, const char *field, int *size)
{
    const double *sides = NULL;
    int count = 0;
    if (!json_get_numbers(r->config, field, r->memory, &sides, &count, r->err))
        return false;
    if (!json_field(r->config, field))
        return true;
    if (count != 2 || sides[0] != sides[1] || sides[0] < 1 || sides[0] > RECIPE_MAX_IMAGE_SIZE)
        return fail(r->err, PIRUN_UNSUPPORTED, "%s must be the sides of a square of at most %d pixels", field,
                    RECIPE_MAX_IMAGE_SIZE);
    *size = (int)sides[0];
    return true;
}

bool config_settle_image_size(reader *r, const char *field, int stated)
{
    recipe shown = {0};
    recipe_images *images = &r->recipe->images;
    weights_tell_sizes(r->weights, &shown);
    int patch = weights_patch_size(r->weights);
    if (stated && shown.images.size) {
        images->size = stated;
        if (recipe_patch_grid(images, patch) * patch == shown.images.size)
            return true;
    }
    return settle(r, field, stated, shown.images.size, VISION "embeddings.position_embedding.weight", &images->size);
}

bool config_read_sizes(reader *r)
{
    recipe *out = r->recipe, shown = {0};
    weights_tell_sizes(r->weights, &shown);
    int state = 0, actions = 0;
    if (!json_get_int(r->config, "chunk_size", 1, RECIPE_MAX_HORIZON, &out->actions.horizon, r->err))
        return false;
    out->actions.play_rows = out->actions.horizon;
    if (!json_get_int(r->config, "n_action_steps", 1, RECIPE_MAX_HORIZON, &out->actions.play_rows, r->err))
        return false;
    out->actions.play_rows = MIN(out->actions.play_rows, out->actions.horizon);
    return json_get_int(r->config, "max_state_dim", 1, RECIPE_MAX_WIDTH, &state, r->err) &&
           json_get_int(r->config, "max_action_dim", 1, RECIPE_MAX_WIDTH, &actions, r->err) &&
           settle(r, "max_state_dim", state, shown.state.padded_width, "state_proj.weight", &out->state.padded_width) &&
           settle(r, "max_action_dim", actions, shown.actions.padded_width, "action_in_proj.weight",
                  &out->actions.padded_width);
}

bool config_add_camera(reader *r, const char *name)
{
    recipe *out = r->recipe;
    for (int i = 0; i < out->camera_count; i++)
        if (text_equal(out->cameras[i].name, name))
            return true;
    if (out->camera_count == RECIPE_MAX_CAMERAS)
        return fail(r->err, PIRUN_UNSUPPORTED, "camera %s is past the limit of %d cameras", name, RECIPE_MAX_CAMERAS);
    const char *kept = arena_format(r->memory, r->err, "%s", name);
    out->cameras[out->camera_count++] = (recipe_camera){.name = kept, .spare = strstr(name, "empty_camera") != NULL};
    return kept != NULL;
}

bool config_read_cameras(reader *r)
{
    const cJSON *features = json_field(r->config, "input_features"), *feature;
    if (features && !cJSON_IsObject(features))
        return fail(r->err, PIRUN_BAD_FILE, "input_features must be an object");
    cJSON_ArrayForEach (feature, features) {
        const char *type = "";
        if (!json_get_string(feature, "type", &type, r->err))
            return fail_in(r->err, "input_features.%s", feature->string);
        if (text_equal(type, "VISUAL") && !config_add_camera(r, feature->string))
            return false;
    }
    return r->recipe->camera_count > 0 || json_field(r->changes, "cameras") ||
           fail(r->err, PIRUN_BAD_FILE, "input_features lists no VISUAL feature; name the cameras with `recipe`");
}

bool config_feature_width(reader *r, const char *features, const char *key, int *width)
{
    const cJSON *feature = json_field(json_field(r->config, features), key);
    const double *shape = NULL;
    int rank = 0;
    if (!feature)
        return true;
    if (!json_get_numbers(feature, "shape", r->memory, &shape, &rank, r->err))
        return fail_in(r->err, "%s.%s", features, key);
    if (rank != 1 || shape[0] < 1 || shape[0] > RECIPE_MAX_WIDTH)
        return fail(r->err, PIRUN_BAD_FILE, "%s.%s.shape must hold one number from 1 to %d", features, key,
                    RECIPE_MAX_WIDTH);
    *width = (int)shape[0];
    return true;
}

bool config_refuse_flag(reader *r, const char *flag, const char *what)
{
    bool on = false;
    return json_get_bool(r->config, flag, &on, r->err) &&
           (!on || fail(r->err, PIRUN_UNSUPPORTED, "%s is on, but pirun lacks %s", flag, what));
}
