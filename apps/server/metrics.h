/* What /metrics reports. Any thread may count. A zeroed struct is ready. */
#pragma once

#include "server/turns.h"

#include <stdatomic.h>

typedef enum { OUTCOME_OK, OUTCOME_BAD_REQUEST, OUTCOME_FAILED, OUTCOME_EXPIRED, OUTCOME_COUNT } request_outcome;
typedef enum { REFUSED_KEY, REFUSED_ORIGIN, REFUSED_FULL, REFUSAL_COUNT } refusal_reason;

enum { HISTOGRAM_BOUNDS = 15, MAX_CHECKS = 64 };

typedef struct {
    _Atomic uint64_t buckets[HISTOGRAM_BOUNDS + 1], microseconds;
} histogram;

typedef struct {
    _Atomic uint64_t requests[OUTCOME_COUNT], refusals[REFUSAL_COUNT], recorded;
    _Atomic uint64_t guard_warnings[MAX_CHECKS], guard_refusals[MAX_CHECKS]; /* as pirun_warning_code numbers them */
    atomic_bool recording;
    histogram inference, waiting;
} server_metrics;

void histogram_add(histogram *h, double seconds);

/* Counts the warnings of the context's last call if that was answered, and else its refusal. */
void metrics_count_doubts(server_metrics *m, const pirun_context *context, bool answered);

/* In Prometheus' text format. */
void metrics_print(const server_metrics *m, turn_counts work, int clients, buffer *out);
