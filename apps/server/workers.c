#include "server/workers.h"

#include "base/platform.h"
#include "cli/console.h"
#include "cli/flag_names.h"
#include "cli/made_up_batch.h"
#include "request/answer.h"

#include <math.h>
#include <pthread.h>
#include <time.h>

#define STACK_BYTES (8 * MIB) /* macOS would give a sixteenth of the main thread's */

enum { REPLY_MICROSECONDS = 2000 }; /* by which a reply has surely left */

typedef struct {
    workers *all;
    loaded_policy policy; /* with a context of its own */
    job **jobs;           /* of the batch in hand; NULL for one that has been handed back */
    answer *answers;      /* one for each job */
    live_note *notes;     /* the same; its step is NULL unless the live page is to show it */
    _Atomic double began; /* when it took that batch; 0 while it waits for one */
    pthread_t thread;
} worker;

struct workers {
    worker_setup setup;
    worker *each;
    int max_batch;
    int started;
    double warm_up_seconds;
    atomic_flag failing;
    atomic_bool failed; /* set once `failure` is written */
    pirun_error failure;
};

/* ---- One request ---- */

static recorded_step step_of(const worker *w, const job *j, const answer *a)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    bool is_decoded = a->actions != NULL;
    return (recorded_step){.request = is_decoded ? a->decoded.request : (pirun_request){0},
                           .actions = a->actions,
                           .rows = w->policy.horizon,
                           .width = w->policy.action_width,
                           .played = a->decoded.played,
                           .client = j->state->number,
                           .time = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec,
                           .infer_ms = 1e3 * a->inference,
                           .wait_ms = 1e3 * a->from.waited,
                           .warnings = a->warnings,
                           .warning_count = a->warning_count};
}

/* A failure is noted even if nobody is watching, as it is what people open the page to look for. */
static live_note note_for_page(const worker *w, const job *j, const answer *a)
{
    live_note note = {.client = j->state->number, .number = j->state->requests, .failed = answer_has_failed(a)};
    if (!note.failed && !live_is_watched(w->all->setup.live))
        return note;
    recorded_step step = step_of(w, j, a);
    note.step = snapshot_step(&step, note.number, note.failed ? a->error.message : NULL);
    memcpy(note.name, j->state->name, sizeof note.name);
    return note;
}

/* A recording that fails must not stop the robot. */
static void record(const worker *w, const job *j, const answer *a)
{
    const worker_setup *setup = &w->all->setup;
    if (!setup->metrics->recording)
        return;
    recorded_step step = step_of(w, j, a);
    pirun_error err;
    if (recorder_add(setup->recorder, buffer_bytes(&j->message), &step, &console, &err))
        setup->metrics->recorded++;
    else if (atomic_exchange(&setup->metrics->recording, false))
        log_warning(&console, "%s; the recording ends here, and serving goes on", err.message);
}

static void end_round(const worker *w, client_state *state, const answer *a)
{
    double now = platform_seconds();
    state->last_round = now - state->round_start;
    state->round_start = now;
    state->last_chunk.size = 0;
    buffer_append(&state->last_chunk, a->actions, policy_chunk_floats(&w->policy) * sizeof *a->actions);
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
                    .names_flags = true,
                    .is_ahead = j->pipelined};
}

static void write_reply(const worker *w, job *j, answer *a)
{
    metrics_count_time(&w->all->setup.metrics->inference, a->inference);
    record(w, j, a);
    answer_put_reply(&w->policy, a, &j->reply);
    end_round(w, j->state, a);
    if (j->reply.failed || j->state->last_chunk.failed)
        (void)fail_no_memory(&a->error);
}

/* The device has failed, or the weights are gone. Only a restart helps. */
static bool is_lasting(const pirun_error *err)
{
    return err->code == PIRUN_DEVICE_ERROR || err->code == PIRUN_BAD_FILE || err->code == PIRUN_IO_ERROR;
}

static void write_failure(workers *all, job *j, const pirun_error *err)
{
    j->failed = true;
    buffer_free(&j->reply);
    buffer_print(&j->reply, "%s", with_flags(err->message).s);
    if (is_lasting(err) && !atomic_flag_test_and_set(&all->failing)) {
        all->failure = *err;
        all->failed = true;
    }
}

static request_outcome outcome_of(const answer *a)
{
    if (!answer_has_failed(a))
        return OUTCOME_OK;
    if (a->expired)
        return OUTCOME_EXPIRED;
    return a->error.code == PIRUN_BAD_REQUEST ? OUTCOME_BAD_REQUEST : OUTCOME_FAILED;
}

/* Gives the job its reply or its error. Its message and its client may be gone afterwards. */
static void hand_back(worker *w, int index)
{
    const worker_setup *setup = &w->all->setup;
    job *j = w->jobs[index];
    answer *a = &w->answers[index];
    metrics_count_doubts(setup->metrics, a);
    w->notes[index] = note_for_page(w, j, a); /* first, as the reply overwrites the last chunk */
    j->state->requests++;
    if (!answer_has_failed(a))
        write_reply(w, j, a);
    if (answer_has_failed(a)) /* writing the reply can fail too */
        write_failure(w->all, j, &a->error);
    setup->metrics->requests[outcome_of(a)]++;

    w->jobs[index] = NULL;
    turns_finish(setup->turns, j);
    setup->wake();
}

