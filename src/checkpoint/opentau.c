/* OpenTau's pi0.5. It looks much like LeRobot's, but prepares every input differently. */
#include "checkpoint/camera_order.h"
#include "checkpoint/config.h"
#include "checkpoint/position_table.h"
#include "checkpoint/statistics.h"
#include "checkpoint/weights.h"

#include <stdlib.h>

#define STATE_BUFFER "normalize_inputs.buffer_state"
#define PREVIOUS_BUFFER "normalize_targets.buffer_actions"
#define ACTION_BUFFER "unnormalize_outputs.buffer_actions"

bool opentau_wrote(const cJSON *config)
{
    static const char *const own_fields[] = {"prompt_max_length", "discrete_action_max_length", "opentau_version",
                                             "advantage_threshold"};
    for (int i = 0; i < COUNT_OF(own_fields); i++)
        if (json_field(config, own_fields[i]))
            return true;
    const char *type = cJSON_GetStringValue(json_field(config, "type"));
    bool pi05 = type && text_after(type, "pi05"); /* LeRobot's first pi0 had proj_width too */
    return json_field(config, "proj_width") && (pi05 || json_field(json_field(config, "output_features"), "actions"));
}

/* ---- The config ---- */

static bool read_type(reader *r, bool *continuous)
{
    static const char *const state_types[] = {"discrete", "continuous", NULL};
    const char *type = "";
    if (!json_get_string(r->config, "type", &type, r->err))
        return false;
    bool old_alias = text_equal(type, "pi05_continuous_state");
    int state_type = 0;
    if (!old_alias && !text_equal(type, "pi05"))
        return fail(r->err, PIRUN_UNSUPPORTED,
                    "the policy's type is OpenTau's %s, but of OpenTau's policies pirun runs "
                    "only pi05",
                    type);
    bool ok = json_get_choice(r->config, "state_type", state_types, &state_type, r->err) &&
              config_refuse_flag(r, "predict_response", "the decoding of a sentence before the actions");
    *continuous = old_alias || state_type == 1;
    return ok;
}

static bool check_tensor_agrees(reader *r, const char *name, bool expected, const char *field)
{
    return (tensor_set_find(r->weights, name) != NULL) == expected ||
           fail(r->err, PIRUN_BAD_FILE, "the weights %s tensor %s, which contradicts %s", expected ? "lack" : "have",
                name, field);
}

static bool adapt_weights(reader *r, bool continuous)
{
    bool modalities = false;
    if (!continuous && !r->signs.model_prefix && !weights_rename(r, "state_proj.", NULL)) /* left by a conversion */
        return false;
    return json_get_bool(r->config, "use_modality_embedding", &modalities, r->err) &&
           check_tensor_agrees(r, "modality_embedding.weight", modalities, "use_modality_embedding") &&
           check_tensor_agrees(r, "action_modality_embedding.weight", modalities, "use_modality_embedding") &&
           check_tensor_agrees(r, "state_proj.weight", continuous, "state_type") &&
           weights_rename(r, "state_proj.", "prefix_state_proj.");
}

static bool read_deltas(reader *r)
{
    recipe_actions *actions = &r->recipe->actions;
    const cJSON *map = json_field(r->config, "delta_action_state_map"), *entry;
    if (!map)
        return true;
    if (!cJSON_IsObject(map))
        return json_fail_expected(map, "delta_action_state_map", "an object", r->err);
    int *from = arena_alloc(r->memory, (size_t)actions->width, sizeof *from, r->err);
    if (!from)
        return false;
    for (int column = 0; column < actions->width; column++)
        from[column] = -1;
    cJSON_ArrayForEach (entry, map) {
        long long column;
        if (!text_to_integer(entry->string, &column) || column < 0 || column >= actions->width ||
            !json_is_integer(entry, 0, r->recipe->state.parts[0].width - 1))
            return fail(r->err, PIRUN_BAD_FILE,
                        "delta_action_state_map.%s must map one of the %d action columns to one "
                        "of the %d state values",
                        entry->string, actions->width, r->recipe->state.parts[0].width);
        from[column] = (int)entry->valuedouble;
    }
    actions->delta_from = from;
    return true;
}

/* Without a target size OpenTau leaves frames alone, so the network saw them at the size that the features declare. */
static bool read_declared_size(reader *r, int *size)
{
    for (int i = 0; i < r->recipe->camera_count; i++) {
        const char *camera = r->recipe->cameras[i].name;
        const double *shape = NULL;
        int rank = 0;
        const cJSON *feature = json_field(json_field(r->config, "input_features"), camera);
        if (!json_get_numbers(feature, "shape", r->memory, &shape, &rank, r->err))
            return fail_in(r->err, "input_features.%s", camera);
        bool square = rank == 3 && shape[1] == shape[2] && shape[1] >= 1 && shape[1] <= RECIPE_MAX_IMAGE_SIZE;
        if (!square || (*size && *size != shape[1]))
            return fail(r->err, PIRUN_UNSUPPORTED,
                        "resize_imgs_with_padding is null, so the cameras must be squares of one size, of at most %d "
                        "pixels, but %s is not",
                        RECIPE_MAX_IMAGE_SIZE, camera);
        *size = (int)shape[1];
    }
    return true;
}

