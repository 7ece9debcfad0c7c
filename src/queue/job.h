/* The thread that infers for a queue, one request at a time. */
#pragma once

#include "base/arena.h"
#include "guard/warnings.h"
#include "queue/snapshot.h"

#include <pthread.h>

typedef enum { JOB_NONE, JOB_RUNNING, JOB_DONE, JOB_QUIT } job_state;

typedef struct {
    pirun_infer_fn *infer;
    void *user;
    size_t chunk_size;

    /* The thread's while the job is running. */
    snapshot observation;
    float *previous, *result;
    warning_list warnings;
    pirun_error outcome;

    pthread_t thread;
    pthread_mutex_t lock; /* guards `state`, and is never held for longer than that takes */
    pthread_cond_t changed;
    job_state state;
} queue_job;

/* Starts the thread. Freeing the arena waits for a running job, and ends the thread. */
queue_job *job_open(pirun_infer_fn *infer, void *user, size_t chunk_size, arena *memory, pirun_error *err);

/* Runs `observation`. No job is running. */
void job_start(queue_job *job);

bool job_is_done(queue_job *job);

/* Waits until no job is running, for at most `seconds`, which may be INFINITY. Any thread may call it. */
bool job_wait(queue_job *job, double seconds);
