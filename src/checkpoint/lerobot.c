/* LeRobot's pi0, pi05 and smolvla policies. */
#include "checkpoint/lerobot.h"

#include "checkpoint/config.h"
#include "checkpoint/weights.h"

bool lerobot_is_first_port(const reader *r)
{
    if (r->signs.smolvla)
        return r->signs.buffers.count > 0 && !folder_has(r->out->folder, PREPROCESSOR);
    return json_field(r->config, "proj_width") || json_field(r->config, "num_steps");
}

typedef enum { TYPE_PI0, TYPE_PI05, TYPE_SMOLVLA, TYPE_COUNT } policy_type;

static bool read_type(reader *r, policy_type *type)
{
    static const char *const types[] = {"pi0", "pi05", "smolvla", "pi0_openpi", "pi05_openpi", NULL};
    const char *name = "";
    if (!json_get_string(r->config, "type", &name, r->err))
        return false;
    int index = text_find(types, name);
    if (index < 0)
        return fail(r->err, PIRUN_UNSUPPORTED, "the policy's type is %s%s, but pirun runs only pi0, pi05 and smolvla",
                    name, text_contains_ignoring_case(name, "fast") ? " (pi0-FAST)" : "");
    *type = (policy_type)(index % TYPE_COUNT);
    return config_refuse_flag(r, "adapt_to_pi_aloha", "that version of the Aloha conversion") &&
           config_refuse_flag(r, "use_delta_joint_actions_aloha", "that version of delta actions");
}

static bool check_weights_fit(reader *r, policy_type type)
{
    if (type == TYPE_SMOLVLA)
        return r->signs.smolvla ||
               fail(r->err, PIRUN_BAD_FILE, "%s is for SmolVLA, but the weights lack its " SMOLVLA "*", r->config_path);
    if (r->settings->backbone)
        return fail(r->err, PIRUN_BAD_ARGUMENT, "`backbone` is for SmolVLA, but %s is not; leave it out",
                    r->out->folder);
    if (!weights_check_family(r, type == TYPE_PI05, r->config_path))
        return false;
    return !r->signs.discrete_head ||
           fail(
               r->err, PIRUN_BAD_FILE,
               "%s is LeRobot's, but the weights have OpenTau's da_head, and the two prepare their inputs differently; "
               "use the config that came with the weights",
               r->config_path);
}

static bool read_weights(reader *r, bool *adapter)
{
    const char *folder = r->out->folder;
    bool use_peft = false;
    if (!json_get_bool(r->config, "use_peft", &use_peft, r->err))
        return fail_in(r->err, "%s", r->config_path);
    bool has_adapter = folder_has(folder, "adapter_model.safetensors") || folder_has(folder, "adapter_config.json");
    bool has_whole = folder_has(folder, "model.safetensors") || folder_has(folder, "model.safetensors.index.json");
    *adapter = has_adapter && (use_peft || !has_whole);
    if (*adapter)
        return peft_read(r);
    if (r->settings->base)
        return fail(r->err, PIRUN_BAD_ARGUMENT, "`base` is for a LoRA adapter, but %s holds none in use", folder);
    if (!weights_read(r, folder))
        return false;
    return has_adapter == use_peft ||
           reader_assume(r, "use_peft is %s adapter's files are %s, so the weights are taken as already merged.",
                         use_peft ? "on but the" : "off although an", use_peft ? "missing" : "there");
}

/* ---- The config ---- */

