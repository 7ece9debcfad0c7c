#include "checkpoint/review.h"

#include "checkpoint/statistics.h"
#include "checkpoint/weights.h"

#include <math.h>

/* ---- The recipe file ---- */

static bool fail_contradiction(reader *r, const char *field, const char *setting)
{
    return fail(r->err, PIRUN_BAD_ARGUMENT,
                "%s contradicts `%s`; remove it from the file, or write the file again with that setting", field,
                setting);
}

static bool same_list(const double *a, const double *b, int count)
{
    for (int i = 0; a && b && i < count; i++)
        if (a[i] != b[i])
            return false;
    return true;
}

static bool same_statistics(const normalization *a, const normalization *b)
{
    return a->count == b->count && same_list(a->mean, b->mean, a->count) && same_list(a->std, b->std, a->count) &&
           same_list(a->low, b->low, a->count) && same_list(a->high, b->high, a->count);
}

/* A recipe file written for one checkpoint is easily used with another, so say when it replaces the statistics. */
static bool review_normalization(reader *r, const char *what, const normalization *read, const normalization *changed)
{
    if (read->mode == NORM_IDENTITY || r->settings->raw)
        return true;
    if (changed->mode == NORM_IDENTITY && !normalization_is_complete(read))
        return fail(r->err, PIRUN_BAD_FILE,
                    "%s.normalization.mode is identity, and %s; to run without statistics pass `raw=true`", what,
                    r->lacks_statistics ? r->lacks_statistics : "there are none");
    if (!normalization_is_complete(read) || (changed->mode != NORM_IDENTITY && same_statistics(read, changed)))
        return true;
    if (r->settings->statistics)
        return fail_contradiction(r, text_format("%s.normalization", what).s, "statistics");
    return reader_assume(r, "The recipe file %s the checkpoint's statistics of the %s.",
                         changed->mode == NORM_IDENTITY ? "turns off" : "replaces", what);
}

/* A whole recipe has every field, so it would undo these settings. */
static bool review_settings(reader *r, const recipe *read)
{
    const checkpoint_settings *s = r->settings;
    const recipe *changed = r->recipe;
    const struct {
        const char *setting, *value, *field;
        bool kept;
    } rules[] = {
        {"preprocessing", s->preprocessing, "images.padding", read->images.padding == changed->images.padding},
        {"preprocessing", s->preprocessing, "images.alignment", read->images.alignment == changed->images.alignment},
        {"preprocessing", s->preprocessing, "prompt.padded_state",
         read->prompt.padded_state == changed->prompt.padded_state},
        {"preprocessing", s->preprocessing, "prompt.split_digits",
         read->prompt.split_digits == changed->prompt.split_digits},
        {"prompt_template", s->prompt_template, "prompt.template",
         text_equal(read->prompt.template, changed->prompt.template)},
        {"padding_bin", s->padding_bin, "prompt.padding_bin", read->prompt.padding_bin == changed->prompt.padding_bin},
    };
    for (int i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].value && !rules[i].kept)
            return fail_contradiction(r, rules[i].field, rules[i].setting);
    return true;
}

static bool review_camera_order(reader *r, const recipe *read)
{
    int last = -1;
    for (int i = 0; i < r->recipe->camera_count && !r->cameras_in_doubt; i++) {
        const char *name = r->recipe->cameras[i].name;
        int slot = name ? recipe_camera_slot(read, name) : -1;
        if (slot >= 0 && slot < last)
            return reader_assume(r,
                                 "The recipe file puts camera %s after %s, but the network had them in the other "
                                 "order.",
                                 name, read->cameras[last].name);
        last = MAX(last, slot);
    }
    return true;
}

/* A whole recipe repeats the checkpoint's settings, so only changed ones count as given. */
static bool review_guidance(reader *r, const recipe_sampling *read)
{
    const recipe_sampling *changed = &r->recipe->sampling;
    bool kept = changed->rtc_horizon == read->rtc_horizon && changed->rtc_schedule == read->rtc_schedule &&
                changed->rtc_guidance == read->rtc_guidance;
    bool names_mode = json_field(json_field(r->changes, "sampling"), "rtc_mode");
    return kept || !names_mode || changed->rtc_mode == PIRUN_RTC_GUIDED ||
           fail(r->err, PIRUN_BAD_FILE,
                "sampling: the guidance settings have no effect while rtc_mode is trained; set it to guided, or "
                "leave them out");
}

/* A whole recipe of another policy has these parts too, and would change what the network computes. */
static bool review_memory(reader *r, const recipe_memory *read)
{
    const recipe_memory *changed = &r->recipe->memory;
    if (read->frames > 0 && changed->frames == 0)
        return fail(r->err, PIRUN_BAD_FILE,
                    "memory: the policy was trained with one, so it cannot be null; leave it out");
    if (changed->images != read->images || changed->states != read->states ||
        changed->attention_every != read->attention_every)
        return fail(r->err, PIRUN_BAD_FILE,
                    "memory: the policy was trained %s; only its frames and stride can change, so leave the rest out",
                    read->frames > 0 ? "with another" : "without one");
    return (changed->frames == read->frames && changed->stride == read->stride) ||
           reader_assume(r,
                         "The recipe file gives the memory %d frames, %d ticks apart, where training had %d, %d apart.",
                         changed->frames, changed->stride, read->frames, read->stride);
}

