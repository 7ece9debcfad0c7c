/* A back end for tests. It computes with the reference kernels, but in memory of its own, and it does nothing that it
 * may put off until it is waited for. Whoever touches memory that a queued copy still needs gets wrong results. */
#pragma once

#include "device/backend.h"

typedef struct {
    bool is_gpu, is_integrated, blocking_copies;
    bool is_slow;            /* at the compiler's speed check, which otherwise takes it no time at all */
    int speed_checks;        /* launches of that, so far */
    bool starts_cold;        /* the tuner's first trials are slow */
    int default_trials;      /* of variant 0, so far */
    size_t memory;           /* 0 for plenty */
    const char *lacks;       /* it cannot build the operation with this label, or with "*" any */
    const char *miscompiles; /* it gets this one slightly wrong */
    int calls_until_lost;    /* counts down, if not 0 */
    int uploads, downloads, unwaited_copies, replaying_queues; /* so far */
    size_t uploaded_floats;
} remote_behaviour;

extern remote_behaviour remote;
extern const backend REMOTE_BACKEND;
