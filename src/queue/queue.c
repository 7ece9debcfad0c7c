/* The action queue: a timeline, the chunk that is playing, and a thread that infers the next. */
#include "base/numbers.h"
#include "policy/policy.h"
#include "process/chunking.h"
#include "queue/snapshot.h"
#include "queue/timeline.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

typedef enum { JOB_NONE, JOB_RUNNING, JOB_DONE, JOB_QUIT } job_state;

struct pirun_queue {
    arena memory;
    const pirun_policy *policy;
    size_t width, chunk_size;

    /* The caller's alone. */
    timeline timeline;
    float *playing;
    pirun_error failure;
    bool occupied; /* a job has not been collected; after a reset it is one that the timeline has forgotten */
    bool warned;

    /* The thread's while the state is JOB_RUNNING. */
    pirun_context *context;
    snapshot observation;
    float *previous, *result;
    pirun_error outcome;

    pthread_t thread;
    pthread_mutex_t lock; /* guards `state`, and is never held for longer than that takes */
    pthread_cond_t changed;
    job_state state;
};

/* ---- The thread ---- */

static void set_state(pirun_queue *q, job_state state)
{
    pthread_mutex_lock(&q->lock);
    q->state = state;
    pthread_cond_broadcast(&q->changed);
    pthread_mutex_unlock(&q->lock);
}

/* Waits for one of the states whose bits are given. */
static job_state await_state(pirun_queue *q, unsigned wanted)
{
    pthread_mutex_lock(&q->lock);
    while (!(wanted >> q->state & 1))
        pthread_cond_wait(&q->changed, &q->lock);
    job_state state = q->state;
    pthread_mutex_unlock(&q->lock);
    return state;
}

static void *work(void *self)
{
    pirun_queue *q = self;
    while (await_state(q, 1U << JOB_RUNNING | 1U << JOB_QUIT) == JOB_RUNNING) {
        pirun_infer(q->context, &q->observation.request, q->result, q->chunk_size, &q->outcome);
        set_state(q, JOB_DONE);
    }
    return NULL;
}

void pirun_queue_wait(pirun_queue *q)
{
    if (q)
        await_state(q, ~(1U << JOB_RUNNING));
}

static void stop_thread(void *self)
{
    pirun_queue *q = self;
    pirun_queue_wait(q);
    set_state(q, JOB_QUIT);
    pthread_join(q->thread, NULL);
}

static bool start_thread(pirun_queue *q, pirun_error *err)
{
    sigset_t all, before; /* signals are for the caller's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 8 * MIB); /* as for a main thread; drivers and interpreters expect it */
    int problem = pthread_create(&q->thread, &attributes, work, q);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return problem ? fail(err, PIRUN_OUT_OF_MEMORY, "cannot start the queue's thread: %s", strerror(problem))
                   : arena_defer(&q->memory, stop_thread, q, err);
}

/* ---- Opening and closing ---- */