/* A policy that was trained with a prefix uses that, unless it has an rtc_config, whose mode defaults to guided. */
static bool read_chunking(reader *r)
{
    static const char *const options[] = {
        "enabled",      "mode", "prefix_attention_schedule", "max_guidance_weight", "execution_horizon", "debug",
        "debug_maxlen", NULL};
    recipe_sampling *s = &r->recipe->sampling;
    if (!json_get_int(r->config, "rtc_training_max_delay", 0, RECIPE_MAX_HORIZON, &s->max_delay, r->err))
        return false;
    const cJSON *rtc = json_field(r->config, "rtc_config");
    int schedule = 0, mode = s->max_delay > 0 && !rtc;
    if (!reader_check_options(r, rtc, options) ||
        !json_get_choice(rtc, "prefix_attention_schedule", RTC_SCHEDULE_NAMES, &schedule, r->err) ||
        !json_get_double(rtc, "max_guidance_weight", &s->rtc_guidance, r->err) ||
        !json_get_int(rtc, "execution_horizon", 1, RECIPE_MAX_HORIZON, &s->rtc_horizon, r->err) ||
        !json_get_choice(rtc, "mode", RTC_MODE_NAMES, &mode, r->err))
        return fail_in(r->err, "rtc_config");
    s->rtc_schedule = (pirun_rtc_schedule)(PIRUN_RTC_LINEAR + schedule);
    s->rtc_mode = (pirun_rtc_mode)(PIRUN_RTC_GUIDED + mode);
    if (s->rtc_mode == PIRUN_RTC_GUIDED || s->max_delay > 0)
        return true;
    s->rtc_mode = PIRUN_RTC_GUIDED;
    return reader_assume(r, "rtc_config.mode is trained, but rtc_training_max_delay is 0, so real-time chunking is "
                            "guided.");
}

static bool read_config(reader *r)
{
    recipe *out = r->recipe;
    const cJSON *config = r->config;
    bool first_names = lerobot_is_first_port(r) || r->signs.smolvla; /* SmolVLA began as a copy of the first pi0 */
    bool compile = false;
    const char *size_field = first_names ? "resize_imgs_with_padding" : "image_resolution";
    int empty_cameras = 0, size = 0;
    bool ok = config_read_sizes(r) && config_read_image_size(r, size_field, &size) &&
              config_settle_image_size(r, size_field, size) && config_read_cameras(r) && read_chunking(r) &&
              json_get_int(config, "empty_cameras", 0, RECIPE_MAX_CAMERAS, &empty_cameras, r->err) &&
              json_get_int(config, first_names ? "num_steps" : "num_inference_steps", 1, RECIPE_MAX_STEPS,
                           &out->sampling.steps, r->err) &&
              json_get_double(config, "min_period", &out->sampling.min_period, r->err) &&
              json_get_double(config, "max_period", &out->sampling.max_period, r->err) &&
              json_get_bool(config, "compile_model", &compile, r->err) &&
              (!compile || json_get_string(config, "compile_mode", &r->out->compile_mode, r->err)) &&
              json_get_strings(config, "action_feature_names", r->memory, &out->actions.names, r->err) &&
              config_feature_width(r, "input_features", LEROBOT_STATE, &out->state.parts[0].width) &&
              config_feature_width(r, "output_features", LEROBOT_ACTION, &out->actions.width);
    for (int i = 0; ok && i < empty_cameras; i++)
        ok = config_add_camera(r, text_format("observation.images.empty_camera_%d", i).s);
    return ok || fail_in(r->err, "%s", r->config_path);
}

/* ---- The state and the actions ---- */

static bool apply_scaling(reader *r, const pipeline_scaling *from, const char *what, normalization *n)
{
    n->epsilon = from->epsilon;
    n->guard = lerobot_is_first_port(r) && from->mode == SCALING_MIN_MAX ? GUARD_ADD : GUARD_REPLACE_ZERO;
    return statistics_apply(r, &from->values, from->mode, what, n);
}

/* Fine-tuning keeps the base's declared state of 32 values, so the statistics are the better witness. */
static bool settle_state_width(reader *r, int measured)
{
    recipe_state *state = &r->recipe->state;
    int declared = state->parts[0].width;
    state->part_count = 1;
    state->parts[0].width = measured ? measured : declared ? declared : state->padded_width;
    if (!measured && state->parts[0].width == state->padded_width)
        state->min_width = 1;
    return !measured || !declared || measured == declared ||
           reader_note(r, "The config declares %d state values; the robot has %d, going by the statistics.", declared,
                       measured);
}

static bool settle_action_width(reader *r, const statistics *s)
{
    int measured = s->count;
    recipe_actions *actions = &r->recipe->actions;
    int declared = actions->width ? actions->width : actions->padded_width;
    actions->width = measured ? measured : declared;
    if (actions->width == declared)
        return true;
    if (declared != actions->padded_width || measured > declared)
        return fail(r->err, PIRUN_BAD_FILE,
                    "%s declares %d action values, but the statistics have %d, so those in %s belong to another robot; "
                    "give this one's with `statistics=FILE`",
                    r->config_path, declared, measured, s->source ? s->source : r->out->folder);
    return reader_note(r, "The config declares %d action values; the robot has %d, going by the statistics.", declared,
                       measured);
}

