/* LeRobot reads each of a checkpoint's files by itself. Here they are held against each other, since people edit them
 * and copy them between runs. */
#include "checkpoint/lerobot.h"

static bool check_steps_fit_policy(reader *r, const pipeline *p)
{
    text path = reader_path(r, PREPROCESSOR);
    if (!(p->steps & STEP_TOKENIZE))
        return fail(r->err, PIRUN_BAD_FILE, "%s has no tokenizer_processor step", path.s);
    if (p->pi05_prompt != r->signs.pi05)
        return fail(r->err, PIRUN_BAD_FILE,
                    "%s %s the step pi05_prepare_state_tokenizer_processor_step, but the policy is %s", path.s,
                    p->pi05_prompt ? "has" : "lacks",
                    r->signs.pi05      ? "pi0.5"
                    : r->signs.smolvla ? "SmolVLA"
                                       : "pi0");
    if (p->adds_state != p->subtracts_state)
        return fail(r->err, PIRUN_BAD_FILE,
                    "relative_actions_processor in %s and absolute_actions_processor in %s must be enabled together, "
                    "or the robot would take offsets for positions",
                    path.s, POSTPROCESSOR);
    return true;
}

/* ---- The normaliser against the unnormaliser. Training's targets went through the first; the second must undo it. */

static const char *mode_name(const pipeline *p, unsigned step, const pipeline_scaling *s)
{
    return p->steps & step ? SCALING_NAMES[s->mode] : "no such step";
}

static bool check_modes_agree(reader *r, const pipeline *p)
{
    const cJSON *chosen = json_field(json_field(json_field(r->changes, "actions"), "normalization"), "mode");
    if (p->previous.mode == p->actions.mode || r->settings->raw)
        return true;
    if (chosen && (p->steps & STEP_NORMALIZE))
        return true;
    return fail(
        r->err, PIRUN_BAD_FILE,
        "in %s, the normalizer_processor of " PREPROCESSOR " (%s) and the unnormalizer_processor of " POSTPROCESSOR
        " (%s) treat the actions differently, so they would not come out in the units that they were trained "
        "in; take both files from the training run that made the weights",
        r->out->folder, mode_name(p, STEP_NORMALIZE, &p->previous), mode_name(p, STEP_UNNORMALIZE, &p->actions));
}

static bool check_statistics_agree(reader *r, const pipeline *p)
{
    const statistics *in = &p->previous.values, *out = &p->actions.values;
    bool of_actions = statistics_differ(in, out, p->actions.mode);
    bool of_state = statistics_differ(&p->state.values, &p->state_after, p->state.mode);
    if (!(of_actions || of_state) || reader_recipe_gives_statistics(r))
        return true;
    return fail(r->err, PIRUN_BAD_FILE,
                "the normaliser's %s and the unnormaliser's %s have different statistics of the %s, so they come "
                "from different runs and the units would be wrong. Restore the one that was replaced, or name "
                "the one that training used with `statistics=FILE`",
                in->source, out->source, of_actions ? "actions" : "state");
}

/* ---- The config against the steps. Training ran the saved steps, whatever the config said, so they decide. ---- */

static bool warn_of_config(reader *r, const char *field)
{
    return reader_assume(r,
                         "%s in %s disagrees with the saved processor steps. As in LeRobot the steps decide, so check "
                         "that they come from the run that made these weights.",
                         field, path_name(r->config_path));
}

static bool same_names(const char *const *a, const char *const *b)
{
    while (*a && *b && text_equal(*a, *b))
        a++, b++;
    return !*a && !*b;
}