static bool read_rules(const recipe *r, const pirun_queue_options *given, timeline_rules *rules, pirun_error *err)
{
    if (given && !check_struct(given, sizeof *given, "pirun_queue_options", err))
        return false;
    pirun_queue_options options = given ? *given : (pirun_queue_options){0};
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

static bool open_parts(pirun_queue *q, const pirun_queue_options *options, pirun_error *err)
{
    if (!read_rules(&q->policy->checkpoint.recipe, options, &q->timeline.rules, err))
        return false;
    q->width = (size_t)pirun_policy_action_width(q->policy);
    q->chunk_size = (size_t)pirun_policy_horizon(q->policy) * q->width;
    q->playing = arena_alloc(&q->memory, 3 * q->chunk_size, sizeof(float), err);
    if (!q->playing)
        return false;
    q->previous = q->playing + q->chunk_size;
    q->result = q->previous + q->chunk_size;
    return pirun_context_open(q->policy, &q->context, err) == PIRUN_OK && start_thread(q, err);
}

static pirun_queue *open_queue(const pirun_policy *policy, const pirun_queue_options *options, pirun_error *err)
{
    pirun_queue *q = calloc(1, sizeof *q);
    if (!q)
        return (void)fail_no_memory(err), NULL;
    q->policy = policy;
    pthread_mutex_init(&q->lock, NULL);
    pthread_cond_init(&q->changed, NULL);
    if (open_parts(q, options, err))
        return q;
    pirun_queue_close(q);
    return NULL;
}

pirun_status pirun_queue_open(const pirun_policy *policy, const pirun_queue_options *options, pirun_queue **opened,
                              pirun_error *error)
{
    pirun_error err;
    if (!policy || !opened)
        return report_status(fail(&err, PIRUN_BAD_ARGUMENT, "a policy and a place for the queue are needed"), &err,
                             error);
    *opened = open_queue(policy, options, &err);
    return report_status(*opened != NULL, &err, error);
}

void pirun_queue_close(pirun_queue *q)
{
    if (!q)
        return;
    arena_free(&q->memory);
    pirun_context_close(q->context);
    snapshot_free(&q->observation);
    pthread_cond_destroy(&q->changed);
    pthread_mutex_destroy(&q->lock);
    free(q);
}

/* ---- Ticks ---- */

static void collect(pirun_queue *q)
{
    if (!q->occupied || await_state(q, ~0U) != JOB_DONE)
        return;
    q->occupied = false;
    if (!q->timeline.asked)
        return;
    if (q->outcome.code != PIRUN_OK) {
        q->failure = q->outcome;
        return;
    }
    memcpy(q->playing, q->result, q->chunk_size * sizeof *q->playing);
    timeline_receive(&q->timeline);
}

static void continue_from_playing(pirun_queue *q, pirun_request *request, int delay)
{
    size_t values = (size_t)q->timeline.left * q->width;
    request->previous = memcpy(q->previous, q->playing + q->chunk_size - values, values * sizeof *q->previous);
    request->previous_rows = (size_t)q->timeline.left;
    request->delay = delay;
    if (request->rtc_mode == PIRUN_RTC_TRAINED)
        return;
    /* Guidance ends at rtc_horizon, and is of no use if that comes before the row where the chunk takes over. */
    int usual = q->policy->checkpoint.recipe.sampling.rtc_horizon;
    if (request->rtc_horizon == 0)
        request->rtc_horizon = MAX(usual, 2 * delay);
    else if (request->rtc_horizon > 0)
        request->rtc_horizon = MAX(request->rtc_horizon, delay);
}

static void start_job(pirun_queue *q, const pirun_request *seen)
{
    if (!snapshot_take(&q->observation, seen, &q->failure))
        return;
    int delay = timeline_ask(&q->timeline);
    if (q->timeline.rules.rtc)
        continue_from_playing(q, &q->observation.request, delay);
    q->occupied = true;
    set_state(q, JOB_RUNNING);
}

static bool fail_dry(pirun_queue *q, pirun_error *err)
{
    const timeline *t = &q->timeline;
    if (!t->started)
        return fail(err, PIRUN_NO_ACTION, "the episode's first chunk is not ready");
    error_set(err, PIRUN_NO_ACTION, "the action queue has run dry, so the robot must wait");
    if (!t->asked)
        error_append(err, "; give it an observation");
    else
        error_append(err,
                     "; a chunk has %d rows and takes about %d ticks, so lower the control rate or use a faster device",
                     t->rules.horizon, MAX(timeline_expected_delay(t), t->elapsed));
    if (!q->warned)
        log_warning(&q->policy->options.log, "%s", err->message);
    q->warned = true;
    return false;
}

static bool tick(pirun_queue *q, const pirun_request *seen, float *action, pirun_error *err)
{
    collect(q);
    if (q->failure.code == PIRUN_OK && seen && !q->occupied && timeline_is_due(&q->timeline))
        start_job(q, seen);
    if (q->failure.code != PIRUN_OK) {
        timeline_reset(&q->timeline);
        *err = q->failure;
        return false;
    }
    int row = timeline_play(&q->timeline);
    if (row == TIMELINE_DRY)
        return fail_dry(q, err);
    memcpy(action, q->playing + (size_t)row * q->width, q->width * sizeof *action);
    return true;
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
    const recipe *r = &q->policy->checkpoint.recipe;
    if (!request_read(given, request, err))
        return false;
    if (request->previous || request->previous_rows || request->delay)
        return fail(err, PIRUN_BAD_ARGUMENT, "the queue sets previous and delay itself; leave them out");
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

void pirun_queue_reset(pirun_queue *q)
{
    if (!q)
        return;
    timeline_reset(&q->timeline);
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
        .wants_observation = may_ask_next(q),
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