/* ---- A batch ---- */

static bool has_notes(const worker *w, int count)
{
    for (int i = 0; i < count; i++)
        if (w->notes[i].step)
            return true;
    return false;
}

/* The pictures are the page's only real work. It could take the core that a reply needs, so it waits a moment. */
static void show_batch(worker *w, int count)
{
    const worker_setup *setup = &w->all->setup;
    if (has_notes(w, count))
        turns_wait(setup->turns, REPLY_MICROSECONDS);
    for (int i = 0; i < count; i++) {
        const live_note *note = &w->notes[i];
        if (!note->step)
            continue;
        pirun_context_select(w->policy.context, w->answers[i].position);
        live_publish(setup->live, note, w->policy.context, turns_has_waiting(setup->turns, note->client));
    }
}

static void answer_batch(worker *w, int count)
{
    server_metrics *metrics = w->all->setup.metrics;
    for (int i = 0; i < count; i++) {
        const job *j = w->jobs[i];
        w->answers[i] = (answer){.message = buffer_bytes(&j->message), .from = sender_of(j)};
        metrics_count_time(&metrics->waiting, w->answers[i].from.waited);
    }

    /* A client whose request is malformed or too late hears so now, without waiting for the others' inference. */
    arena memory = {0};
    answers_decode(&w->policy, w->answers, count, &memory);
    for (int i = 0; i < count; i++)
        if (answer_has_failed(&w->answers[i]))
            hand_back(w, i);

    int size = answers_infer(&w->policy, w->answers, count, &memory);
    if (size > 0)
        metrics_count_batch(metrics, size);
    for (int i = 0; i < count; i++)
        if (w->jobs[i])
            hand_back(w, i);
    show_batch(w, count);
    arena_free(&memory);
}

static void *work(void *object)
{
    worker *w = object;
    for (;;) {
        int count = turns_take(w->all->setup.turns, w->jobs, w->all->max_batch);
        if (count == 0)
            return NULL;
        w->began = platform_seconds();
        answer_batch(w, count);
        w->began = 0;
    }
}

/* ---- Starting and stopping ---- */

/* A full batch touches the most memory and takes the longest, and clients set their timeouts by its time. */
static bool run_full_batch(worker *w, arena *memory, pirun_error *err)
{
    made_up_observation pattern;
    if (!made_up_from_flags(&(arguments){0}, &pattern, err))
        return false;
    pattern.request.prompt = "a"; /* a longer task may not fit an export's --max-tokens */

    made_up_batch batch;
    if (!made_up_batch_fit(&batch, &pattern, w->all->max_batch, &w->policy, memory, err))
        return false;
    made_up_batch_refresh(&batch);

    double start = platform_seconds();
    bool ok = made_up_batch_run(&batch, w->policy.context, err);
    w->all->warm_up_seconds = platform_seconds() - start;
    return ok;
}

static bool warm_up(worker *w, pirun_error *err)
{
    arena memory = {0};
    bool ok = run_full_batch(w, &memory, err);
    arena_free(&memory);
    return ok || fail_in(err, "the warm-up failed");
}

static void release_context(void *context)
{
    pirun_context_close(context);
}

static bool give_own_context(loaded_policy *policy, arena *memory, pirun_error *err)
{
    return pirun_context_open(policy->policy, &policy->context, err) == PIRUN_OK &&
           arena_defer(memory, release_context, policy->context, err);
}

static bool prepare_worker(workers *all, int index, arena *memory, pirun_error *err)
{
    worker *w = &all->each[index];
    w->all = all;
    w->policy = *all->setup.policy;
    w->jobs = arena_alloc(memory, (size_t)all->max_batch, sizeof(job *), err);
    w->answers = arena_alloc(memory, (size_t)all->max_batch, sizeof *w->answers, err);
    w->notes = arena_alloc(memory, (size_t)all->max_batch, sizeof *w->notes, err);
    if (!w->jobs || !w->answers || !w->notes)
        return false;

    /* The first worker uses the context that came with the policy. */
    if (index > 0 && !give_own_context(&w->policy, memory, err))
        return false;
    return warm_up(w, err);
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
    all->max_batch = pirun_policy_max_batch(setup->policy->policy);
    atomic_flag_clear(&all->failing);
    for (int i = 0; i < setup->count; i++)
        if (!prepare_worker(all, i, memory, err))
            return NULL;
    if (!arena_defer(memory, stop_workers, all, err))
        return NULL;
    return start_threads(all, err) ? all : NULL;
}

const pirun_error *workers_failure(const workers *w)
{
    return w->failed ? &w->failure : NULL;
}

double workers_warm_up_seconds(const workers *w)
{
    return w->warm_up_seconds;
}

double workers_longest_run_seconds(const workers *w)
{
    double longest = 0;
    for (int i = 0; i < w->setup.count; i++) {
        double began = w->each[i].began;
        if (began > 0)
            longest = fmax(longest, platform_seconds() - began);
    }
    return longest;
}