/* Whatever the size, OpenTau stores the position table for 224 pixels, and fits both to each other as it runs. */
static bool read_image_size(reader *r)
{
    const char *field = "resize_imgs_with_padding";
    int size = 0, patch = weights_patch_size(r->weights);
    bool unresized = cJSON_IsNull(cJSON_GetObjectItemCaseSensitive(r->config, field));
    if (unresized ? !read_declared_size(r, &size) : !config_read_image_size(r, field, &size))
        return false;
    r->recipe->images.partial_patches = PATCHES_PAD;
    if (size && patch && !position_table_resample(r, CEIL_DIV(size, patch)))
        return false;
    return config_settle_image_size(r, field, size);
}

static bool read_config(reader *r, bool continuous)
{
    recipe *out = r->recipe;
    const cJSON *config = r->config;
    int candidates = 1;
    if (!config_read_sizes(r) || !config_read_cameras(r) || !read_image_size(r))
        return false;
    out->state.parts[0] = (recipe_state_part){.name = "state", .width = out->state.padded_width};
    out->state.part_count = out->state.min_width = 1;
    out->state.padding = PAD_BEFORE_NORMALIZING;
    out->actions.width = out->actions.padded_width;
    out->images.alignment = ALIGN_BOTTOM_RIGHT;
    out->sampling.time = TIME_ACCUMULATED;
    out->prompt.max_tokens = 256;
    const char *limit = json_field(config, "prompt_max_length") ? "prompt_max_length" : "tokenizer_max_length";
    if (!config_feature_width(r, "input_features", "state", &out->state.parts[0].width) ||
        !config_feature_width(r, "output_features", "actions", &out->actions.width) ||
        !json_get_int(config, limit, 2, RECIPE_MAX_TOKENS, &out->prompt.max_tokens, r->err) ||
        !json_get_int(config, "num_steps", 1, RECIPE_MAX_STEPS, &out->sampling.steps, r->err) ||
        !json_get_int(config, "max_delay", 0, out->actions.horizon, &out->sampling.max_delay, r->err) ||
        !json_get_int(config, "n_candidates", 1, INT32_MAX, &candidates, r->err) || !read_deltas(r))
        return false;
    if (out->sampling.max_delay > 0)
        out->sampling.rtc_mode = PIRUN_RTC_TRAINED;
    if (!continuous) /* the prompt has a number for each declared value */
        out->state.padded_width = out->state.parts[0].width;
    return candidates == 1 ||
           reader_assume(r, "n_candidates is %d, but pirun draws one chunk and runs no critic.", candidates);
}

/* The first file that has a number decides. */
static bool read_config_version(reader *r, int *version)
{
    static const char *const files[] = {"config.json", "train_config.json", "hf_config.json"};
    *version = 0;
    for (int i = 0; i < COUNT_OF(files); i++) {
        const cJSON *file;
        if (!reader_optional_json(r, files[i], &file))
            return false;
        const cJSON *stated = json_field(file, "config_version");
        stated = stated ? stated : json_field(json_field(file, "policy"), "config_version");
        if (stated && json_is_integer(stated, 0, INT32_MAX)) {
            *version = (int)stated->valuedouble;
            return *version <= 1 || reader_assume(r,
                                                  "config_version is %d; pirun knows only 0 and 1, and treats it as "
                                                  "1.",
                                                  *version);
        }
    }
    return true;
}

/* ---- Statistics ---- */

static int count_sets(const reader *r)
{
    int count = 1;
    for (int i = 0; i < r->signs.buffers.count; i++)
        if (r->signs.buffers.items[i].rank == 2)
            count = MAX(count, r->signs.buffers.items[i].shape[0]);
    return count;
}

static text describe_sets(const char *const *names, int count)
{
    text sets = text_format("0 to %d", count - 1);
    for (int i = 0; names && names[i] && i < count; i++)
        text_append(&sets, "%s%s", i == 0 ? ", or " : ", ", names[i]);
    return sets;
}