static int count_names(const char *const *names)
{
    int count = 0;
    while (names && names[count])
        count++;
    return count;
}

static bool is_absolute(const pipeline *p, const char *joint)
{
    for (const char *const *part = p->absolute_joints; part && *part; part++)
        if ((*part)[0] && text_contains_ignoring_case(joint, *part))
            return true;
    return false;
}

/* By default a column is relative to the state value of the same position. Forks can map it to another. */
static bool map_to_state(reader *r, const cJSON *map, int *from)
{
    int width = r->recipe->actions.width, last = r->recipe->state.parts[0].width - 1;
    bool valid = !map || (cJSON_IsArray(map) && cJSON_GetArraySize(map) == width);
    const cJSON *entry = map ? map->child : NULL;
    for (int column = 0; valid && column < width; column++, entry = entry ? entry->next : NULL) {
        valid = !entry || json_is_integer(entry, 0, last);
        from[column] = entry ? entry->valueint : column;
    }
    return valid || fail(r->err, PIRUN_BAD_FILE,
                         "%s: state_action_index_map must give a state value from 0 to %d for each of the %d actions",
                         reader_path(r, PREPROCESSOR).s, last, width);
}

static bool apply_relative_actions(reader *r, const pipeline *p)
{
    recipe *out = r->recipe;
    int named = count_names(p->action_names);
    int *from = arena_alloc(r->memory, (size_t)out->actions.width, sizeof *from, r->err);
    if (!from || !map_to_state(r, p->state_index_map, from))
        return false;
    for (int column = 0; column < MIN(named, out->actions.width); column++)
        if (is_absolute(p, p->action_names[column]))
            from[column] = -1;
    out->actions.delta_from = from;
    out->state.min_width = out->state.min_width ? MIN(out->actions.width, out->state.parts[0].width) : 0;
    return named >= out->actions.width || count_names(p->absolute_joints) == 0 ||
           reader_note(r,
                       "Only %d of the %d actions are named, so, as in LeRobot, exclude_joints cannot apply to the "
                       "rest and they are relative, grippers included.",
                       named, out->actions.width);
}

static void name_joints(recipe *out, const pipeline *p)
{
    if (p->action_names)
        out->actions.names = p->action_names;
    if (count_names(out->actions.names) != out->actions.width)
        out->actions.names = NULL;
    /* A robot whose actions are its joint positions has the same names for both. */
    if (out->actions.names && text_ends_with(out->actions.names[0], ".pos") && !p->state_index_map &&
        out->state.parts[0].width == out->actions.width)
        out->state.names = out->actions.names;
}

static bool apply_pipeline(reader *r, const pipeline *p)
{
    recipe *out = r->recipe;
    bool own_previous = p->previous.mode == p->actions.mode && p->previous.values.count == p->actions.values.count;
    if (!settle_state_width(r, p->state.values.count) || !settle_action_width(r, &p->actions.values) ||
        !apply_scaling(r, &p->state, "state", &out->state.normalization) ||
        !apply_scaling(r, &p->actions, "actions", &out->actions.normalization) ||
        !apply_scaling(r, own_previous ? &p->previous : &p->actions, "actions", &out->actions.previous) ||
        (p->adds_state && !apply_relative_actions(r, p)))
        return false;
    name_joints(out, p);
    const char *pi05_template = p->omits_state ? "Task: {task};\nAction: " : STATE_PROMPT;
    out->prompt = (recipe_prompt){.template = p->pi05_prompt ? pi05_template : "{task}",
                                  .clean = p->pi05_prompt,
                                  .newline = p->newline ? NEWLINE_IF_MISSING : NEWLINE_NONE,
                                  .special_tokens = true,
                                  .bos = true,
                                  .split_digits = true,
                                  .max_tokens = p->max_tokens,
                                  .binning = BINS_FLOOR,
                                  .padding_bin = -1};
    return lerobot_name_inputs(r, p);
}

/* ---- The version that trained it ---- */

static bool has_type(const reader *r, const char *name, dtype type)
{
    const tensor *t = tensor_set_find(r->weights, name);
    return t && t->type == type;
}

