/* Real-time chunking: takes the previous chunk back into the network's units, and says how it steers the new one. */
#include "process/chunking.h"

#include "process/normalize.h"
#include "process/observation.h"
#include "process/robot.h"

#include <math.h>

#define LARGEST_PLAUSIBLE 10 /* for a normalised value that the network itself produced */

const char *chunking_guidance_setting(const pirun_request *request)
{
    if (request->rtc_horizon != 0)
        return "rtc_horizon";
    if (request->rtc_schedule != PIRUN_RTC_DEFAULT)
        return "rtc_schedule";
    return request->rtc_guidance != 0 ? "rtc_guidance" : NULL;
}

bool chunking_choose_mode(const recipe *r, const pirun_request *request, pirun_rtc_mode *mode, pirun_error *err)
{
    const char *setting = chunking_guidance_setting(request);
    if ((unsigned)request->rtc_mode > PIRUN_RTC_TRAINED)
        return fail(err, PIRUN_BAD_ARGUMENT, "rtc_mode is none of the values in pirun.h");
    *mode = request->rtc_mode;
    if (*mode == PIRUN_RTC_MODE_DEFAULT)
        *mode = setting ? PIRUN_RTC_GUIDED : r->sampling.rtc_mode;
    if (*mode == PIRUN_RTC_TRAINED && r->sampling.max_delay == 0)
        return fail_request(err, "rtc_mode is trained, but this policy was not trained with an action prefix; use "
                                 "guided");
    if (*mode == PIRUN_RTC_TRAINED && setting)
        return fail_request(err, "%s has no effect when rtc_mode is trained; leave it out, or use guided", setting);
    return true;
}

static bool check_settings(const recipe *r, const pirun_request *request, pirun_error *err)
{
    if (!request->previous && request->previous_rows > 0)
        return fail(err, PIRUN_BAD_ARGUMENT, "previous is NULL, but previous_rows is %zu", request->previous_rows);
    if (request->previous_rows > (size_t)r->actions.horizon)
        return fail_request(err, "the previous chunk has %zu rows, but a chunk has only %d; pass its unplayed rows",
                            request->previous_rows, r->actions.horizon);
    if (request->delay < 0 || request->rtc_horizon < 0)
        return fail_request(err, "the delay (%d) and rtc_horizon (%d) count rows, so neither can be negative",
                            request->delay, request->rtc_horizon);
    if ((unsigned)request->rtc_schedule > PIRUN_RTC_ZEROS)
        return fail(err, PIRUN_BAD_ARGUMENT, "rtc_schedule is none of the values in pirun.h");
    if (!(request->rtc_guidance >= 0 && request->rtc_guidance <= RECIPE_MAX_GUIDANCE))
        return fail_request(err, "rtc_guidance is %g, but must be from 0 to %d", request->rtc_guidance,
                            RECIPE_MAX_GUIDANCE);
    return true;
}

/* A column that never moved is divided by epsilon, so a rounding error or a small change of state would become
 * enormous, and the pull towards it would spoil the other columns. Such a value is taken as the constant. */
static double normalize_previous(const recipe *r, int column, double value)
{
    const normalization *n = &r->actions.previous;
    double result = normalize(n, r->float64, column, value), constant;
    if (!(fabs(result) <= LARGEST_PLAUSIBLE) && normalization_is_constant(n, column, &constant))
        return normalize(n, r->float64, column, constant);
    return result;
}

static bool convert_row(observation *o, const float *given, pirun_rtc_mode mode, float *out, pirun_error *err)
{
    const recipe *r = o->recipe;
    const recipe_actions *actions = &r->actions;
    for (int i = 0; i < actions->width; i++) {
        o->row[i] = given[i];
        if (!isfinite(given[i]))
            return fail_request(err, "column %s is %g, but must be finite", column_label(actions->names, i).s,
                                o->row[i]);
    }
    robot_action_to_policy(r->robot, o->row);
    for (int i = 0; actions->delta_from && i < actions->width; i++)
        if (actions->delta_from[i] >= 0)
            o->row[i] -= o->state.values[actions->delta_from[i]];
    if (!guard_previous_row(o->guard, o->row, err))
        return false;
    for (int i = 0; i < actions->width; i++) {
        out[i] = (float)normalize_previous(r, i, o->row[i]);
        if (!isfinite(out[i]))
            return fail_request(err, "column %s is not finite once it is normalised",
                                column_label(actions->names, i).s);
    }
    /* A policy that pads before it normalises was trained on prefixes padded so. */
    bool scaled_padding = mode == PIRUN_RTC_TRAINED && r->state.padding == PAD_BEFORE_NORMALIZING;
    for (int i = actions->width; scaled_padding && i < actions->padded_width; i++)
        out[i] = (float)normalize_previous(r, i, 0);
    return true;
}