static bool choose_set(reader *r, int *row)
{
    const char *chosen = r->settings->statistics_set, *const *names = NULL;
    if (!json_get_strings(r->config, "dataset_names", r->memory, &names, r->err))
        return fail_in(r->err, "%s", r->config_path);
    int count = count_sets(r);
    text sets = describe_sets(names, count);
    *row = 0;
    if (!chosen && count == 1)
        return true;
    if (!chosen && r->settings->inspecting)
        return reader_note(r, "The first of %d statistics sets is shown. To run, choose with `statistics_set`: %s.",
                           count, sets.s);
    if (!chosen)
        return fail(r->err, PIRUN_BAD_ARGUMENT,
                    "the checkpoint has statistics of %d robots; choose with "
                    "`statistics_set`: %s",
                    count, sets.s);
    const cJSON *mapped = json_field(json_field(r->config, "dataset_to_norm_index"), chosen);
    long long number = names ? text_find(names, chosen) : -1;
    if (number < 0 && mapped && json_is_integer(mapped, 0, INT32_MAX))
        number = (long long)mapped->valuedouble;
    if ((number < 0 && !text_to_integer(chosen, &number)) || number < 0 || number >= count)
        return fail(r->err, PIRUN_BAD_ARGUMENT, "there is no statistics set %s; choose %s", chosen, sets.s);
    *row = (int)number;
    return reader_note(r, "Statistics set %d (%s) is used, of %d.", *row, chosen, count);
}

/* Statistics from elsewhere lack the zeros that OpenTau gives the padding. */
static bool pad_statistics(reader *r, statistics *s, int width, const char *what)
{
    if (s->count > width)
        return fail(r->err, PIRUN_BAD_FILE,
                    "the statistics of the %s in %s have %d values, but %s declares %d; give this robot's with "
                    "`statistics=FILE`",
                    what, s->source ? s->source : r->out->folder, s->count, r->config_path, width);
    for (int which = 0; which < STAT_COUNT; which++) {
        if (!s->lists[which])
            continue;
        double *padded = arena_alloc(r->memory, (size_t)width, sizeof *padded, r->err);
        if (!padded)
            return false;
        s->lists[which] = memcpy(padded, s->lists[which], (size_t)s->count * sizeof *padded);
    }
    s->count = s->count > 0 ? width : 0;
    return true;
}

static bool gather_statistics(reader *r, bool needed, robot_statistics *s, statistics *previous)
{
    const tensor_set *buffers = &r->signs.buffers;
    int row;
    if (r->settings->raw)
        return true;
    bool ok = r->settings->statistics
                  ? statistics_read(r, r->settings->statistics, s)
                  : choose_set(r, &row) && statistics_from_tensors(r, buffers, STATE_BUFFER, row, &s->state) &&
                        statistics_from_tensors(r, buffers, ACTION_BUFFER, row, &s->actions) &&
                        statistics_from_tensors(r, buffers, PREVIOUS_BUFFER, row, previous);
    if (!ok)
        return false;
    if (s->state.count == 0 && s->actions.count == 0 && needed) {
        robot_statistics stray;
        if (!statistics_read_stray(r, &stray))
            return false;
        *s = stray.source ? stray : *s;
    }
    if (previous->count == 0)
        *previous = s->actions;
    const recipe *out = r->recipe;
    return pad_statistics(r, &s->state, out->state.parts[0].width, "state") &&
           pad_statistics(r, &s->actions, out->actions.width, "actions") &&
           pad_statistics(r, previous, out->actions.width, "actions");
}

static bool read_modes(reader *r, scaling *state, scaling *actions)
{
    const cJSON *modes = json_field(r->config, "normalization_mapping");
    *state = *actions = modes ? SCALING_IDENTITY : SCALING_MEAN_STD;
    return scaling_from_map(modes, "STATE", state, r->err) && scaling_from_map(modes, "ACTION", actions, r->err) &&
           scaling_refuse_images(modes, "normalization_mapping", r->err);
}

static bool check_buffers_agree(reader *r, const statistics *targets, const statistics *outputs, scaling mode)
{
    if (!statistics_differ(targets, outputs, mode) || reader_recipe_gives_statistics(r))
        return true;
    return fail(r->err, PIRUN_BAD_FILE,
                "in %s, " PREVIOUS_BUFFER " and " ACTION_BUFFER " differ, so the actions would not come out in the "
                "units that they were trained in; give the training data's statistics with `statistics=FILE`",
                outputs->source ? outputs->source : r->out->folder);
}

