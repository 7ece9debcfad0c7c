#include "server/workers.h"

#include "base/platform.h"
#include "cli/console.h"
#include "cli/made_up.h"
#include "server/message.h"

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
    atomic_flag failing;
    atomic_bool failed; /* set once `failure` is written */
    pirun_error failure;
};

static size_t chunk_bytes(const loaded_policy *policy)
{
    return (size_t)policy->horizon * policy->action_width * sizeof(float);
}

/* Turns `played` into `previous`. */
static bool continue_last_chunk(const worker *w, const job *j, decoded_message *decoded, pirun_error *err)
{
    const float *chunk = (const float *)(void *)j->state->last_chunk.data;
    if (decoded->played < 0)
        return true;
    if (j->pipelined)
        return fail_wire(err, "played came before the last reply had gone out, so it is unclear which chunk it counts; "
                              "wait for each reply, or send previous");
    if (!chunk)
        return decoded->played == 0 ||
               fail_wire(err,
                         "played is %d, but this connection has had no reply yet; after reconnecting, send previous",
                         decoded->played);
    int played = MIN(decoded->played, w->policy.horizon);
    decoded->request.previous = chunk + (size_t)played * w->policy.action_width;
    decoded->request.previous_rows = (size_t)(w->policy.horizon - played);
    return true;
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
    if (recorder_add(setup->recorder, buffer_bytes(&j->message), &step, &err))
        setup->metrics->recorded++;
    else if (atomic_exchange(&setup->metrics->recording, false))
        log_warning(&console, "%s; the recording ends here, and serving goes on", err.message);
}

static void put_milliseconds(msgpack_packer *to, const char *name, double seconds)
{
    wire_put_text(to, name);
    msgpack_pack_double(to, 1e3 * seconds);
}

/* In the order of openpi's reply. */
static void put_reply(const worker *w, job *j, const wire_value *id, double inference, double whole)
{
    bool first = j->state->last_chunk.size == 0;
    msgpack_packer to = wire_packer(&j->reply);
    msgpack_pack_map(&to, id ? 4 : 3);
    wire_put_text(&to, "actions");
    wire_put_rows(&to, w->policy.actions, (size_t)w->policy.horizon, w->policy.action_width);
    wire_put_text(&to, "policy_timing");
    msgpack_pack_map(&to, 1);
    put_milliseconds(&to, "infer_ms", inference);
    wire_put_text(&to, "server_timing");
    msgpack_pack_map(&to, first ? 1 : 2);
    put_milliseconds(&to, "infer_ms", whole);
    if (!first)
        put_milliseconds(&to, "prev_total_ms", j->state->last_round);
    if (id) {
        wire_put_text(&to, "id");
        msgpack_pack_object(&to, *id);
    }
}

static void end_round(const worker *w, client_state *state)
{
    double now = platform_seconds();
    state->last_round = now - state->round_start;
    state->round_start = now;
    state->last_chunk.size = 0;
    buffer_append(&state->last_chunk, w->policy.actions, chunk_bytes(&w->policy));
}

static bool answer(const worker *w, job *j, arena *memory, pirun_error *err)
{
    server_metrics *metrics = w->all->setup.metrics;
    double taken = platform_seconds();
    histogram_add(&metrics->waiting, taken - j->arrived);
    decoded_message decoded;
    if (!message_decode(buffer_bytes(&j->message), MESSAGE_LIVE, w->policy.description, memory, &decoded, err) ||
        !continue_last_chunk(w, j, &decoded, err))
        return false;
    pirun_request *request = &decoded.request;
    if (!request->noise && !request->use_seed) { /* drawn here, so that a recording can hold it */
        request->use_seed = true;
        request->seed = platform_entropy();
    }
    double start = platform_seconds();
    if (!policy_run(&w->policy, request, err))
        return false;
    double inference = platform_seconds() - start;
    histogram_add(&metrics->inference, inference);
    record(w, j, request);
    put_reply(w, j, decoded.id, inference, platform_seconds() - taken);
    end_round(w, j->state);
    return (!j->reply.failed && !j->state->last_chunk.failed) || fail_no_memory(err);
}

static void report_failure(workers *all, job *j, const pirun_error *err)
{
    j->failed = true;
    buffer_free(&j->reply);
    buffer_print(&j->reply, "%s", err->message);
    all->setup.metrics->requests[err->code == PIRUN_BAD_REQUEST ? OUTCOME_BAD_REQUEST : OUTCOME_FAILED]++;
    if (err->code == PIRUN_DEVICE_ERROR && !atomic_flag_test_and_set(&all->failing)) {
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
        if (answer(w, j, &memory, &err))
            setup->metrics->requests[OUTCOME_OK]++;
        else
            report_failure(w->all, j, &err);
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
    /* A longer task may not fit an export's --max-tokens, or use up the one warning about a truncated prompt. */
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
        if ((i > 0 && !give_own_context(&each[i].policy, memory, err)) || !warm_up(&each[i].policy, err))
            return NULL;
    }
    return arena_defer(memory, stop_workers, all, err) && start_threads(all, err) ? all : NULL;
}

const pirun_error *workers_failure(const workers *w)
{
    return w->failed ? &w->failure : NULL;
}