static bool use_as_prefix(observation *o, int delay, int rows, pirun_error *err)
{
    int max_delay = o->recipe->sampling.max_delay;
    if (delay > max_delay)
        return fail_request(err,
                            "the delay is %d, but the policy was trained for at most %d; lower the control rate, use "
                            "a faster device, or set rtc_mode to guided",
                            delay, max_delay);
    if (delay > rows)
        return fail_request(err, "a delay of %d needs as many rows of the previous chunk, but it has %d", delay, rows);
    o->inputs.delay = delay;
    return true;
}

/* Rows before `start` will have been played, and rows from `end` on are free. */
static double pull_of(pirun_rtc_schedule schedule, int row, int start, int end)
{
    if (row < start || row >= end)
        return row < start;
    double share = (double)(end - row) / (end - start + 1);
    switch (schedule) {
    case PIRUN_RTC_ZEROS: return 0;
    case PIRUN_RTC_ONES: return 1;
    case PIRUN_RTC_EXP: return share * expm1(share) / expm1(1);
    default: return share;
    }
}

static void use_as_guidance(observation *o, const pirun_request *request, int rows)
{
    const recipe_sampling *defaults = &o->recipe->sampling;
    int horizon = request->rtc_horizon > 0 ? request->rtc_horizon : defaults->rtc_horizon;
    /* A pull that ended before the row at which the new chunk takes over would let the robot jump there. */
    int end = MIN(MAX(horizon, request->delay), rows);
    pirun_rtc_schedule schedule = request->rtc_schedule ? request->rtc_schedule : defaults->rtc_schedule;
    for (int row = 0; row < end; row++)
        o->inputs.pull[row] = (float)pull_of(schedule, row, MIN(request->delay, end), end);
    double guidance = request->rtc_guidance > 0 ? request->rtc_guidance : defaults->rtc_guidance;
    o->inputs.guidance = (float)fmin(guidance, recipe_most_guidance(defaults)); /* an export's graph may lack this */
    if (request->delay > rows || request->delay >= o->recipe->actions.horizon)
        guard_warn(
            o->guard, CHECK_LONG_DELAY, "",
            "a delay of %d rows uses up the %d left of the previous chunk, so the robot will stall; ask earlier, "
            "lower the control rate or use a faster device",
            request->delay, rows);
}

bool prepare_chunking(observation *o, const pirun_request *request, pirun_error *err)
{
    const recipe *r = o->recipe;
    network_inputs *inputs = &o->inputs;
    size_t width = (size_t)r->actions.width, padded_width = (size_t)r->actions.padded_width;
    pirun_rtc_mode mode;
    if (!check_settings(r, request, err) || !chunking_choose_mode(r, request, &mode, err))
        return false;
    memset(inputs->previous, 0, (size_t)r->actions.horizon * padded_width * sizeof *inputs->previous);
    memset(inputs->pull, 0, (size_t)r->actions.horizon * sizeof *inputs->pull);
    inputs->delay = 0;
    inputs->guidance = 0;
    for (size_t row = 0; row < request->previous_rows; row++)
        if (!convert_row(o, request->previous + row * width, mode, inputs->previous + row * padded_width, err))
            return fail_in(err, "row %zu of the previous chunk", row);
    o->continues = false;
    int rows = (int)request->previous_rows;
    if (rows == 0 || guard_drops_previous(o->guard, o->state.given, request->previous, request->previous_rows))
        return true;
    if (!guard_previous_units(o->guard, o->state.given, o->state.width, request->previous, err))
        return false;
    o->continues = true;
    if (mode == PIRUN_RTC_TRAINED)
        return use_as_prefix(o, request->delay, rows, err);
    use_as_guidance(o, request, rows);
    return true;
}
