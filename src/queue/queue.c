#include "queue/queue.h"

#include "base/platform.h"
#include "process/chunking.h"

#include <math.h>
#include <stdlib.h>

/* Its address tells threads apart. */
static _Thread_local char this_thread;

/* ---- Opening and closing ---- */

static bool read_options(pirun_queue *q, const pirun_queue_options *given, pirun_error *err)
{
    const recipe *r = q->recipe;
    timeline_rules *rules = &q->timeline.rules;
    pirun_queue_options options = {0};
    if (given && !read_struct(given, offsetof(pirun_queue_options, max_gap), sizeof options, "pirun_queue_options",
                              &options, err))
        return false;
    if (!(options.max_gap >= 0))
        return fail(err, PIRUN_BAD_ARGUMENT, "max_gap is %g, but must be a number of seconds", options.max_gap);
    q->pace.max_gap = options.max_gap;
    int horizon = r->actions.horizon, half = CEIL_DIV(horizon, 2);
    if (options.interval < 0 || options.interval > horizon)
        return fail(err, PIRUN_BAD_ARGUMENT, "the interval is %d, but must be from 1 to the chunk's %d rows",
                    options.interval, horizon);
    if (options.min_delay < 0 || options.min_delay > TIMELINE_MAX_DELAY)
        return fail(err, PIRUN_BAD_ARGUMENT, "min_delay is %d, but must be from 0 to %d ticks", options.min_delay,
                    TIMELINE_MAX_DELAY);
    int advised = r->actions.play_rows > 0 ? MIN(r->actions.play_rows, half) : half;
    *rules = (timeline_rules){horizon, options.interval ? options.interval : advised, options.min_delay,
                              !options.without_rtc};
    rules->max_prefix = r->sampling.rtc_mode == PIRUN_RTC_TRAINED ? r->sampling.max_delay : 0;
    return true;
}

static void forget_episode(pirun_queue *q)
{
    timeline_reset(&q->timeline);
    q->playing_warnings.count = 0;
    q->silence.code = PIRUN_OK;
    for (size_t i = 0; i < q->width; i++)
        q->last_action[i] = NAN;
}

bool queue_start(pirun_queue *q, const guard_rules *rules, pirun_infer_fn *infer, void *user,
                 const pirun_queue_options *options, pirun_error *err)
{
    q->recipe = rules->recipe;
    q->guard.rules = rules;
    q->width = (size_t)q->recipe->actions.width;
    size_t chunk_size = (size_t)q->recipe->actions.horizon * q->width;
    q->playing = arena_alloc(&q->memory, chunk_size, sizeof(float), err);
    q->last_action = arena_alloc(&q->memory, q->width, sizeof(float), err);
    if (!q->playing || !q->last_action || !read_options(q, options, err) ||
        !robot_state_open(q->recipe, &q->memory, &q->state, err) || !past_open(&q->past, q->recipe, &q->memory, err))
        return false;
    forget_episode(q);
    q->job = job_open(infer, user, chunk_size, &q->memory, err);
    return q->job != NULL;
}

void pirun_queue_close(pirun_queue *q)
{
    if (q)
        arena_free(&q->memory);
    free(q);
}

/* ---- Time ---- */

bool pirun_queue_wait_for(pirun_queue *q, double seconds)
{
    if (!q)
        return true;
    double start = platform_seconds();
    bool idle = job_wait(q->job, seconds);
    if (q->ticker == &this_thread)
        q->waited_microseconds += (int64_t)(1e6 * (platform_seconds() - start));
    return idle;
}

void pirun_queue_wait(pirun_queue *q)
{
    pirun_queue_wait_for(q, INFINITY);
}

/* The robot or its surroundings may have been moved meanwhile, and the rows would take it back with a jump. */
static void drop_rows_after_gap(pirun_queue *q)
{
    double now = platform_seconds(), waited = 1e-6 * (double)atomic_exchange(&q->waited_microseconds, 0);
    double seconds = now - q->last_tick - waited;
    bool is_gap = q->last_tick > 0 && pace_is_gap(&q->pace, seconds);
    q->seconds_at_rest = q->last_tick > 0 ? q->seconds_at_rest + seconds : 0;
    q->last_tick = now;
    q->ticker = &this_thread;
    if (!is_gap || !(q->timeline.started || q->timeline.asked || q->past.now > 0))
        return;
    forget_episode(q);
    past_forget(&q->past);
    guard_warn(&q->guard, CHECK_QUEUE_GAP, "",
               "%.1f s have passed since the last tick, so the queue has dropped its rows%s and starts afresh; for a "
               "simulator, set max_gap to infinity",
               seconds, q->past.ticks ? " and its history" : "");
}

static bool has_rested(const pirun_queue *q)
{
    return q->seconds_at_rest > pace_longest_gap(&q->pace);
}

