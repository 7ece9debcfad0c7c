/* The recipe's own limits on each column's value and step. NaN stands for no limit, as it fails every comparison. */
#include "guard/guard.h"

#include <math.h>

typedef struct {
    double low, high;
} interval;

static double limit_at(const recipe_bounds *bounds, int column)
{
    return bounds->values ? bounds->values[column] : NAN;
}

static bool is_outside(interval allowed, float value)
{
    return value < allowed.low || value > allowed.high;
}

/* The nearest float inside, which a bound's own nearest float need not be. */
static float clamp(interval allowed, float value)
{
    bool is_below = value < allowed.low;
    float bound = (float)(is_below ? allowed.low : allowed.high);
    return is_outside(allowed, bound) ? nextafterf(bound, is_below ? INFINITY : -INFINITY) : bound;
}

/* Clamps `value`, or refuses it. */
static bool enforce(guard *g, check_kind kind, int column, interval allowed, float *value, const char *breach,
                    pirun_error *err)
{
    const recipe *r = g->rules->recipe;
    text label = column_label(r->actions.names, column), subject = column_subject(r->actions.names, column);
    if (r->limits.on_breach == BREACH_REFUSE)
        return guard_refuse(g, kind, subject.s, err, "action %s is %g, %s", label.s, *value, breach);
    float clamped = clamp(allowed, *value);
    guard_warn(g, kind, subject.s, "action %s was %g, %s, so it is clamped to %g", label.s, *value, breach, clamped);
    *value = clamped;
    return true;
}

static bool limit_column(guard *g, int column, float *value, double from, pirun_error *err)
{
    const recipe *r = g->rules->recipe;
    interval range = {limit_at(&r->limits.low, column), limit_at(&r->limits.high, column)};
    if (is_outside(range, *value)) {
        text breach = text_format("past the recipe's limit of %g", *value < range.low ? range.low : range.high);
        if (!enforce(g, CHECK_JOINT_LIMIT, column, range, value, breach.s, err))
            return false;
    }
    double step = limit_at(&r->limits.max_step, column);
    interval nearby = {from - step, from + step};
    if (!is_outside(nearby, *value))
        return true;
    text breach = text_format("further from %g than the recipe's max_step of %g", from, step);
    if (!enforce(g, CHECK_JOINT_STEP, column, nearby, value, breach.s, err))
        return false;
    if (!is_outside(range, *value))
        return true;
    return guard_refuse(g, CHECK_JOINT_LIMIT, column_subject(r->actions.names, column).s, err,
                        "joint %s is at %g, more than one step outside the recipe's limits; move it back inside them",
                        column_label(r->actions.names, column).s, from);
}

bool guard_limits(guard *g, float *row, const float *from, pirun_error *err)
{
    for (int i = 0; !g->dry_run && i < g->rules->recipe->actions.width; i++)
        if (!limit_column(g, i, &row[i], from ? from[i] : NAN, err))
            return false;
    return true;
}