static bool read_normalization(reader *r, int version)
{
    recipe *out = r->recipe;
    robot_statistics s = {0};
    statistics previous = {0};
    scaling state_mode, action_mode;
    if (!read_modes(r, &state_mode, &action_mode))
        return fail_in(r->err, "%s", r->config_path);
    out->state.normalization = out->actions.normalization = out->actions.previous =
        version >= 1 ? (normalization){.epsilon = 1e-6, .guard = GUARD_UNIT_CENTERED}
                     : (normalization){.epsilon = 1e-8, .guard = GUARD_UNIT};
    bool needed = state_mode != SCALING_IDENTITY || action_mode != SCALING_IDENTITY;
    return gather_statistics(r, needed, &s, &previous) && check_buffers_agree(r, &previous, &s.actions, action_mode) &&
           statistics_apply(r, &s.state, state_mode, "state", &out->state.normalization) &&
           statistics_apply(r, &s.actions, action_mode, "actions", &out->actions.normalization) &&
           statistics_apply(r, &previous, action_mode, "actions", &out->actions.previous) &&
           (out->actions.width < out->actions.padded_width ||
            reader_note(r,
                        "OpenTau does not record the robot's width, so all %d action columns are returned. Use the "
                        "first ones: the rest are not zero.",
                        out->actions.width));
}

/* ---- The prompt ---- */

enum { FIRST_WITH_EOS = 2, FIRST_OF_TODAY = 5 }; /* minor versions */

static bool parse_minor_version(reader *r, const char *version, long *minor)
{
    const char *digits = text_after(version + (version[0] == 'v'), "0.");
    char *end = NULL;
    *minor = digits ? strtol(digits, &end, 10) : 0;
    return (end && *minor >= 1 && (*end == '\0' || *end == '.')) ||
           fail(r->err, PIRUN_BAD_ARGUMENT,
                "`prompt_template` is %s, but must be the version of OpenTau that trained "
                "the policy: 0.1, 0.2 (to 0.4) or 0.5 (and later)",
                version);
}

static bool choose_template(reader *r, bool continuous)
{
    recipe_prompt *prompt = &r->recipe->prompt;
    const char *chosen = r->settings->prompt_template;
    long minor = FIRST_OF_TODAY;
    if (chosen && !parse_minor_version(r, chosen, &minor))
        return false;
    if (continuous && minor < FIRST_WITH_EOS)
        return fail(r->err, PIRUN_BAD_ARGUMENT,
                    "OpenTau 0.1 had no continuous state; use `prompt_template=0.4` or 0.5");
    if (minor < FIRST_WITH_EOS)
        prompt->template = "Task: {task}\nState: {state}\nActions:";
    else if (minor < FIRST_OF_TODAY)
        prompt->template = continuous ? "Task: {task}<eos>Actions:" : "Task: {task}<eos>State: {state}<eos>Actions:";
    else
        prompt->template = continuous ? "Task: {task}, " : "Task: {task}, State: {state};\n";
    if (continuous && minor >= FIRST_OF_TODAY) {
        prompt->state_lead = "State: ";
        prompt->state_trail = ":\n";
    }
    prompt->special_tokens = prompt->padded_state = true;
    prompt->binning = BINS_CLIPPED;
    if (chosen)
        return reader_note(r, "The prompt template is that of OpenTau %s, as asked.", chosen);
    bool older = !json_field(r->config, "response_indicator_max_length");
    return (older ? reader_assume : reader_note)(
        r,
        "The prompt template is that of OpenTau 0.5 and later%s. If an earlier version trained the policy, pass "
        "`prompt_template=0.4` (for 0.2 to 0.4) or 0.1.",
        older ? ", although the config looks older" : "");
}

static bool choose_padding_bin(reader *r, bool continuous, int version)
{
    const char *chosen = r->settings->padding_bin;
    long long bin;
    if (!chosen)
        return continuous || version == 0 || r->recipe->state.normalization.mode != NORM_RANGE ||
               reader_assume(r,
                             "The state's padding is written as bin 127, as OpenTau does in float32. In bfloat16, in "
                             "which it usually trains, that is 128: pass `padding_bin=128` for such a policy.");
    if (!text_to_integer(chosen, &bin) || bin < 0 || bin > 255)
        return fail(r->err, PIRUN_BAD_ARGUMENT, "`padding_bin` is %s, but must be from 0 to 255, usually 128", chosen);
    if (continuous)
        return fail(r->err, PIRUN_BAD_ARGUMENT, "`padding_bin` does not apply to a continuous state; leave it out");
    r->recipe->prompt.padding_bin = (int)bin;
    return reader_note(r, "The state's padding is written as bin %lld, as asked.", bin);
}

bool opentau_read(reader *r)
{
    bool continuous;
    int version;
    if (!read_type(r, &continuous))
        return fail_in(r->err, "%s", r->config_path);
    if (!weights_read(r, r->out->folder) || !weights_check_family(r, true, r->config_path))
        return false;
    if (!adapt_weights(r, continuous) || !read_config(r, continuous))
        return fail_in(r->err, "%s", r->config_path);
    return camera_order_settle(r, NULL) && read_config_version(r, &version) && read_normalization(r, version) &&
           choose_template(r, continuous) && choose_padding_bin(r, continuous, version);
}
