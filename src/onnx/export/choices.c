#include "onnx/export/choices.h"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* ---- Cameras and tokens. Shapes are fixed, so an absent camera or unused token costs as a real one does. ---- */

static bool name_cameras(const recipe *r, const char *names, bool *wanted, pirun_error *err)
{
    text list = text_format("%s", names), known = {""};
    for (int slot = 0; slot < r->camera_count; slot++)
        text_list(&known, r->cameras[slot].name);
    if (!names[strspn(names, ",")])
        return fail(err, PIRUN_BAD_ARGUMENT, "`export_cameras` is empty; the policy needs at least one camera");
    char *rest = NULL;
    for (const char *key = strtok_r(list.s, ",", &rest); key; key = strtok_r(NULL, ",", &rest)) {
        key += strspn(key, " ");
        int slot = recipe_camera_slot(r, key);
        if (slot < 0)
            return fail(err, PIRUN_BAD_ARGUMENT, "there is no camera \"%s\"; give all, or some of %s", key, known.s);
        wanted[slot] = true;
    }
    return true;
}

/* Leaving a slot out gives the same actions as masking it. */
static bool choose_cameras(policy_parts *p, text *left_out, pirun_error *err)
{
    recipe *r = &p->checkpoint.recipe;
    const char *names = p->options.export_cameras;
    bool wanted[RECIPE_MAX_CAMERAS] = {false}, all = names && text_equal(names, "all"), only_spares = true;
    if (names && !all && !name_cameras(r, names, wanted, err))
        return false;
    for (int slot = 0; slot < r->camera_count; slot++)
        only_spares = only_spares && r->cameras[slot].spare;
    int kept = 0;
    for (int slot = 0; slot < r->camera_count; slot++) {
        recipe_camera camera = r->cameras[slot];
        if (all || wanted[slot] || (!names && (!camera.spare || camera.required || only_spares))) {
            r->cameras[kept++] = camera;
            continue;
        }
        if (camera.required)
            return fail(err, PIRUN_BAD_ARGUMENT, "`export_cameras` leaves out %s, which the policy requires",
                        camera.name);
        text_list(left_out, camera.name);
        text doubt = text_format("camera %s is left out, although the policy was trained with it", camera.name);
        if (camera.spare)
            log_info(&p->options.log,
                     "camera %s is left out, as it was empty in training; `export_cameras=all` keeps it", camera.name);
        else if (!guard_refuse_policy(p->guard, CHECK_MISSING_CAMERA, doubt.s, err))
            return false;
    }
    r->camera_count = kept;
    return true;
}

static bool choose_tokens(policy_parts *p, pirun_error *err)
{
    int most = p->checkpoint.recipe.prompt.max_tokens, tokens = p->options.export_max_tokens;
    p->model.padded_tokens = tokens ? tokens : most;
    return tokens <= most ||
           fail(err, PIRUN_BAD_ARGUMENT, "`export_max_tokens` is %d, but the policy's prompts end at %d", tokens, most);
}

/* ---- Inputs ---- */

/* The inputs that work only together. */
typedef struct {
    bool prefix;   /* action_prefix and delay */
    bool guidance; /* prefix_weights and max_guidance, which need those too */
    bool camera_masks, robot_state;
} input_groups;

static bool is_among(const char *name, const char *const *names)
{
    return text_find(names, name) >= 0;
}

/* One that cannot be left out may be named too, as when a list is copied from another export. */
static bool has_input(const policy_parts *p, const char *name)
{
    contract c = contract_for(&p->checkpoint.recipe, (contract_sizes){.state_row = p->model.shape.takes_state});
    for (int i = 0; i < OUT_ACTIONS; i++)
        if (c.ports[i].name && is_among(name, NAMES(c.ports[i].name)))
            return true;
    return false;
}

static bool keep_input(const policy_parts *p, const char *name, input_groups *kept, pirun_error *err)
{
    if (is_among(name, NAMES("all")))
        *kept = (input_groups){true, true, true, true};
    else if (is_among(name, NAMES("opentau", "action_prefix", "delay")))
        kept->prefix = true;
    else if (is_among(name, NAMES("prefix_weights", "max_guidance")))
        kept->prefix = kept->guidance = true;
    else if (is_among(name, NAMES("image_masks")))
        kept->camera_masks = true;
    else if (is_among(name, NAMES("robot_state")))
        kept->robot_state = true;
    else if (!is_among(name, NAMES("none")) && !has_input(p, name))
        return fail(err, PIRUN_BAD_ARGUMENT,
                    "`export_inputs` takes all, opentau, none, or those to keep of action_prefix, delay, image_masks, "
                    "prefix_weights, max_guidance and robot_state; not \"%s\"",
                    name);
    return true;
}

