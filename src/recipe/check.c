/* Checks each field against the schema, then the fields against each other. */
#include "base/utf8.h"
#include "recipe/schema.h"

#include <math.h>

#define LARGEST_STATISTIC 1e30 /* sums of them must fit float32 */
#define refuse(err, ...) fail(err, PIRUN_BAD_FILE, __VA_ARGS__)

static bool check_range(const field *f, const char *what, double value, pirun_error *err)
{
    return (value >= f->min && value <= f->max) ||
           refuse(err, "%s: expected %s from %g to %g, but found %g", f->name, what, f->min, f->max, value);
}

static bool check_text(const field *f, const char *value, pirun_error *err)
{
    if (!value)
        return f->optional || refuse(err, "%s: it is missing", f->name);
    return check_range(f, "a length", (double)strlen(value), err) &&
           (utf8_is_valid(value, strlen(value)) || refuse(err, "%s: it is not valid UTF-8", f->name));
}

static bool check_texts(const field *f, const char *const *values, pirun_error *err)
{
    int count = 0;
    while (values && values[count])
        count++;
    return check_range(f, "a length", count, err);
}

static bool check_statistics(const field *f, const normalization *n, pirun_error *err)
{
    const double *values = *CONST_MEMBER(const double *, n, f);
    if (n->count < 0 || n->count > RECIPE_MAX_WIDTH)
        return refuse(err, "%s: expected at most %d numbers, but found %d", f->name, RECIPE_MAX_WIDTH, n->count);
    for (int i = 0; values && i < n->count; i++)
        if (!(fabs(values[i]) <= LARGEST_STATISTIC))
            return refuse(err, "%s[%d]: %g is no usable statistic; compute them again", f->name, i, values[i]);
    return true;
}

static bool check_metadata(const char *metadata, pirun_error *err)
{
    arena scratch = {0};
    const cJSON *parsed = json_parse((bytes){metadata, strlen(metadata)}, &scratch, err);
    bool ok = parsed ? cJSON_IsObject(parsed) || json_fail_expected(parsed, "metadata", "an object", err)
                     : fail_in(err, "metadata");
    arena_free(&scratch);
    return ok;
}

static bool check_fields(const field *fields, const void *owner, pirun_error *err);

static bool check_list(const field *f, const void *owner, pirun_error *err)
{
    if (!check_range(f, "a length", list_length(owner, f), err))
        return false;
    for (int i = 0; i < list_length(owner, f); i++)
        if (!check_fields(f->fields, CONST_MEMBER(char, owner, f) + (size_t)i * f->item_size, err))
            return fail_inside_item(err, f->name, i);
    return true;
}

static bool check_field(const field *f, const void *owner, pirun_error *err)
{
    switch (f->kind) {
    case FIELD_INT:
    case FIELD_CHOICE: return check_range(f, "a whole number", *CONST_MEMBER(int, owner, f), err);
    case FIELD_NUMBER: return check_range(f, "a number", *CONST_MEMBER(double, owner, f), err);
    case FIELD_TEXT: return check_text(f, *CONST_MEMBER(const char *, owner, f), err);
    case FIELD_TEXTS: return check_texts(f, *CONST_MEMBER(const char *const *, owner, f), err);
    case FIELD_GROUP:
    case FIELD_PREVIOUS: return check_fields(f->fields, CONST_MEMBER(char, owner, f), err) || fail_inside(err, f->name);
    case FIELD_LIST: return check_list(f, owner, err);
    case FIELD_STATISTICS: return check_statistics(f, owner, err);
    default: return true;
    }
}

static bool check_fields(const field *fields, const void *owner, pirun_error *err)
{
    for (const field *f = fields; f->name; f++)
        if (!group_is_absent(f, owner) && !check_field(f, owner, err))
            return false;
    return true;
}

