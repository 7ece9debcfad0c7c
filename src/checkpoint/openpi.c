/* openpi's checkpoints. Most of what it takes to run one is in a Python config, so it comes from a preset, from the
 * training record, or from the user's recipe file. */
#include "checkpoint/openpi.h"

#include "checkpoint/weights.h"

#include <math.h>

typedef struct {
    openpi_config config;
    const char *origin;             /* of the config, for messages; NULL if it is all guessed */
    int converted_horizon;          /* as the converter's config.json has it, or 0 */
    int extra_state, extra_actions; /* the robot's columns past its adapter's */
    openpi_assets assets;
    robot_statistics statistics;
} evidence;

/* ---- The weights ---- */

static bool read_weights(reader *r, evidence *e)
{
    const char *folder = r->out->folder;
    text params = reader_path(r, "params");
    if (!folder_has(folder, "model.safetensors") && is_folder(params.s))
        return orbax_read(r, params.s);
    if (folder_has(folder, "adapter_model.safetensors"))
        return fail(r->err, PIRUN_NOT_FOUND, "%s has a LoRA adapter but no config.json; copy that too", folder);
    if (!weights_read(r, folder))
        return false;
    if (!tensor_set_find(r->weights, "action_in_proj.weight") && !tensor_set_find(r->weights, "action_out_proj.weight"))
        return fail(r->err, PIRUN_UNSUPPORTED, "%s is no pi0 or pi0.5 policy: it lacks tensor action_in_proj.weight",
                    folder);
    if (r->signs.discrete_head || (r->signs.model_prefix && !r->settings->preset && !r->changes))
        return fail(r->err, PIRUN_NOT_FOUND, "%s has %s's weights but no config.json with their type; copy that too",
                    folder, r->signs.discrete_head ? "OpenTau" : "LeRobot");
    const char *language = "", *expert = "";
    if (!json_get_int(r->config, "action_horizon", 1, RECIPE_MAX_HORIZON, &e->converted_horizon, r->err) ||
        !json_get_string(r->config, "paligemma_variant", &language, r->err) ||
        !json_get_string(r->config, "action_expert_variant", &expert, r->err))
        return fail_in(r->err, "%s", r->config_path);
    return (!strstr(language, "lora") && !strstr(expert, "lora")) ||
           reader_assume(r, "This was converted from a LoRA run, and openpi's converter drops the adapters. Unless you "
                            "merged them yourself, give pirun the JAX checkpoint instead.");
}

/* ---- The config ---- */

static int used_width(const statistics *s)
{
    return statistics_used_width(s->lists, STAT_COUNT, s->count);
}

static bool adapter_fits(const openpi_adapter *adapter, const robot_statistics *s)
{
    int state = used_width(&s->state), actions = used_width(&s->actions);
    return (state == 0 || state == adapter->state[0].width + adapter->state[1].width) &&
           (actions == 0 || actions == adapter->action_width);
}

/* Those of the same family, narrowed by the horizon and the assets where that leaves any. */
static text presets_that_fit(const reader *r, const evidence *e)
{
    text best = {""};
    int best_score = 0;
    for (const openpi_config *preset = openpi_presets; preset->name; preset++) {
        int score = (preset->horizon == e->converted_horizon) +
                    2 * (e->assets.ids && text_find(e->assets.ids, preset->asset_id) >= 0);
        if (preset->pi05 != r->signs.pi05 || score < best_score)
            continue;
        if (score > best_score)
            best.s[0] = '\0';
        best_score = score;
        text_list(&best, preset->name);
    }
    return best;
}

static bool fail_unknown_preset(reader *r, const char *name)
{
    if (text_contains_ignoring_case(name, "fast"))
        return fail(r->err, PIRUN_UNSUPPORTED, "%s is a pi0-FAST config, but pirun runs only pi0 and pi0.5", name);
    text all = {""};
    for (const openpi_config *preset = openpi_presets; preset->name; preset++)
        text_list(&all, preset->name);
    return fail(r->err, PIRUN_BAD_ARGUMENT,
                "there is no preset %s; the presets are %s. For a config of your own use `recipe`", name, all.s);
}

static bool same_behaviour(const openpi_config *a, const openpi_config *b)
{
    return a->adapter == b->adapter && a->horizon == b->horizon && a->max_tokens == b->max_tokens &&
           a->state_in_prompt == b->state_in_prompt && a->deltas == b->deltas && a->native_units == b->native_units;
}