static bool review_network(reader *r, const recipe_network *read)
{
    const recipe_network *changed = &r->recipe->network;
    bool same_backbone = changed->vision_heads == read->vision_heads && changed->head_size == read->head_size &&
                         changed->vision_epsilon == read->vision_epsilon && changed->text_epsilon == read->text_epsilon;
    if (r->backbone && !same_backbone) /* as when an inspection without the backbone wrote its guesses */
        return fail(r->err, PIRUN_BAD_FILE,
                    "network: the heads or the epsilons are not those of the backbone in %s; remove them from the "
                    "file, or give the backbone that was trained with `backbone`",
                    r->backbone);
    bool kept = same_backbone && changed->self_attention_every == read->self_attention_every &&
                changed->image_markers == read->image_markers && changed->empty_slots == read->empty_slots &&
                changed->camera_slots == read->camera_slots;
    return kept || reader_assume(r, "The recipe file's network is not the one that the checkpoint describes.");
}

bool review_changes(reader *r, const recipe *read)
{
    return review_settings(r, read) && review_guidance(r, &read->sampling) && review_camera_order(r, read) &&
           review_memory(r, &read->memory) && review_network(r, &read->network) &&
           review_normalization(r, "state", &read->state.normalization, &r->recipe->state.normalization) &&
           review_normalization(r, "actions", &read->actions.normalization, &r->recipe->actions.normalization);
}

/* ---- The statistics ---- */

static bool review_state_width(reader *r)
{
    const normalization *n = &r->recipe->state.normalization;
    const double *lists[] = {n->mean, n->std, n->low, n->high};
    int given = recipe_state_width(r->recipe), trained = statistics_used_width(lists, COUNT_OF(lists), n->count);
    return !json_field(json_field(r->changes, "state"), "parts") || given >= trained ||
           reader_assume(r, "The recipe file's state has %d values, but the statistics have %d; is a joint missing?",
                         given, trained);
}

/* Offsets are centred near zero. Positions share the state's mean, which shows only where that is far from zero. */
static bool looks_like_position(const recipe *r, int column)
{
    const normalization *state = &r->state.normalization, *actions = &r->actions.normalization;
    int from = r->actions.delta_from[column];
    if (!state->mean || !state->std || !actions->mean || from >= state->count || column >= actions->count)
        return false;
    double mean = state->mean[from], apart = fabs(actions->mean[column] - mean);
    return fabs(mean) > state->std[from] / 4 && apart < fabs(mean) / 10;
}

/* Adding the state to a position would send a joint twice as far. A checkpoint's own choice needs no second guess. */
static bool review_deltas(reader *r)
{
    const recipe_actions *actions = &r->recipe->actions;
    if (!actions->delta_from || !(r->changes || r->settings->preset || r->settings->statistics))
        return true;
    text columns = {""};
    int offsets = 0, doubtful = 0;
    for (int column = 0; column < actions->width; column++) {
        if (actions->delta_from[column] < 0)
            continue;
        offsets++;
        if (looks_like_position(r->recipe, column)) {
            doubtful++;
            text_list(&columns, text_format("%d", column).s);
        }
    }
    return doubtful == 0 || 3 * doubtful < offsets ||
           reader_assume(
               r,
               "The state is added to action columns %s, but their statistics look like those of positions, "
               "not of offsets. Check actions.delta_from, and that the statistics are those used in training.",
               columns.s);
}

bool review_statistics(reader *r)
{
    return review_state_width(r) && review_deltas(r);
}

/* ---- What the checkpoint's own files declare ---- */

static bool has_deltas(const int *delta_from, int width)
{
    for (int i = 0; delta_from && i < width; i++)
        if (delta_from[i] >= 0)
            return true;
    return false;
}

void review_declare(reader *r, const recipe *own)
{
    r->declared.state_in_prompt = strstr(own->prompt.template, "{state}") != NULL;
    r->declared.delta_from = own->actions.delta_from;
    r->declared.width = own->actions.width;
    r->declared.deltas = has_deltas(own->actions.delta_from, own->actions.width);
}

static bool drops_deltas(const reader *r)
{
    const recipe_actions *actions = &r->recipe->actions;
    if (!has_deltas(actions->delta_from, actions->width))
        return r->declared.deltas;
    for (int i = 0; r->declared.delta_from && i < MIN(r->declared.width, actions->width); i++)
        if (r->declared.delta_from[i] >= 0 && actions->delta_from[i] != r->declared.delta_from[i])
            return true;
    return false;
}

static const char *dropped_state(const reader *r)
{
    if (r->declared.state_in_prompt && !strstr(r->recipe->prompt.template, "{state}"))
        return "the checkpoint was trained with the state in its prompt, but the recipe's prompt.template has no "
               "{state}, so the policy would not know where the robot is; use the checkpoint's own template";
    if (weights_take_state(r->weights) && r->recipe->state.part_count == 0)
        return "the network reads a state, but the recipe's state.parts is empty, so the policy would not know where "
               "the robot is; list the state's parts";
    return NULL;
}

void review_dropped(reader *r)
{
    r->out->dropped_state = dropped_state(r);
    if (drops_deltas(r))
        r->out->dropped_deltas = "the checkpoint's actions are offsets from the state, but the recipe's "
                                 "actions.delta_from does not add each to its own joint, so the robot would go to the "
                                 "wrong positions; use the checkpoint's own";
}
