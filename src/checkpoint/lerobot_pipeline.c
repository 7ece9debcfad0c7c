/* The processing around a LeRobot policy: from its two processor files, or else from its config. */
#include "checkpoint/lerobot.h"

#include "checkpoint/camera_order.h"

/* ---- The files ---- */

static bool read_steps(reader *r, const char *name, const cJSON *file, pipeline *p)
{
    enum { MAX_STEPS = 64 };
    text path = reader_path(r, name);
    const cJSON *steps = json_field(file, "steps"), *entry;
    if (!file)
        return fail(r->err, PIRUN_NOT_FOUND, "%s is missing; copy it from where the other processor file came", path.s);
    if (!cJSON_IsArray(steps) || cJSON_GetArraySize(steps) > MAX_STEPS)
        return fail(r->err, PIRUN_BAD_FILE, "%s needs a list of at most %d steps", path.s, MAX_STEPS);
    if (!reader_check_options(r, file, (const char *const[]){"name", "steps", NULL}))
        return fail_in(r->err, "%s", path.s);
    cJSON_ArrayForEach (entry, steps) {
        if (!lerobot_read_step(r, name, entry, p))
            return fail_in(r->err, "%s", path.s);
    }
    return true;
}

/* ---- Without the files ---- */

static bool read_buffers(reader *r, pipeline *p)
{
    const tensor_set *buffers = &r->signs.buffers;
    return statistics_from_tensors(r, buffers, "normalize_inputs.buffer_observation_state", -1, &p->state.values) &&
           statistics_from_tensors(r, buffers, "unnormalize_outputs.buffer_action", -1, &p->actions.values);
}

static bool create_from_config(reader *r, pipeline *p)
{
    const cJSON *config = r->config, *modes = json_field(config, "normalization_mapping"), *training;
    if (!modes)
        p->state.mode = p->actions.mode = r->signs.pi05 ? SCALING_QUANTILES : SCALING_MEAN_STD;
    p->pi05_prompt = r->signs.pi05;
    p->newline = !r->signs.pi05;
    static const char *const grippers[] = {"gripper", NULL};
    p->absolute_joints = grippers;
    p->state_index_map = json_field(config, STATE_INDEX_MAP);
    p->omits_state = cJSON_IsFalse(json_field(config, "include_state_in_prompt")) ||
                     cJSON_IsFalse(json_field(config, "discrete_state_input"));
    bool ok = scaling_from_map(modes, "STATE", &p->state.mode, r->err) &&
              scaling_from_map(modes, "ACTION", &p->actions.mode, r->err) &&
              (r->settings->raw || scaling_refuse_images(modes, "normalization_mapping", r->err)) &&
              json_get_int(config, "tokenizer_max_length", 2, RECIPE_MAX_TOKENS, &p->max_tokens, r->err) &&
              json_get_string(config, "text_tokenizer_name", &r->tokenizer_name, r->err) &&
              json_get_bool(config, "use_relative_actions", &p->adds_state, r->err) &&
              json_get_strings(config, "relative_exclude_joints", r->memory, &p->absolute_joints, r->err) &&
              json_get_strings(config, "action_feature_names", r->memory, &p->action_names, r->err);
    if (!ok)
        return fail_in(r->err, "%s", r->config_path);
    if (!reader_optional_json(r, "train_config.json", &training) || !read_buffers(r, p))
        return false;
    p->modes = modes;
    p->renames = json_field(training, "rename_map");
    p->previous = p->actions;
    if (lerobot_is_first_port(r))
        return true;
    if (!r->settings->statistics)
        r->lacks_statistics = "the checkpoint has no " PREPROCESSOR " and so no statistics";
    return reader_assume(r, "There is no %s, so the steps are those that LeRobot would create from %s.", PREPROCESSOR,
                         path_name(r->config_path));
}

/* ---- Statistics from elsewhere ---- */

static bool take_statistics(reader *r, const robot_statistics *found, pipeline *p)
{
    p->state.values = found->state;
    p->previous.values = p->actions.values = found->actions;
    r->lacks_statistics = NULL;
    return scaling_refuse_images(p->modes, "norm_map", r->err) || fail_in(r->err, "%s", r->out->folder);
}

static bool lacks(const pipeline_scaling *s)
{
    return s->mode != SCALING_IDENTITY && s->values.count == 0;
}

static bool complete_statistics(reader *r, pipeline *p)
{
    robot_statistics found;
    if (r->settings->statistics)
        return statistics_read(r, r->settings->statistics, &found) && take_statistics(r, &found, p);
    if (r->settings->raw || r->statistics_cure || (!lacks(&p->state) && !lacks(&p->actions)))
        return true;
    /* With some of its own, the checkpoint is more likely incomplete than of another layout. */
    if (p->state.values.count > 0 || p->actions.values.count > 0) {
        const char *const *others;
        return statistics_search(r, &others) && statistics_offer(r, others);
    }
    return statistics_read_stray(r, &found) && (!found.source || take_statistics(r, &found, p));
}

bool lerobot_read_pipeline(reader *r, pipeline *p)
{
    const pipeline_scaling none = {.epsilon = 1e-8};
    *p = (pipeline){.state = none, .previous = none, .actions = none, .max_tokens = r->signs.pi05 ? 200 : 48};
    const cJSON *before, *after;
    if (!reader_optional_json(r, PREPROCESSOR, &before) || !reader_optional_json(r, POSTPROCESSOR, &after))
        return false;
    if (!before && !after) {
        if (!create_from_config(r, p))
            return false;
    } else if (!read_steps(r, PREPROCESSOR, before, p) || !read_steps(r, POSTPROCESSOR, after, p) ||
               !lerobot_check_agreement(r, p)) {
        return false;
    }
    return camera_order_settle(r, &(feature_list){PREPROCESSOR, p->features}) && lerobot_choose_set(r, p) &&
           complete_statistics(r, p);
}