static bool take_preset(reader *r, evidence *e, const openpi_config *preset)
{
    openpi_config recorded = e->config;
    e->config = *preset;
    e->origin = arena_format(r->memory, r->err, "preset %s", preset->name);
    if (!e->origin)
        return false;
    if (recorded.name && !same_behaviour(&recorded, preset))
        return reader_assume(r, "metadata.pt records config %s with other settings than those of %s, which is used.",
                             recorded.name, e->origin);
    return !e->converted_horizon || e->converted_horizon == preset->horizon ||
           reader_assume(r, "config.json has a horizon of %d, but that of %s, %d, is used; is it the right preset?",
                         e->converted_horizon, e->origin, preset->horizon);
}

/* Only the user can say that an option which pirun lacks does not matter, or describe what it does. */
static bool review_unknown_option(reader *r, evidence *e)
{
    const char *option = e->config.unknown_option;
    if (!option)
        return true;
    if (!r->settings->preset && !r->changes) {
        e->config.adapter = NULL;
        return true;
    }
    bool described = r->changes && !e->config.adapter && text_after(option, "data.");
    return (described ? reader_note : reader_assume)(
        r, "metadata.pt records the option %s, which pirun lacks; the %s is taken to account for it.", option,
        r->changes ? "recipe file" : "preset");
}

static bool choose_config(reader *r, evidence *e)
{
    bool pi05 = r->signs.pi05;
    const openpi_config usual = {.pi05 = pi05,
                                 .state_in_prompt = pi05,
                                 .max_tokens = pi05 ? 200 : 48,
                                 .horizon = e->converted_horizon ? e->converted_horizon : 50};
    const char *preset = r->settings->preset;
    text record = reader_path(r, "metadata.pt");
    if (preset && !openpi_find_preset(preset))
        return fail_unknown_preset(r, preset);
    e->config = usual;
    if (is_file(record.s) && !openpi_read_record(r, record.s, &e->config)) {
        if (!preset && !r->changes)
            return fail_also(r->err, "; `preset` or `recipe` does without it");
        e->config = usual;
        if (!reader_assume(r, "The training record is left unread: %s.", text_format("%s", r->err->message).s))
            return false;
    }
    e->origin = e->config.name ? "metadata.pt" : NULL;
    r->declared.state_in_prompt = e->origin && e->config.state_in_prompt;
    r->declared.deltas = e->origin && e->config.deltas;
    if (!review_unknown_option(r, e))
        return false;
    if (preset && !take_preset(r, e, openpi_find_preset(preset)))
        return false;
    return !e->origin || weights_check_family(r, e->config.pi05, e->origin) ||
           fail_also(r->err, "; presets that fit: %s", presets_that_fit(r, e).s);
}

static bool is_wider_aloha(const openpi_config *config, const robot_statistics *s)
{
    return config->adapter == &openpi_aloha && used_width(&s->state) >= RECIPE_ALOHA_WIDTH &&
           used_width(&s->actions) >= RECIPE_ALOHA_WIDTH;
}

/* Mobile ALOHA and its like add a base's velocities after the two arms. */
static bool widen_aloha(reader *r, evidence *e)
{
    e->extra_state = used_width(&e->statistics.state) - RECIPE_ALOHA_WIDTH;
    e->extra_actions = used_width(&e->statistics.actions) - RECIPE_ALOHA_WIDTH;
    return reader_assume(r,
                         "metadata.pt records an Aloha config, but the statistics have %d more state values and %d "
                         "more actions. Those are taken to follow the arms' 14, unconverted and never as offsets; if "
                         "not, describe the robot with `recipe`.",
                         e->extra_state, e->extra_actions);
}

/* People copy a stock config and change its adapter, which leaves no trace but in the statistics. */
static bool review_adapter(reader *r, evidence *e)
{
    openpi_config *config = &e->config;
    bool fits = adapter_fits(config->adapter, &e->statistics), chosen = r->settings->preset != NULL;
    if (!fits && !chosen && is_wider_aloha(config, &e->statistics))
        return widen_aloha(r, e);
    if (!fits && !chosen) {
        config->adapter = NULL;
        return true;
    }
    if (!fits && !r->changes)
        return reader_assume(r,
                             "The statistics in %s are of %d state values and %d actions, unlike the %s adapter's; "
                             "if this is another robot, or a wider one, describe it with `recipe`.",
                             e->statistics.source, used_width(&e->statistics.state), used_width(&e->statistics.actions),
                             config->adapter->name);
    if (chosen)
        return true;
    return (openpi_find_preset(config->name) ? reader_note : reader_assume)(
        r,
        "metadata.pt records config %s, which is taken to use openpi's own %s adapter. If you changed the adapter, "
        "describe it with `recipe`.",
        config->name, config->adapter->name);
}

/* ---- The recipe ---- */

