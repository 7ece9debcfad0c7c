#include "server/workers.h"

#include "base/platform.h"
#include "cli/console.h"
#include "cli/made_up.h"
#include "request/answer.h"

#include <pthread.h>
#include <time.h>

#define STACK_BYTES (8 * MIB) /* macOS would give a sixteenth of the main thread's */

typedef struct {
    workers *all;
    loaded_policy policy; /* with a context and actions of its own */
    pthread_t thread;
} worker;

struct workers {
    worker_setup setup;
    worker *each;
    int started;
    double warm_up_seconds;
    atomic_flag failing;
    atomic_bool failed; /* set once `failure` is written */
    pirun_error failure;
};

static size_t chunk_bytes(const loaded_policy *policy)
{
    return (size_t)policy->horizon * policy->action_width * sizeof(float);
}

/* A recording that fails must not stop the robot. */
static void record(const worker *w, const job *j, const pirun_request *request)
{
    const worker_setup *setup = &w->all->setup;
    if (!setup->metrics->recording)
        return;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    recorded_step step = {.request = *request,
                          .actions = w->policy.actions,
                          .rows = w->policy.horizon,
                          .width = w->policy.action_width,
                          .client = j->state->number,
                          .time = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec};
    pirun_error err;
    if (recorder_add(setup->recorder, buffer_bytes(&j->message), &step, &console, &err))
        setup->metrics->recorded++;
    else if (atomic_exchange(&setup->metrics->recording, false))
        log_warning(&console, "%s; the recording ends here, and serving goes on", err.message);
}

static void end_round(const worker *w, client_state *state)
{
    double now = platform_seconds();
    state->last_round = now - state->round_start;
    state->round_start = now;
    state->last_chunk.size = 0;
    buffer_append(&state->last_chunk, w->policy.actions, chunk_bytes(&w->policy));
}

static sender sender_of(const job *j)
{
    client_state *state = j->state;
    return (sender){.name = state->name,
                    .history = &state->history,
                    .last_chunk = (const float *)(void *)state->last_chunk.data,
                    .waited = platform_seconds() - j->arrived,
                    .last_round = state->last_round,
                    .is_remembered = true,
                    .is_ahead = j->pipelined};
}

static bool reply_to(const worker *w, job *j, arena *memory, answer *result, pirun_error *err)
{
    server_metrics *metrics = w->all->setup.metrics;
    sender from = sender_of(j);
    histogram_add(&metrics->waiting, from.waited);
    bool ok = answer_message(&w->policy, buffer_bytes(&j->message), &from, memory, result, err);
    if (result->has_run)
        metrics_count_doubts(metrics, w->policy.context, ok);
    if (!ok)
        return false;
    histogram_add(&metrics->inference, result->inference);
    record(w, j, &result->decoded.request);
    answer_put_reply(&w->policy, &from, result, &j->reply);
    end_round(w, j->state);
    return (!j->reply.failed && !j->state->last_chunk.failed) || fail_no_memory(err);
}

/* The device has failed, or the weights are gone. Only a restart helps. */
static bool is_lasting(const pirun_error *err)
{
    return err->code == PIRUN_DEVICE_ERROR || err->code == PIRUN_BAD_FILE || err->code == PIRUN_IO_ERROR;
}

static void report_failure(workers *all, job *j, bool expired, const pirun_error *err)
{
    j->failed = true;
    buffer_free(&j->reply);
    buffer_print(&j->reply, "%s", err->message);
    request_outcome outcome = err->code == PIRUN_BAD_REQUEST ? OUTCOME_BAD_REQUEST : OUTCOME_FAILED;
    all->setup.metrics->requests[expired ? OUTCOME_EXPIRED : outcome]++;
    if (is_lasting(err) && !atomic_flag_test_and_set(&all->failing)) {
        all->failure = *err;
        all->failed = true;
    }
}

static void *work(void *object)
{
    worker *w = object;
    const worker_setup *setup = &w->all->setup;
    for (job *j; (j = turns_take(setup->turns));) {
        arena memory = {0};
        pirun_error err;
        answer result;
        if (reply_to(w, j, &memory, &result, &err))
            setup->metrics->requests[OUTCOME_OK]++;
        else
            report_failure(w->all, j, result.expired, &err);
        arena_free(&memory);
        turns_finish(setup->turns, j);
        setup->wake();
    }
    return NULL;
}

static bool warm_up(const loaded_policy *policy, pirun_error *err)
{
    arena memory = {0};
    made_up_observation o;
    bool ok = made_up_from_flags(&(arguments){0}, &o, err) && made_up_fit(&o, policy->description, &memory, err);
    if (ok)
        made_up_refresh(&o);
    /* A longer task may not fit an export's --max-tokens. */
    o.request.prompt = "a";
    ok = ok && policy_run(policy, &o.request, err);
    arena_free(&memory);
    return ok || fail_in(err, "the warm-up failed");
}

static void release_context(void *context)
{
    pirun_context_close(context);
}

static bool give_own_context(loaded_policy *policy, arena *memory, pirun_error *err)
{
    policy->actions = arena_alloc(memory, chunk_bytes(policy), 1, err);
    return policy->actions && pirun_context_open(policy->policy, &policy->context, err) == PIRUN_OK &&
           arena_defer(memory, release_context, policy->context, err);
}

static void stop_workers(void *object)
{
    workers *all = object;
    turns_stop(all->setup.turns);
    for (int i = 0; i < all->started; i++)
        pthread_join(all->each[i].thread, NULL);
}

static bool start_threads(workers *all, pirun_error *err)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int problem = 0;
    while (!problem && all->started < all->setup.count) {
        worker *w = &all->each[all->started];
        problem = pthread_create(&w->thread, &attributes, work, w);
        all->started += !problem;
    }
    pthread_attr_destroy(&attributes);
    return !problem || fail(err, PIRUN_OUT_OF_MEMORY, "cannot start a thread: %s", strerror(problem));
}

workers *workers_start(const worker_setup *setup, arena *memory, pirun_error *err)
{
    workers *all = arena_alloc(memory, 1, sizeof *all, err);
    worker *each = arena_alloc(memory, (size_t)setup->count, sizeof *each, err);
    if (!all || !each)
        return NULL;
    all->setup = *setup;
    all->each = each;
    atomic_flag_clear(&all->failing);
    for (int i = 0; i < setup->count; i++) {
        each[i] = (worker){all, *setup->policy};
        double start = platform_seconds();
        if ((i > 0 && !give_own_context(&each[i].policy, memory, err)) || !warm_up(&each[i].policy, err))
            return NULL;
        all->warm_up_seconds = platform_seconds() - start;
    }
    return arena_defer(memory, stop_workers, all, err) && start_threads(all, err) ? all : NULL;
}

const pirun_error *workers_failure(const workers *w)
{
    return w->failed ? &w->failure : NULL;
}

double workers_warm_up_seconds(const workers *w)
{
    return w->warm_up_seconds;
}
