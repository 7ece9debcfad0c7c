#include "process/state.h"

#include "process/normalize.h"
#include "process/request.h"
#include "process/robot.h"

#include <math.h>

static bool fail_listing_parts(const recipe_state *state, const pirun_request *request, pirun_error *err)
{
    error_append(err, "; expected %s", state->part_count > 0 ? "" : "none");
    for (int i = 0; i < state->part_count; i++) {
        const recipe_state_part *part = &state->parts[i];
        error_append(err, "%s%s (", i > 0 ? ", " : "", part->name);
        if (state->min_width > 0 && state->min_width < part->width)
            error_append(err, "%d to ", state->min_width);
        error_append(err, "%d value%s)", part->width, part->width == 1 ? "" : "s");
    }
    error_append(err, "; received %s", request->state_count > 0 ? "" : "none");
    for (size_t i = 0; i < request->state_count; i++) {
        pirun_state given = request_state(request, i);
        error_append(err, "%s%.100s (%zu)", i > 0 ? ", " : "", given.key ? given.key : "one without a name",
                     given.count);
    }
    return false;
}

static bool is_zero_from(const double *values, size_t first, size_t end)
{
    while (first < end && values[first] == 0)
        first++;
    return first == end;
}

/* A state that comes in one piece may be short, or already padded. */
static bool take_whole(robot_state *s, guard *g, pirun_state given, pirun_error *err)
{
    const recipe_state *state = &g->rules->recipe->state;
    size_t width = (size_t)recipe_state_width(g->rules->recipe),
           least = state->min_width > 0 ? (size_t)state->min_width : width;
    bool padded = width > 0 && given.count > width && given.count == (size_t)state->padded_width &&
                  is_zero_from(given.values, width, given.count);
    if (!padded && (given.count < least || given.count > width))
        return fail_request(err, "the state has %zu values", given.count);
    if (padded && given.values[width - 1] == 0)
        guard_warn(g, CHECK_PADDED_STATE, "",
                   "the state is padded with zeros to %zu values, and the last of the policy's %zu is zero too; pass "
                   "only the robot's own, so that a missing joint is noticed",
                   given.count, width);
    s->width = (int)MIN(given.count, width);
    for (int i = 0; i < s->width; i++)
        s->given[i] = given.values[i];
    return true;
}

static bool take_part(robot_state *s, guard *g, pirun_state given, bool *taken, pirun_error *err)
{
    const recipe_state *state = &g->rules->recipe->state;
    int offset = 0;
    for (int i = 0; i < state->part_count; offset += state->parts[i++].width) {
        const recipe_state_part *part = &state->parts[i];
        if (!recipe_key_matches(part->name, part->aliases, given.key))
            continue;
        if (taken[i])
            return fail_request(err, "the state %s is given twice", part->name);
        taken[i] = true;
        if (state->part_count == 1)
            return take_whole(s, g, given, err);
        if (given.count != (size_t)part->width)
            return fail_request(err, "the state %s has %zu values", part->name, given.count);
        memcpy(s->given + offset, given.values, given.count * sizeof *given.values);
        s->width += part->width;
        return true;
    }
    return fail_request(err, "unknown state \"%.100s\"", given.key);
}

static bool join_parts(robot_state *s, guard *g, const pirun_request *request, pirun_error *err)
{
    const recipe_state *state = &g->rules->recipe->state;
    bool taken[RECIPE_MAX_STATE_PARTS] = {false};
    memset(s->given, 0, (size_t)state->padded_width * sizeof *s->given);
    s->width = 0;
    for (size_t i = 0; i < request->state_count; i++) {
        pirun_state given = request_state(request, i);
        if (!given.values && given.count > 0)
            return fail(err, PIRUN_BAD_ARGUMENT, "the values of state %zu are NULL", i);
        if (!given.key || !given.key[0])
            return request->state_count == 1 ? take_whole(s, g, given, err)
                                             : fail_request(err, "a state in several parts needs a name for each");
        if (!take_part(s, g, given, taken, err))
            return false;
    }
    for (int i = 0; i < state->part_count; i++)
        if (!taken[i])
            return fail_request(err, "the state %s is missing", state->parts[i].name);
    return true;
}

/* Where the recipe does not know the robot's width, the statistics and the delta actions still say something of it. */
static bool settle_width(robot_state *s, guard *g, pirun_error *err)
{
    const recipe *r = g->rules->recipe;
    for (int i = 0; r->actions.delta_from && i < r->actions.width; i++)
        if (r->actions.delta_from[i] >= s->width)
            return fail_request(err, "the state has only %d values, but action column %d is relative to value %d",
                                s->width, i, r->actions.delta_from[i]);
    int trained = r->state.normalization.mode == NORM_IDENTITY ? 0 : recipe_state_width(r);
    while (trained > 0 && range_is_padding(&g->rules->state[trained - 1]))
        trained--;
    if (s->width < trained)
        guard_warn(g, CHECK_SHORT_STATE, "",
                   "the state has %d values, but the policy's statistics have %d; the rest are taken as zero", s->width,
                   trained);
    bool may_be_padded = trained > 0 && r->state.min_width > 0 && s->width == r->state.padded_width;
    while (may_be_padded && s->width > MAX(trained, r->state.min_width) && s->values[s->width - 1] == 0)
        s->width--;
    return true;
}

bool robot_state_open(const recipe *r, arena *memory, robot_state *s, pirun_error *err)
{
    s->given = arena_alloc(memory, (size_t)r->state.padded_width, sizeof *s->given, err);
    s->values = arena_alloc(memory, (size_t)r->state.padded_width, sizeof *s->values, err);
    return s->given && s->values;
}

static bool read_values(robot_state *s, const pirun_request *request, guard *g, pirun_error *err)
{
    const recipe *r = g->rules->recipe;
    if (!join_parts(s, g, request, err))
        return fail_listing_parts(&r->state, request, err);
    for (int i = 0; i < r->state.padded_width; i++) {
        s->values[i] = rounded(r->float64, s->given[i]);
        if (!isfinite(s->values[i]))
            return fail_request(err, "state value %s is %g, but must be finite", column_label(r->state.names, i).s,
                                s->values[i]);
    }
    robot_state_to_policy(r->robot, s->values);
    return settle_width(s, g, err);
}

bool robot_state_read(robot_state *s, const pirun_request *request, guard *g, pirun_error *err)
{
    return read_values(s, request, g, err) && guard_state(g, s->values, s->width, err);
}

bool robot_state_read_past(robot_state *s, const pirun_request *request, guard *g, pirun_error *err)
{
    return read_values(s, request, g, err) && guard_past_state(g, s->values, s->width, err);
}

void robot_state_as_action(const recipe *r, const robot_state *s, float *action)
{
    for (int i = 0; i < r->actions.width; i++) {
        int joint = r->actions.delta_from && r->actions.delta_from[i] >= 0 ? r->actions.delta_from[i] : i;
        bool is_known = r->limits.first_step == FIRST_STEP_FROM_STATE && joint < s->width;
        action[i] = is_known ? (float)s->given[joint] : NAN;
    }
}