static bool apply_adapter(reader *r, const evidence *e)
{
    const openpi_config *config = &e->config;
    const openpi_adapter *adapter = config->adapter;
    recipe *out = r->recipe;
    for (int i = 0; i < COUNT_OF(adapter->cameras) && adapter->cameras[i].name; i++)
        out->cameras[out->camera_count++] = adapter->cameras[i];
    for (int i = 0; i < COUNT_OF(adapter->state) && adapter->state[i].name; i++)
        out->state.parts[out->state.part_count++] = adapter->state[i];
    for (int i = 1; config->only_first_camera && i < out->camera_count; i++)
        out->cameras[i].spare = true;
    out->ignored_cameras = adapter->ignored_cameras;
    out->state.parts[0].width += e->extra_state;
    out->actions.width = adapter->action_width + e->extra_actions;
    out->robot = adapter == &openpi_aloha && !config->native_units ? ROBOT_ALOHA : ROBOT_PLAIN;
    if (!config->deltas)
        return true;
    int *from = arena_alloc(r->memory, (size_t)out->actions.width, sizeof *from, r->err);
    for (int column = 0; from && column < out->actions.width; column++)
        from[column] = column < adapter->action_width && adapter->delta_mask[column] == '1' ? column : -1;
    out->actions.delta_from = from;
    return from != NULL;
}

/* The line feed goes with the form of the prompt, so it follows a recipe file that switches between openpi's two. */
static bool choose_prompt(reader *r, const openpi_config *config)
{
    const cJSON *changes = json_field(r->changes, "prompt");
    const char *given = cJSON_GetStringValue(json_field(changes, "template"));
    const char *newline = cJSON_GetStringValue(json_field(changes, "newline"));
    bool with_state = given ? strstr(given, "{state}") != NULL : config->state_in_prompt;
    recipe_prompt *prompt = &r->recipe->prompt;
    *prompt = (recipe_prompt){.template = with_state ? STATE_PROMPT : "{task}",
                              .fallback = config->default_prompt,
                              .clean = true,
                              .newline = with_state ? NEWLINE_NONE : NEWLINE_SEPARATE,
                              .bos = true,
                              .split_digits = true,
                              .max_tokens = config->max_tokens,
                              .binning = BINS_FLOOR,
                              .padding_bin = -1};
    const char *const usual_newline[] = {with_state ? "none" : "separate", NULL};
    return ((!given || text_equal(given, prompt->template)) && (!newline || text_find(usual_newline, newline) == 0)) ||
           reader_assume(r, "The recipe file's prompt is not openpi's, which %s the state is \"%s\" with newline %s.",
                         with_state ? "with" : "without",
                         with_state ? "Task: {task}, State: {state};\\nAction: " : prompt->template, usual_newline[0]);
}

static bool apply_config(reader *r, const evidence *e)
{
    const openpi_config *config = &e->config;
    recipe *out = r->recipe;
    weights_tell_sizes(r->weights, out);
    if (config->pi05)
        out->state.padded_width = out->actions.padded_width;
    out->images.filter = RESIZE_ANTIALIASED;
    out->actions.horizon = out->actions.play_rows = config->horizon;
    out->float64 = true;
    out->sampling.time = TIME_ACCUMULATED;
    out->metadata = config->metadata;
    scaling mode = config->pi05 ? SCALING_QUANTILES : SCALING_MEAN_STD;
    out->state.normalization = out->actions.normalization = (normalization){.epsilon = 1e-6, .guard = GUARD_ADD};
    bool ok = statistics_apply(r, &e->statistics.state, mode, "state", &out->state.normalization) &&
              statistics_apply(r, &e->statistics.actions, mode, "actions", &out->actions.normalization);
    out->actions.previous = out->actions.normalization;
    return ok && choose_prompt(r, config);
}

/* ---- Without a known adapter ---- */

/* Offsets are centred near zero and move less than the positions that they are added to. */
static text likely_deltas(const robot_statistics *s, int width)
{
    const double *const *state = s->state.lists, *const *actions = s->actions.lists;
    text columns = {""};
    if (!state[STAT_MEAN] || !state[STAT_STD] || !actions[STAT_MEAN])
        return columns;
    for (int i = 0; i < MIN(width, MIN(s->state.count, s->actions.count)); i++) {
        double offset = fabs(actions[STAT_MEAN][i]), apart = fabs(actions[STAT_MEAN][i] - state[STAT_MEAN][i]);
        if (offset < apart / 2 && apart > state[STAT_STD][i] / 20)
            text_list(&columns, text_format("%d", i).s);
    }
    return columns;
}