/* Why LeRobot 0.4 seems to have written the checkpoint, or NULL. */
static const char *sign_of_0_4(const reader *r, bool adapter)
{
    bool newer_config = json_field(r->config, "use_relative_actions") != NULL;
    if (adapter && newer_config)
        return NULL; /* the base's age says nothing about the adapter's */
    if (r->signs.model_prefix && r->signs.tied_table)
        return "the token table is stored only as lm_head";
    /* With the patch embedding in bfloat16 too, the whole file was cast afterwards. */
    bool mixed = has_type(r, VISION "embeddings.patch_embedding.weight", DTYPE_F32);
    if (has_type(r, VISION "encoder.layers.0.mlp.fc1.weight", DTYPE_BF16) &&
        (mixed || (r->signs.model_prefix && !newer_config)))
        return "the vision layers are in bfloat16";
    return NULL;
}

static bool choose_preprocessing(reader *r, bool adapter, bool *old)
{
    static const char *const versions[] = {"0.4", "0.5", "0.6", "0.7", NULL};
    const char *chosen = r->settings->preprocessing, *sign = sign_of_0_4(r, adapter);
    *old = chosen ? text_equal(chosen, "0.4") : sign != NULL;
    if (chosen && text_find(versions, chosen) < 0)
        return fail(r->err, PIRUN_BAD_ARGUMENT,
                    "`preprocessing` is %s, but must be 0.4 or 0.5 (which later versions "
                    "share)",
                    chosen);
    text what = text_format("LeRobot %s preprocessing is used (image bars at %d%s)", *old ? "0.4" : "0.5 and later",
                            *old ? -3 : -1,
                            !r->signs.pi05 ? ""
                            : *old         ? ", the state padded in the prompt"
                                           : ", only the robot's own state in the prompt");
    if (chosen)
        return reader_note(r, "%s, as asked.", what.s);
    if (sign)
        return reader_assume(r, "%s, because %s. If a later version trained it, pass `preprocessing=0.5`.", what.s,
                             sign);
    if (!json_field(r->config, "use_peft") && !json_field(r->config, "use_relative_actions"))
        return reader_assume(r, "%s, although the config looks older. If 0.4 trained it, pass `preprocessing=0.4`.",
                             what.s);
    bool unsure = adapter && !json_field(r->config, "use_relative_actions");
    return (unsure ? reader_assume : reader_note)(
        r, "%s, as nothing shows that 0.4 trained it. If it did, pass `preprocessing=0.4`.", what.s);
}

static bool apply_version(reader *r, bool adapter)
{
    recipe *out = r->recipe;
    if (lerobot_is_first_port(r) && !r->settings->preprocessing) {
        out->images.alignment = ALIGN_BOTTOM_RIGHT;
        out->sampling.time = TIME_ACCUMULATED;
        return reader_assume(r, "The config is that of LeRobot's first pi0 port (before 0.4), so, as there, image bars "
                                "go to the top and left. `preprocessing=0.5` centres them.");
    }
    bool old;
    if (!choose_preprocessing(r, adapter, &old))
        return false;
    out->images.padding = old ? -3 : -1;
    out->prompt.padded_state = old && r->signs.pi05;
    return true;
}

bool lerobot_read(reader *r)
{
    policy_type type;
    bool adapter;
    pipeline p;
    if (!read_type(r, &type))
        return fail_in(r->err, "%s", r->config_path);
    if (!read_weights(r, &adapter) || !check_weights_fit(r, type))
        return false;
    if (adapter && type == TYPE_SMOLVLA) /* an old base's statistics are not those of the adapter's training */
        r->signs.buffers = (tensor_set){0};
    bool has_leftover = type == TYPE_PI05 && !r->signs.model_prefix; /* from a conversion */
    if (has_leftover && !weights_rename(r, "state_proj.", NULL))
        return false;
    r->recipe->images.filter = RESIZE_BILINEAR;
    if (!read_config(r) || (type == TYPE_SMOLVLA && !smolvla_read_network(r)) || !lerobot_read_pipeline(r, &p) ||
        !apply_pipeline(r, &p) || !lerobot_read_memory(r))
        return false;
    return type == TYPE_SMOLVLA ? smolvla_settle_inputs(r, &p) : apply_version(r, adapter);
}
