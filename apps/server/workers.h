/* The threads that decode requests, run the policy and encode replies. Each runs the requests that are waiting as one
 * batch, up to the policy's max_batch. */
#pragma once

#include "cli/loading.h"
#include "recording/recording.h"
#include "server/live.h"
#include "server/metrics.h"

typedef struct workers workers;

typedef struct {
    const loaded_policy *policy;
    int count;
    turns *turns;
    server_metrics *metrics;
    live *live;
    recorder *recorder; /* may be NULL */
    void (*wake)(void); /* called after each job */
} worker_setup;

/* Warms each worker's context up, then starts the threads. Freeing the arena stops `turns` and waits for them. */
workers *workers_start(const worker_setup *setup, arena *memory, pirun_error *err);

/* How long a full batch took then. */
double workers_warm_up_seconds(const workers *w);

/* How long the oldest of the batches in hand has been running, or 0 if there is none. */
double workers_longest_run_seconds(const workers *w);

/* The failure after which no request can succeed, or NULL. */
const pirun_error *workers_failure(const workers *w);