/* The ticks go on while the robot waits for a slow chunk, but it may be moved then too. It needs this tick's state. */
static void catch_up_after_rest(pirun_queue *q)
{
    const position_column *positions = q->guard.rules->positions;
    int joint = q->timeline.asked ? sweep_find_stray(&q->since_request, positions, (int)q->width, q->state.given) : -1;
    if (joint >= 0) {
        forget_episode(q);
        guard_warn(&q->guard, CHECK_QUEUE_GAP, column_subject(q->recipe->state.names, joint).s,
                   "state value %s has changed while the robot waited for a chunk, so the queue asks for another",
                   column_label(q->recipe->state.names, joint).s);
    }
    robot_state_as_action(q->recipe, &q->state, q->last_action);
}

/* ---- Ticks ---- */

static bool collect(pirun_queue *q, pirun_error *err)
{
    const queue_job *job = q->job;
    if (!q->occupied || !job_is_done(q->job))
        return true;
    q->occupied = false;
    if (!q->timeline.asked)
        return true;
    if (job->outcome.code == PIRUN_NO_ACTION) {
        q->silence = job->outcome;
        timeline_withdraw(&q->timeline);
        return true;
    }
    if (job->outcome.code != PIRUN_OK) {
        *err = job->outcome;
        return false;
    }
    memcpy(q->playing, job->result, job->chunk_size * sizeof *q->playing);
    q->playing_warnings.count = 0;
    warnings_add_all(&q->playing_warnings, job->warnings.items, job->warnings.count);
    q->silence.code = PIRUN_OK;
    timeline_receive(&q->timeline);
    return true;
}

static void continue_from_playing(pirun_queue *q, pirun_request *request, int delay)
{
    size_t values = (size_t)q->timeline.left * q->width;
    request->previous = memcpy(q->job->previous, q->playing + q->job->chunk_size - values, values * sizeof(float));
    request->previous_rows = (size_t)q->timeline.left;
    request->delay = delay;
    /* The delay is only a forecast, so the pull reaches past it. */
    if (request->rtc_mode == PIRUN_RTC_GUIDED && request->rtc_horizon == 0)
        request->rtc_horizon = MAX(q->recipe->sampling.rtc_horizon, 2 * delay);
}

static bool ask_if_due(pirun_queue *q, const pirun_request *seen, pirun_error *err)
{
    if (!seen || q->occupied || !timeline_is_due(&q->timeline))
        return true;
    if (!snapshot_take(&q->job->observation, seen, err))
        return false;
    pirun_request *request = &q->job->observation.request;
    if (q->past.ticks && !past_lend(&q->past, request, err))
        return false;
    int delay = timeline_ask(&q->timeline);
    if (q->timeline.rules.rtc)
        continue_from_playing(q, request, delay);
    else
        request->rtc_mode = PIRUN_RTC_MODE_DEFAULT;
    sweep_start(&q->since_request, q->guard.rules->positions, (int)q->width, q->state.given);
    sweep_add(&q->since_request, (int)q->width, q->last_action); /* a lagging arm is still on its way there */
    q->occupied = true;
    job_start(q->job);
    return true;
}

static bool fail_dry(pirun_queue *q, pirun_error *err)
{
    const timeline *t = &q->timeline;
    if (!t->started)
        return fail(err, PIRUN_NO_ACTION, "the episode's first chunk is not ready");
    error_set(err, PIRUN_NO_ACTION, "the action queue has run dry, so the robot must wait");
    if (q->silence.code != PIRUN_OK)
        error_append(err, " until the policy answers again");
    else if (!t->asked)
        error_append(err, "; give it an observation");
    else
        error_append(err,
                     "; a chunk has %d rows and takes about %d ticks, so lower the control rate or use a faster device",
                     t->rules.horizon, MAX(timeline_expected_delay(t), t->elapsed));
    guard_warn(&q->guard, CHECK_QUEUE_DRY, "", "%s", err->message);
    return false;
}

/* Each chunk was held to the limits by itself, but only the queue knows at which rows they join. */
static bool play(pirun_queue *q, float *action, pirun_error *err)
{
    int row = timeline_play(&q->timeline);
    if (row == TIMELINE_DRY)
        return fail_dry(q, err);
    warnings_add_all(&q->guard.warnings, q->playing_warnings.items, q->playing_warnings.count);
    float *next = q->playing + (size_t)row * q->width;
    if (!guard_limits(&q->guard, next, q->last_action, err))
        return false;
    sweep_add(&q->since_request, (int)q->width, next);
    past_advance(&q->past);
    q->seconds_at_rest = 0;
    memcpy(q->last_action, next, q->width * sizeof *next);
    memcpy(action, next, q->width * sizeof *next);
    return true;
}

/* Any tick may turn out to lie a whole number of strides before a call. `odd` is from past_find_odd_camera. */
static bool remember(pirun_queue *q, const pirun_request *seen, const char *odd, pirun_error *err)
{
    if (!q->past.ticks || (!seen && (q->past.has_current || q->past.now == 0)))
        return true;
    if (!seen && !guard_refuse(&q->guard, CHECK_MISSING_HISTORY, "", err,
                               "the policy has a memory (MEM), so every tick needs an observation; without one the "
                               "last tick's would stand in"))
        return false;
    if (odd && !guard_refuse(&q->guard, CHECK_MISSING_HISTORY, odd, err,
                             "the policy has a memory (MEM), so every tick of an episode needs the same cameras, but "
                             "%.200s has just come or gone; the last tick's observation would stand in",
                             odd))
        return false;
    return past_record(&q->past, odd ? NULL : seen, err);
}

