#include "queue/job.h"

#include "base/numbers.h"
#include "base/platform.h"

#include <math.h>
#include <signal.h>
#include <string.h>

static void set_state(queue_job *job, job_state state)
{
    pthread_mutex_lock(&job->lock);
    job->state = state;
    pthread_cond_broadcast(&job->changed);
    pthread_mutex_unlock(&job->lock);
}

static bool await_work(queue_job *job)
{
    pthread_mutex_lock(&job->lock);
    while (job->state != JOB_RUNNING && job->state != JOB_QUIT)
        pthread_cond_wait(&job->changed, &job->lock);
    bool has_work = job->state == JOB_RUNNING;
    pthread_mutex_unlock(&job->lock);
    return has_work;
}

/* The function may be the caller's own, so nothing that it leaves is taken on trust. */
static void run(queue_job *job)
{
    for (size_t i = 0; i < job->chunk_size; i++)
        job->result[i] = NAN;
    pirun_error *outcome = &job->outcome;
    error_set(outcome, PIRUN_OK, "the inference failed");
    pirun_answer answer = {job->result, job->chunk_size, job->warnings.items, WARNINGS_MAX};
    outcome->code = job->infer(job->user, &job->observation.request, &answer, outcome);
    job->warnings.count = MIN(answer.warning_count, WARNINGS_MAX);
    for (size_t i = 0; outcome->code == PIRUN_OK && i < job->chunk_size; i++)
        if (!isfinite(job->result[i]))
            error_set(outcome, PIRUN_NOT_FINITE, "the chunk has a value that is not finite, so none are played");
}

static void *work(void *self)
{
    queue_job *job = self;
    while (await_work(job)) {
        run(job);
        set_state(job, JOB_DONE);
    }
    return NULL;
}

void job_start(queue_job *job)
{
    set_state(job, JOB_RUNNING);
}

bool job_is_done(queue_job *job)
{
    pthread_mutex_lock(&job->lock);
    bool done = job->state == JOB_DONE;
    pthread_mutex_unlock(&job->lock);
    return done;
}

bool job_wait(queue_job *job, double seconds)
{
    struct timespec deadline = platform_deadline(seconds);
    pthread_mutex_lock(&job->lock);
    for (int problem = 0; job->state == JOB_RUNNING && !problem;)
        problem = pthread_cond_timedwait(&job->changed, &job->lock, &deadline);
    bool idle = job->state != JOB_RUNNING;
    pthread_mutex_unlock(&job->lock);
    return idle;
}

static void stop_thread(void *self)
{
    queue_job *job = self;
    job_wait(job, INFINITY);
    set_state(job, JOB_QUIT);
    pthread_join(job->thread, NULL);
}

static bool start_thread(queue_job *job, arena *memory, pirun_error *err)
{
    sigset_t all, before; /* signals are for the caller's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 8 * MIB); /* as for a main thread; drivers and interpreters expect it */
    int problem = pthread_create(&job->thread, &attributes, work, job);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return problem ? fail(err, PIRUN_OUT_OF_MEMORY, "cannot start the queue's thread: %s", strerror(problem))
                   : arena_defer(memory, stop_thread, job, err);
}

static void release_job(void *self)
{
    queue_job *job = self;
    snapshot_free(&job->observation);
    pthread_cond_destroy(&job->changed);
    pthread_mutex_destroy(&job->lock);
}

queue_job *job_open(pirun_infer_fn *infer, void *user, size_t chunk_size, arena *memory, pirun_error *err)
{
    queue_job *job = arena_alloc(memory, 1, sizeof *job, err);
    float *chunks = arena_alloc(memory, 2 * chunk_size, sizeof *chunks, err);
    if (!job || !chunks)
        return NULL;
    job->infer = infer;
    job->user = user;
    job->chunk_size = chunk_size;
    job->previous = chunks;
    job->result = chunks + chunk_size;
    pthread_mutex_init(&job->lock, NULL);
    pthread_cond_init(&job->changed, NULL);
    return arena_defer(memory, release_job, job, err) && start_thread(job, memory, err) ? job : NULL;
}