/* A key that two entries both answer to, or NULL. */
static const char *shared_key(const char *name, const char *const *aliases, const char *other_name,
                              const char *const *other_aliases)
{
    if (recipe_key_matches(other_name, other_aliases, name))
        return name;
    for (; aliases && *aliases; aliases++)
        if (recipe_key_matches(other_name, other_aliases, *aliases))
            return *aliases;
    return NULL;
}

static bool check_cameras(const recipe *r, pirun_error *err)
{
    for (int i = 0; i < r->camera_count; i++) {
        const recipe_camera *camera = &r->cameras[i];
        if (camera->required && camera->spare)
            return refuse(err, "cameras[%d].spare: a required camera cannot be spare", i);
        for (int j = 0; j < i; j++) {
            const char *key = shared_key(camera->name, camera->aliases, r->cameras[j].name, r->cameras[j].aliases);
            if (key)
                return refuse(err, "cameras[%d]: \"%s\" already names cameras[%d]", i, key, j);
        }
    }
    return true;
}

static bool check_normalization(const normalization *n, const char *path, int width, pirun_error *err)
{
    if (n->mode == NORM_IDENTITY)
        return true;
    bool range = n->mode == NORM_RANGE;
    if (!normalization_is_complete(n))
        return refuse(err, "%s: this mode needs the lists %s", path, range ? "low and high" : "mean and std");
    if (n->count < width)
        return refuse(err, "%s: the statistics have %d columns, but the width is %d", path, n->count, width);
    for (int i = 0; i < n->count; i++)
        if (range ? n->high[i] < n->low[i] : n->std[i] < 0)
            return refuse(err, range ? "%s.high[%d]: it is below low" : "%s.std[%d]: it is negative", path, i);
    return true;
}

static bool check_state(const recipe *r, pirun_error *err)
{
    const recipe_state *state = &r->state;
    int width = recipe_state_width(r);
    for (int i = 0; i < state->part_count; i++) {
        const recipe_state_part *part = &state->parts[i];
        for (int j = 0; j < i; j++) {
            const char *key = shared_key(part->name, part->aliases, state->parts[j].name, state->parts[j].aliases);
            if (key)
                return refuse(err, "state.parts[%d]: \"%s\" already names state.parts[%d]", i, key, j);
        }
    }
    if (width > state->padded_width)
        return refuse(err,
                      "state.parts: their %d values exceed state.padded_width, %d, the most that the network takes",
                      width, state->padded_width);
    if (state->min_width > 0 && (state->part_count != 1 || state->min_width > width))
        return refuse(err, "state.min_width: expected 0, or at most the width of a lone part, but found %d",
                      state->min_width);
    return check_normalization(&state->normalization, "state.normalization", width, err);
}

static bool check_actions(const recipe *r, pirun_error *err)
{
    const recipe_actions *actions = &r->actions;
    int state_width = recipe_state_width(r);
    if (actions->width > actions->padded_width)
        return refuse(err, "actions.width: %d exceeds actions.padded_width, %d", actions->width, actions->padded_width);
    for (int i = 0; actions->delta_from && i < actions->width; i++)
        if (actions->delta_from[i] < -1 || actions->delta_from[i] >= state_width)
            return refuse(err, "actions.delta_from[%d]: expected -1 or a state value from 0 to %d, but found %d", i,
                          state_width - 1, actions->delta_from[i]);
    if (actions->previous.mode == NORM_IDENTITY && actions->normalization.mode != NORM_IDENTITY)
        return refuse(err, "actions.previous.mode: it may be identity only if actions.normalization.mode is");
    if (r->robot == ROBOT_ALOHA && MIN(state_width, actions->width) < RECIPE_ALOHA_WIDTH)
        return refuse(
            err, "robot: aloha needs %d state values and action columns or more, but there are %d and %d; use plain",
            RECIPE_ALOHA_WIDTH, state_width, actions->width);
    return check_normalization(&actions->normalization, "actions.normalization", actions->width, err) &&
           check_normalization(&actions->previous, "actions.previous", actions->width, err);
}

