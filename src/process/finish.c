/* From the network's chunk to actions in robot units. */
#include "process/normalize.h"
#include "process/observation.h"
#include "process/robot.h"

#include <math.h>

void prepare_steps(observation *o, const pirun_request *request)
{
    size_t width = (size_t)o->recipe->actions.width;
    robot_state_as_action(o->recipe, &o->state, o->before_first);
    o->takeover_row = 0;
    if (!o->continues)
        return;
    /* A moving arm lags its targets, so a chunk that continues another is measured against that. */
    memcpy(o->before_first, request->previous, width * sizeof(float));
    o->takeover_row = MIN(request->delay, (int)request->previous_rows);
    if (o->takeover_row > 0)
        memcpy(o->before_takeover, request->previous + (size_t)(o->takeover_row - 1) * width, width * sizeof(float));
}

static bool fail_not_finite(const recipe_actions *actions, int column, pirun_error *err)
{
    return fail(err, PIRUN_NOT_FINITE,
                "action %s is not finite, so none are returned; check the state's units and the checkpoint, or try "
                "precision f32",
                column_label(actions->names, column).s);
}

static bool finish_row(const observation *o, const float *in, float *out, pirun_error *err)
{
    const recipe *r = o->recipe;
    const recipe_actions *actions = &r->actions;
    for (int i = 0; i < actions->width; i++) {
        o->row[i] = unnormalize(&actions->normalization, r->float64, i, in[i]);
        if (!isfinite(o->row[i]))
            return fail_not_finite(actions, i, err);
    }
    if (!guard_action_row(o->guard, o->row, err))
        return false;
    for (int i = 0; actions->delta_from && i < actions->width; i++)
        if (actions->delta_from[i] >= 0)
            o->row[i] = rounded(r->float64, o->row[i] + o->state.values[actions->delta_from[i]]);
    robot_action_from_policy(r->robot, o->row);
    for (int i = 0; i < actions->width; i++) {
        out[i] = (float)o->row[i];
        if (!isfinite(out[i]))
            return fail_not_finite(actions, i, err);
    }
    return true;
}

/* The row that the robot will have played just before this one. */
static const float *row_before(const observation *o, size_t row)
{
    if (row == 0)
        return o->before_first;
    return row == (size_t)o->takeover_row ? o->before_takeover
                                          : o->actions + (row - 1) * (size_t)o->recipe->actions.width;
}

bool observation_finish(observation *o, const float *chunk, float *actions, pirun_error *err)
{
    const recipe_actions *shape = &o->recipe->actions;
    size_t rows = (size_t)shape->horizon, width = (size_t)shape->width;
    if (!o->prepared)
        return fail(err, PIRUN_INTERNAL_ERROR, "a chunk came without a prepared request");
    for (size_t row = 0; row < rows; row++) {
        float *out = o->actions + row * width;
        if (!finish_row(o, chunk + row * (size_t)shape->padded_width, out, err) ||
            !guard_limits(o->guard, out, row_before(o, row), err))
            return fail_in(err, "row %zu of the chunk", row);
    }
    guard_remember_chunk(o->guard, o->state.given, o->actions);
    memcpy(actions, o->actions, rows * width * sizeof *actions);
    return true;
}
