#include "checkpoint/checkpoint.h"

#include "checkpoint/config.h"
#include "checkpoint/locate.h"
#include "checkpoint/review.h"
#include "checkpoint/tokenizer_config.h"
#include "checkpoint/unused.h"
#include "checkpoint/weights.h"

/* ---- Which framework ---- */

typedef struct {
    const char *name;
    bool (*read)(reader *r);
    bool has_own_exporter;
} framework;

enum { LEROBOT, OPENPI, OPENTAU };
static const framework frameworks[] = {
    [LEROBOT] = {"LeRobot", lerobot_read},
    [OPENPI] = {"openpi", openpi_read},
    [OPENTAU] = {"OpenTau", opentau_read, .has_own_exporter = true},
};

/* A setting that would be ignored is more likely a misunderstanding than a habit. */
static bool check_settings_apply(reader *r, int kind)
{
    const checkpoint_settings *s = r->settings;
    const struct {
        const char *setting, *value;
        bool applies;
    } rules[] = {
        {"preset", s->preset, kind == OPENPI},
        {"base", s->base, kind == LEROBOT},
        {"preprocessing", s->preprocessing, kind == LEROBOT},
        {"backbone", s->backbone, kind == LEROBOT},
        {"prompt_template", s->prompt_template, kind == OPENTAU},
        {"padding_bin", s->padding_bin, kind == OPENTAU},
    };
    for (int i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].value && !rules[i].applies)
            return fail(r->err, PIRUN_BAD_ARGUMENT, "`%s` does not apply to %s, which %s saved; leave it out",
                        rules[i].setting, r->out->folder, frameworks[kind].name);
    if (s->raw && s->statistics_set)
        return fail(r->err, PIRUN_BAD_ARGUMENT, "`statistics_set` has no effect with `raw`; give only one");
    if (kind != OPENPI && s->statistics && s->statistics_set)
        return fail(r->err, PIRUN_BAD_ARGUMENT,
                    "`statistics_set` chooses among the checkpoint's own, so it has no effect with `statistics`");
    return !(s->raw && s->statistics) || fail(r->err, PIRUN_BAD_ARGUMENT, "give `raw` or `statistics`, not both");
}

static bool read_framework(reader *r)
{
    int kind = !json_field(r->config, "type") ? OPENPI : opentau_wrote(r->config) ? OPENTAU : LEROBOT;
    if (kind == OPENPI && json_field(r->config, "input_features"))
        return fail(r->err, PIRUN_BAD_FILE, "%s has no type; it should be pi0, pi05 or smolvla", r->config_path);
    if (kind == OPENPI && folder_has(r->out->folder, "policy_preprocessor.json"))
        return fail(r->err, PIRUN_NOT_FOUND, "%s has LeRobot's processor files but not its config.json; copy that too",
                    r->out->folder);
    r->out->framework = frameworks[kind].name;
    r->out->has_own_exporter = frameworks[kind].has_own_exporter;
    if (!check_settings_apply(r, kind) || !frameworks[kind].read(r))
        return false;
    r->out->own_steps = r->recipe->sampling.steps;
    if (kind != OPENPI) /* whose reader knows which parts of the recipe its files gave */
        review_declare(r, r->recipe);
    return true;
}

/* ---- The user's choices ---- */

static bool apply_recipe_file(reader *r)
{
    recipe read = *r->recipe;
    return (recipe_update(r->recipe, r->changes, r->memory, r->err) && review_changes(r, &read)) ||
           fail_in(r->err, "%s", r->settings->recipe);
}

static bool settle_statistics(reader *r)
{
    normalization *all[] = {&r->recipe->state.normalization, &r->recipe->actions.normalization,
                            &r->recipe->actions.previous};
    bool raw = r->settings->raw, complete = normalization_is_complete(all[0]) && normalization_is_complete(all[1]);
    if (!raw && (complete || !r->lacks_statistics))
        return true;
    text cure =
        text_format("give the training data's with `statistics=FILE`, or pass `raw=true` to run in the network's "
                    "own units, which are not a robot's");
    if (r->statistics_cure)
        cure = text_format("%s", r->statistics_cure);
    if (!raw && !r->settings->inspecting)
        return fail(r->err, PIRUN_NOT_FOUND, "missing statistics: %s; %s", r->lacks_statistics, cure.s);
    for (int i = 0; i < COUNT_OF(all); i++)
        if (raw || !normalization_is_complete(all[i]))
            *all[i] = (normalization){.mode = NORM_IDENTITY, .epsilon = all[i]->epsilon, .guard = all[i]->guard};
    if (raw)
        return reader_assume(r, "Raw mode: the state and the actions are in the network's own units, not a robot's.");
    return reader_note(r, "It cannot run yet, for want of statistics: %s. To run, %s.", r->lacks_statistics, cure.s);
}

/* A state that is only text in the prompt may have any length; padding never cuts one. */
static void fit_padding_to_state(reader *r)
{
    bool is_text = !weights_take_state(r->weights);
    recipe_state *state = &r->recipe->state;
    if (is_text && recipe_state_width(r->recipe) <= RECIPE_MAX_WIDTH)
        state->padded_width = MAX(state->padded_width, recipe_state_width(r->recipe));
}

static bool check_recipe(reader *r)
{
    if (recipe_check(r->recipe, r->err))
        return true;
    bool of_statistics = strstr(r->err->message, ".normalization") || strstr(r->err->message, "actions.previous");
    if (of_statistics && r->statistics_files)
        error_append(r->err, ". The statistics were read from %s; `statistics=FILE` gives others",
                     text_join(r->statistics_files).s);
    const char *file = r->settings->recipe;
    return fail_in(r->err, "the recipe of %s%s%s", r->out->folder, file ? " with " : "", file ? file : "");
}

static bool apply_settings(reader *r)
{
    const checkpoint_settings *s = r->settings;
    recipe *out = r->recipe;
    if ((r->changes && !apply_recipe_file(r)) || !settle_statistics(r))
        return false;
    fit_padding_to_state(r);
    if (s->steps)
        out->sampling.steps = s->steps;
    if (s->default_prompt) {
        out->prompt.fallback = arena_format(r->memory, r->err, "%s", s->default_prompt);
        if (!out->prompt.fallback)
            return false;
    }
    if (!check_recipe(r))
        return false;
    review_dropped(r);
    return true;
}

bool checkpoint_open(const char *model, const checkpoint_settings *settings, const logger *log, checkpoint *c,
                     pirun_error *err)
{
    *c = (checkpoint){.recipe = recipe_defaults()};
    reader r = {.out = c,
                .settings = settings,
                .log = log,
                .err = err,
                .memory = &c->memory,
                .recipe = &c->recipe,
                .weights = &c->weights};
    if (settings->recipe) {
        r.changes = json_read(settings->recipe, r.memory, err);
        if (!r.changes)
            return false;
        if (cJSON_IsObject(json_field(r.changes, "recipe"))) /* a policy's whole description */
            r.changes = json_field(r.changes, "recipe");
    }
    c->folder = locate_checkpoint(&r, model);
    return c->folder && config_find(&r) && read_framework(&r) && unused_report(&r) && apply_settings(&r) &&
           review_statistics(&r) && locate_tokenizer(&r) && tokenizer_config_read(&r);
}

void checkpoint_close(checkpoint *c)
{
    arena_free(&c->memory);
    *c = (checkpoint){0};
}
