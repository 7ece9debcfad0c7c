/* States, previous chunks and actions against their training ranges. */
#include "guard/guard.h"

#include <float.h>
#include <math.h>

static const char *name_of(const char *const *names, int column)
{
    for (int i = 0; names && names[i]; i++)
        if (i == column)
            return names[i];
    return NULL;
}

text column_label(const char *const *names, int column)
{
    const char *name = name_of(names, column);
    return name ? text_format("%d (%.100s)", column, name) : text_format("%d", column);
}

text column_subject(const char *const *names, int column)
{
    const char *name = name_of(names, column);
    return name ? text_format("%.100s", name) : text_format("%d", column);
}

/* ---- The state ---- */

static bool check_state_value(guard *g, int column, double value, pirun_error *err)
{
    const training_range *range = &g->rules->state[column];
    const char *const *names = g->rules->recipe->state.names;
    if (range_is_far(range, value))
        return guard_refuse(g, CHECK_STATE_RANGE, column_subject(names, column).s, err,
                            "state value %s is %g, far outside its training range of about %g to %g; check the units "
                            "(degrees or radians), the joints' order and the calibration",
                            column_label(names, column).s, value, range->low, range->high);
    if (range_is_unusual(range, value))
        guard_warn(g, CHECK_UNUSUAL_STATE, column_subject(names, column).s,
                   "state value %s is %g, outside its training range of about %g to %g, so the policy may act oddly",
                   column_label(names, column).s, value, range->low, range->high);
    return true;
}

static void measure_movement(guard *g, const double *state, int width)
{
    g->movement = 0;
    for (int i = 0; i < MIN(width, HISTORY_JOINTS); i++) {
        const training_range *range = &g->rules->state[i];
        double length = range->known && isfinite(range->reach) ? range_length(range) : 1;
        g->movement = fmax(g->movement, fabs(state[i] - g->history.state[i]) / length);
        g->history.state[i] = (float)fmax(-FLT_MAX, fmin(state[i], FLT_MAX));
    }
}

bool guard_past_state(guard *g, const double *state, int width, pirun_error *err)
{
    if (ranges_look_like_radians(g->rules->state, state, width))
        guard_warn(g, CHECK_RADIANS, "",
                   "the state looks like radians, but the policy was trained on larger units, such as degrees; unless "
                   "the joints really are near zero, convert it");
    for (int i = 0; i < width; i++)
        if (!check_state_value(g, i, state[i], err))
            return false;
    return true;
}

bool guard_state(guard *g, const double *state, int width, pirun_error *err)
{
    measure_movement(g, state, width);
    return guard_past_state(g, state, width, err);
}

/* ---- Actions ---- */

static bool check_row(guard *g, check_kind kind, const training_range *ranges, const double *row, const char *cure,
                      pirun_error *err)
{
    const recipe_actions *actions = &g->rules->recipe->actions;
    for (int i = 0; i < actions->width; i++) {
        if (!range_is_far(&ranges[i], row[i]))
            continue;
        bool is_offset = actions->delta_from && actions->delta_from[i] >= 0;
        if (!guard_refuse(g, kind, column_subject(actions->names, i).s, err,
                          "%saction %s is %g%s, far outside its training range of about %g to %g; %s",
                          kind == CHECK_PREVIOUS_RANGE ? "previous " : "", column_label(actions->names, i).s, row[i],
                          is_offset ? " from the state" : "", ranges[i].low, ranges[i].high, cure))
            return false;
    }
    return true;
}

bool guard_previous_row(guard *g, const double *row, pirun_error *err)
{
    return check_row(g, CHECK_PREVIOUS_RANGE, g->rules->previous, row,
                     "give the previous chunk in robot units, as pirun returned it", err);
}

bool guard_action_row(guard *g, const double *row, pirun_error *err)
{
    return check_row(g, CHECK_ACTION_RANGE, g->rules->actions, row,
                     "check the state, the checkpoint and the precision (`pirun verify`)", err);
}