static bool check_bounds(const recipe_bounds *bounds, const char *name, int width, pirun_error *err)
{
    return !bounds->values || bounds->count == width ||
           refuse(err, "limits.%s: expected a number or null for each of the %d actions, but found %d", name, width,
                  bounds->count);
}

static bool check_limits(const recipe *r, pirun_error *err)
{
    const recipe_limits *limits = &r->limits;
    int width = r->actions.width;
    if (!check_bounds(&limits->low, "low", width, err) || !check_bounds(&limits->high, "high", width, err) ||
        !check_bounds(&limits->max_step, "max_step", width, err))
        return false;
    const double *low = limits->low.values, *high = limits->high.values, *step = limits->max_step.values;
    for (int i = 0; i < width; i++) {
        if ((low && low[i] > LARGEST_STATISTIC) || (high && high[i] < -LARGEST_STATISTIC) ||
            (low && high && low[i] > high[i]))
            return refuse(err, "limits.low[%d]: no value lies between it and limits.high[%d]", i, i);
        if (step && step[i] <= 0)
            return refuse(err, "limits.max_step[%d]: expected a number above 0, or null", i);
    }
    if (step && limits->first_step == FIRST_STEP_UNSET)
        return refuse(err, "limits.first_step: give from_state if the actions are positions of the state's joints, or "
                           "free if they are not, as velocities are");
    return step || limits->first_step == FIRST_STEP_UNSET ||
           refuse(err, "limits.first_step: it has no effect without max_step");
}

static bool check_template(const recipe *r, pirun_error *err)
{
    int tasks = 0, states = 0;
    for (const char *at = strchr(r->prompt.template, '{'); at; at = strchr(at + 1, '{')) {
        int length = (int)strspn(at + 1, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_ ");
        if (text_after(at, "{task}"))
            tasks++;
        else if (text_after(at, "{state}"))
            states++;
        else if (at[1 + length] == '}')
            return refuse(err, "prompt.template: %.*s is unknown; use {task} and {state}", length + 2, at);
    }
    if (tasks != 1 || states > 1)
        return refuse(err, "prompt.template: it needs {task} once, and may have {state} once");
    return states == 0 || r->state.part_count > 0 ||
           refuse(err, "state.parts: it is empty, but the prompt has {state}");
}

static bool check_sampling(const recipe *r, pirun_error *err)
{
    const recipe_sampling *sampling = &r->sampling;
    if (sampling->min_period > sampling->max_period)
        return refuse(err, "sampling.min_period: %g exceeds max_period, %g", sampling->min_period,
                      sampling->max_period);
    if (sampling->rtc_mode == PIRUN_RTC_TRAINED && sampling->max_delay == 0)
        return refuse(err, "sampling.rtc_mode: trained needs a policy that was trained with an action prefix, but "
                           "max_delay is 0; use guided");
    return sampling->max_delay <= r->actions.horizon ||
           refuse(err, "sampling.max_delay: %d exceeds actions.horizon, %d", sampling->max_delay, r->actions.horizon);
}

static bool check_memory(const recipe_memory *memory, pirun_error *err)
{
    if (memory->frames > 0 && !memory->images && !memory->states)
        return refuse(err, "memory: it holds neither images nor states; set one, or give memory as null");
    int ticks = (memory->frames - 1) * memory->stride;
    return ticks <= RECIPE_MAX_MEMORY_TICKS ||
           refuse(err, "memory: its frames reach %d ticks back, past the limit of %d", ticks, RECIPE_MAX_MEMORY_TICKS);
}

bool recipe_check(const recipe *r, pirun_error *err)
{
    return check_fields(recipe_fields, r, err) && check_cameras(r, err) && check_state(r, err) &&
           check_actions(r, err) && check_limits(r, err) && check_template(r, err) && check_sampling(r, err) &&
           check_memory(&r->memory, err) && (!r->metadata || check_metadata(r->metadata, err));
}