/* Lists a guess unless the recipe file has settled that field. `group` may be NULL. */
static bool guess(reader *r, const char *group, const char *field, text what)
{
    const cJSON *owner = group ? json_field(r->changes, group) : r->changes;
    return cJSON_GetObjectItemCaseSensitive(owner, field) ||
           reader_assume(r, "Guessed %s%s%s: %s.", group ? group : "", group ? "." : "", field, what.s);
}

/* A recipe that `inspect` wrote has null here, which must not silence evidence to the contrary. */
static bool guess_deltas(reader *r, const evidence *e)
{
    text columns = likely_deltas(&e->statistics, r->recipe->actions.width);
    if (!columns.s[0] && !e->config.deltas)
        return guess(r, "actions", "delta_from", text_format("no column is an offset"));
    text sign = columns.s[0] ? text_format("the statistics suggest offsets or velocities in columns %s", columns.s)
                             : text_format("%s records deltas", e->origin);
    r->out->may_have_deltas = !json_field(json_field(r->changes, "actions"), "delta_from");
    return !r->out->may_have_deltas ||
           reader_assume(r,
                         "Guessed actions.delta_from: no column is an offset, although %s. Give true or false for "
                         "each column.",
                         sign.s);
}

/* Statistics are taken after the adapter, so padded ones suggest an adapter that pads the state before it is spelt. */
static bool guess_state_padding(reader *r, const evidence *e)
{
    const statistics *state = &e->statistics.state;
    return !strstr(r->recipe->prompt.template, "{state}") || state->count != r->recipe->state.padded_width ||
           used_width(state) == state->count ||
           guess(r, "prompt", "padded_state",
                 text_format("false, although the statistics are padded to %d values. If your adapter pads the state, "
                             "make it true, and state.padding before_normalizing",
                             state->count));
}

static bool guess_robot(reader *r, const evidence *e)
{
    static const char *const slots[] = {"base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb"};
    recipe *out = r->recipe;
    for (int i = 0; i < COUNT_OF(slots); i++)
        out->cameras[out->camera_count++] = (recipe_camera){.name = slots[i]};
    int state = used_width(&e->statistics.state), actions = used_width(&e->statistics.actions);
    out->state.parts[0] = (recipe_state_part){.name = "state", .width = state ? state : out->state.padded_width};
    out->state.part_count = 1;
    out->state.min_width = state ? 0 : 1;
    out->actions.width = actions ? actions : out->actions.padded_width;
    return guess(r, NULL, "cameras", text_format("the network's three slots; list yours, in the slots' order")) &&
           guess(r, "state", "parts", text_format("%d values under the key state", out->state.parts[0].width)) &&
           guess(r, "actions", "width", text_format("%d columns", out->actions.width)) && guess_deltas(r, e) &&
           guess_state_padding(r, e) &&
           (e->origin || e->converted_horizon ||
            guess(r, "actions", "horizon", text_format("%d rows, openpi's default", out->actions.horizon))) &&
           (e->origin || !r->signs.pi05 ||
            guess(r, "prompt", "template", text_format("the state is in the prompt (discrete_state_input)")));
}

static bool go_without_adapter(reader *r, const evidence *e)
{
    if (r->changes)
        return guess_robot(r, e);
    text cause = e->origin
                     ? text_format("was trained with config %s, whose adapter pirun does not know", e->config.name)
                     : text_format("does not say which config it was trained with");
    if (e->config.unknown_option)
        cause = text_format("was trained with config %s, whose option %s pirun lacks", e->config.name,
                            e->config.unknown_option);
    text cure = text_format("give `preset` (these fit: %s), or describe your robot with `recipe=FILE`",
                            presets_that_fit(r, e).s);
    if (r->settings->inspecting)
        return reader_note(r, "It cannot run yet, as it %s. To run, %s.", cause.s, cure.s) && guess_robot(r, e);
    return fail(r->err, PIRUN_BAD_ARGUMENT,
                "%s is an openpi checkpoint that %s; %s, starting from "
                "`pirun inspect %s --write-recipe FILE`",
                r->out->folder, cause.s, cure.s, r->out->folder);
}

bool openpi_read(reader *r)
{
    evidence e = {0};
    if (!read_weights(r, &e) || !openpi_list_assets(r, &e.assets) || !choose_config(r, &e) ||
        !openpi_read_statistics(r, &e.assets, e.config.asset_id, &e.statistics) ||
        (e.config.adapter && !review_adapter(r, &e)) || !apply_config(r, &e) ||
        !(e.config.adapter ? apply_adapter(r, &e) : go_without_adapter(r, &e)))
        return false;
    return !e.statistics.source || reader_note(r, "The statistics are those of %s.", e.statistics.source);
}
