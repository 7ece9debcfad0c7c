/* What /metrics reports. Any thread may count. A zeroed struct is ready. */
#pragma once

#include "request/answer.h"
#include "server/turns.h"

#include <stdatomic.h>

typedef enum { OUTCOME_OK, OUTCOME_BAD_REQUEST, OUTCOME_FAILED, OUTCOME_EXPIRED, OUTCOME_COUNT } request_outcome;
typedef enum { REFUSED_KEY, REFUSED_ORIGIN, REFUSED_FULL, REFUSAL_COUNT } refusal_reason;

enum { TIME_BOUNDS = 15, BATCH_BOUNDS = 8, MAX_CHECKS = 64 };

/* A histogram has one more bucket than bounds, for what lies past the last. */
typedef struct {
    _Atomic uint64_t buckets[TIME_BOUNDS + 1], microseconds;
} time_histogram;

typedef struct {
    _Atomic uint64_t buckets[BATCH_BOUNDS + 1], requests;
} batch_histogram;

typedef struct {
    _Atomic uint64_t requests[OUTCOME_COUNT], refusals[REFUSAL_COUNT], recorded;
    _Atomic uint64_t guard_warnings[MAX_CHECKS], guard_refusals[MAX_CHECKS]; /* as pirun_warning_code numbers them */
    atomic_bool recording;
    time_histogram inference, waiting;
    batch_histogram batches;
} server_metrics;

void metrics_count_time(time_histogram *h, double seconds);
void metrics_count_batch(server_metrics *m, int size);

/* Counts the answer's warnings, or its refusal if it has failed. */
void metrics_count_doubts(server_metrics *m, const answer *a);

/* In Prometheus' text format. */
void metrics_print(const server_metrics *m, turn_counts work, int clients, buffer *out);