static bool review_relative_actions(reader *r, const pipeline *p)
{
    bool relative = p->adds_state;
    const char *const *absolute = NULL, *const *names = r->recipe->actions.names;
    if (!json_get_bool(r->config, "use_relative_actions", &relative, r->err) ||
        !json_get_strings(r->config, "relative_exclude_joints", r->memory, &absolute, r->err))
        return fail_in(r->err, "%s", r->config_path);
    if (relative != p->adds_state)
        return warn_of_config(r, "use_relative_actions");
    if (relative && names && p->action_names && !same_names(names, p->action_names))
        return warn_of_config(r, "action_feature_names");
    if (relative && absolute && p->absolute_joints && !same_names(absolute, p->absolute_joints))
        return warn_of_config(r, "relative_exclude_joints");
    const cJSON *map = json_field(r->config, STATE_INDEX_MAP);
    if (relative && map && !cJSON_Compare(map, p->state_index_map, true))
        return warn_of_config(r, STATE_INDEX_MAP);
    return true;
}

/* Forks have these fields. */
static bool review_state_in_prompt(reader *r, const pipeline *p)
{
    static const char *const fields[] = {"include_state_in_prompt", "discrete_state_input"};
    for (int i = 0; p->pi05_prompt && i < COUNT_OF(fields); i++) {
        const cJSON *stated = json_field(r->config, fields[i]);
        if (cJSON_IsBool(stated) && cJSON_IsTrue(stated) == p->omits_state)
            return warn_of_config(r, fields[i]);
    }
    return true;
}

static bool review_modes(reader *r, const pipeline *p)
{
    const cJSON *stated = json_field(r->config, "normalization_mapping");
    static const char *const types[] = {"STATE", "ACTION"};
    for (int i = 0; p->modes && i < COUNT_OF(types); i++) {
        scaling saved = SCALING_IDENTITY;
        if (!scaling_from_map(p->modes, types[i], &saved, r->err))
            return false;
        scaling configured = saved;
        if (!scaling_from_map(stated, types[i], &configured, r->err))
            return fail_in(r->err, "%s", r->config_path);
        if (configured != saved)
            return warn_of_config(r, text_format("normalization_mapping.%s", types[i]).s);
    }
    return true;
}

/* A camera that only one of the two lists was added, dropped or renamed after training. */
static bool review_cameras(reader *r, const pipeline *p)
{
    text only_saved = {""}, only_configured = {""};
    int listed = 0;
    for (const cJSON *feature = cJSON_IsObject(p->features) ? p->features->child : NULL; feature;
         feature = feature->next) {
        const char *type = cJSON_GetStringValue(json_field(feature, "type"));
        if (!type || !text_equal(type, "VISUAL") || strstr(feature->string, "empty_camera"))
            continue;
        listed++;
        if (recipe_camera_slot(r->recipe, feature->string) < 0)
            text_list(&only_saved, feature->string);
    }
    for (const recipe_camera *camera = r->recipe->cameras; camera < r->recipe->cameras + r->recipe->camera_count;
         camera++)
        if (!camera->spare && !json_field(p->features, camera->name))
            text_list(&only_configured, camera->name);
    if (listed == 0 || (!only_saved.s[0] && !only_configured.s[0]) || json_field(r->changes, "cameras"))
        return true;
    return reader_assume(r,
                         "%s and " PREPROCESSOR
                         " list different cameras (only the first: %s; only the second: %s). As in "
                         "LeRobot the first decides; if training had others, give them as cameras with `recipe`.",
                         path_name(r->config_path), only_configured.s[0] ? only_configured.s : "none",
                         only_saved.s[0] ? only_saved.s : "none");
}

bool lerobot_check_agreement(reader *r, const pipeline *p)
{
    if (!check_steps_fit_policy(r, p) || !check_modes_agree(r, p) || !check_statistics_agree(r, p))
        return false;
    if (!(p->steps & (STEP_NORMALIZE | STEP_UNNORMALIZE)) &&
        !reader_assume(r, "There is no normalizer_processor step, so, as in LeRobot, the state and the actions are in "
                          "the network's own units."))
        return false;
    return review_relative_actions(r, p) && review_state_in_prompt(r, p) && review_modes(r, p) && review_cameras(r, p);
}