static bool name_inputs(const policy_parts *p, input_groups *kept, pirun_error *err)
{
    const char *names = p->options.export_inputs;
    text list = text_format("%s", names ? names : "all");
    char *rest = NULL;
    const char *name = strtok_r(list.s, ", ", &rest);
    if (!name)
        return fail(err, PIRUN_BAD_ARGUMENT, "`export_inputs` is empty; give none to keep only those that are needed");
    for (; name; name = strtok_r(NULL, ", ", &rest))
        if (!keep_input(p, name, kept, err))
            return false;
    return true;
}

static bool name_rtc_modes(const char *names, bool *guided, bool *trained, pirun_error *err)
{
    bool all = is_among(names, NAMES("all"));
    int mode = PIRUN_RTC_GUIDED + text_find(RTC_MODE_NAMES, names);
    *guided = all || mode == PIRUN_RTC_GUIDED;
    *trained = all || mode == PIRUN_RTC_TRAINED;
    return *guided || *trained ||
           fail(err, PIRUN_BAD_ARGUMENT, "`export_rtc_mode` takes guided, trained or all, not \"%s\"", names);
}

static bool choose_rtc_modes(policy_parts *p, input_groups *kept, pirun_error *err)
{
    recipe_sampling *sampling = &p->checkpoint.recipe.sampling;
    const char *names = p->options.export_rtc_mode;
    bool trained = true;
    bool guided = sampling->rtc_mode == PIRUN_RTC_GUIDED || !p->options.export_require_inputs;
    if (names && !name_rtc_modes(names, &guided, &trained, err))
        return false;
    if (!guided && sampling->max_delay == 0)
        return fail(err, PIRUN_BAD_ARGUMENT,
                    "`export_rtc_mode` is trained, but this policy was not trained with an action prefix; use guided");
    if (names && !(guided ? kept->guidance : kept->prefix))
        return fail(err, PIRUN_BAD_ARGUMENT, "`export_inputs` leaves out %s, which that `export_rtc_mode` needs",
                    guided ? "prefix_weights" : "action_prefix");

    kept->guidance = kept->guidance && guided;
    if (!trained)
        sampling->max_delay = 0;
    if (sampling->max_delay == 0 || !kept->guidance)
        sampling->rtc_mode = sampling->max_delay > 0 ? PIRUN_RTC_TRAINED : PIRUN_RTC_GUIDED;
    return true;
}

static bool choose_inputs(policy_parts *p, bool *leaves_out, pirun_error *err)
{
    input_groups kept = {0};
    if (!name_inputs(p, &kept, err) || !choose_rtc_modes(p, &kept, err))
        return false;
    leaves_out[IN_PREFIX] = leaves_out[IN_DELAY] = !kept.prefix;
    leaves_out[IN_PREFIX_WEIGHTS] = leaves_out[IN_MAX_GUIDANCE] = !kept.guidance;
    leaves_out[IN_IMAGE_MASKS] = !kept.camera_masks;
    /* Only code that was written for OpenTau's exports expects deltas, and adds the state to them itself. */
    leaves_out[IN_ROBOT_STATE] = !kept.robot_state && p->checkpoint.has_own_exporter;
    if (!kept.robot_state && !leaves_out[IN_ROBOT_STATE] && has_input(p, "robot_state"))
        log_warning(&p->options.log,
                    "the input robot_state is kept, and must be given: the policy's actions are relative to it");
    return true;
}

/* ---- The form ---- */

static bool choose_weights(const char *name, dtype *type, pirun_error *err)
{
    *type = DTYPE_F32;
    while (name && *type < DTYPE_COUNT && !is_among(name, NAMES(dtype_name(*type))))
        (*type)++;
    return *type < DTYPE_COUNT ||
           fail(err, PIRUN_BAD_ARGUMENT, "`export_weights` takes f32, f16 or bf16, not \"%s\"", name);
}

static bool choose_batch(const char *typed, int *batch, pirun_error *err)
{
    long long count = 1;
    if (typed && is_among(typed, NAMES("dynamic")))
        count = ONNX_ANY;
    else if (typed && (!text_to_integer(typed, &count) || count < 1 || count > PIRUN_MAX_BATCH))
        return fail(err, PIRUN_BAD_ARGUMENT, "`export_batch` takes dynamic or a number from 1 to %d, not \"%s\"",
                    PIRUN_MAX_BATCH, typed);
    *batch = (int)count;
    return true;
}

bool export_choose(policy_parts *p, export_choices *choices, pirun_error *err)
{
    *choices = (export_choices){0};
    p->model.single_step = p->options.export_split;
    return choose_weights(p->options.export_weights, &choices->weights, err) &&
           choose_batch(p->options.export_batch, &choices->batch, err) && choose_tokens(p, err) &&
           choose_cameras(p, &choices->cameras_left_out, err) && choose_inputs(p, choices->leaves_out, err);
}