static bool advance(pirun_queue *q, const pirun_request *seen, float *action, pirun_error *err)
{
    drop_rows_after_gap(q);
    if (seen && !robot_state_read(&q->state, seen, &q->guard, err))
        return false;
    if (seen && has_rested(q))
        catch_up_after_rest(q);
    const char *odd = seen && q->past.ticks ? past_find_odd_camera(&q->past, seen) : NULL;
    if (!remember(q, seen, odd, err) || !collect(q, err) || !ask_if_due(q, odd ? NULL : seen, err))
        return false;
    if (q->silence.code != PIRUN_OK)
        guard_warn(&q->guard, CHECK_NO_ANSWER, "", "%s; the queue keeps asking", q->silence.message);
    return play(q, action, err);
}

static bool tick(pirun_queue *q, const pirun_request *seen, float *action, pirun_error *err)
{
    if (q->failure.code != PIRUN_OK) {
        *err = q->failure;
        return false;
    }
    guard_begin(&q->guard, seen ? seen : &(pirun_request){0});
    bool ok = advance(q, seen, action, err);
    if (!ok && err->code != PIRUN_NO_ACTION) {
        q->failure = *err;
        forget_episode(q);
    }
    guard_end(&q->guard);
    return ok;
}

static bool check_tick(const pirun_queue *q, const float *action, size_t capacity, pirun_error *err)
{
    if (!q || !action)
        return fail(err, PIRUN_BAD_ARGUMENT, "a queue and a buffer for the action are both needed");
    return capacity >= q->width || fail(err, PIRUN_BAD_ARGUMENT,
                                        "the buffer has room for %zu floats, but an action is %zu", capacity, q->width);
}

static bool read_observation(pirun_queue *q, const pirun_request *given, pirun_request *request, pirun_error *err)
{
    const recipe *r = q->recipe;
    if (!request_read(given, request, err))
        return false;
    if (request->previous || request->previous_rows || request->delay)
        return fail(err, PIRUN_BAD_ARGUMENT, "the queue sets previous and delay itself; leave them out");
    if (request->past_count > 0 || request->has_no_past)
        return fail(err, PIRUN_BAD_ARGUMENT, "the queue keeps the history itself; leave it out");
    const char *setting = request->rtc_mode ? "rtc_mode" : chunking_guidance_setting(request);
    if (setting && !q->timeline.rules.rtc)
        return fail(err, PIRUN_BAD_ARGUMENT,
                    "%s has no effect in a queue that was opened without real-time chunking; leave it out", setting);
    pirun_rtc_mode mode;
    if (!chunking_choose_mode(r, request, &mode, err))
        return false;
    request->rtc_mode = mode;
    q->timeline.rules.max_prefix = mode == PIRUN_RTC_TRAINED ? r->sampling.max_delay : 0;
    return true;
}

pirun_status pirun_queue_tick(pirun_queue *q, const pirun_request *seen, float *action, size_t capacity,
                              pirun_error *error)
{
    pirun_error err;
    pirun_request request;
    bool ok = check_tick(q, action, capacity, &err) && (!seen || read_observation(q, seen, &request, &err)) &&
              tick(q, seen ? &request : NULL, action, &err);
    return report_status(ok, &err, error);
}

const pirun_warning *pirun_queue_warnings(const pirun_queue *q, size_t *count)
{
    if (count)
        *count = q->guard.warnings.count;
    return q->guard.warnings.items;
}

void pirun_queue_reset(pirun_queue *q)
{
    if (!q)
        return;
    forget_episode(q);
    past_forget(&q->past);
    q->last_tick = 0;
    q->failure.code = PIRUN_OK;
}

/* A chunk may arrive before the next tick, and be due for a successor at once. */
static bool may_ask_next(const pirun_queue *q)
{
    timeline then = q->timeline;
    if (then.asked)
        timeline_receive(&then);
    return q->failure.code == PIRUN_OK && timeline_is_due(&then);
}

static bool fill_report(const pirun_queue *q, pirun_queue_report *report, pirun_error *err)
{
    if (!q || !report || report->size < sizeof *report)
        return fail(err, PIRUN_BAD_ARGUMENT,
                    "a queue is needed, and a report whose size is sizeof(pirun_queue_report)");
    const timeline *t = &q->timeline;
    *report = (pirun_queue_report){
        .size = report->size,
        .rows_left = t->left,
        .delay = t->delays[0],
        .expected_delay = timeline_expected_delay(t),
        .inferring = q->occupied,
        .wants_observation = may_ask_next(q) || has_rested(q) || q->past.ticks,
        .ticks = t->ticks,
        .chunks = t->chunks,
        .dry_ticks = t->dry_ticks,
        .late_chunks = t->late_chunks,
    };
    return true;
}

pirun_status pirun_queue_get_report(const pirun_queue *q, pirun_queue_report *report, pirun_error *error)
{
    pirun_error err;
    return report_status(fill_report(q, report, &err), &err, error);
}
