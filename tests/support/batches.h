/* The property that batching must keep: a batch gives what each of its requests gives alone. */
#pragma once

#include "support/network.h"

/* A fixture, compiled for batches, and one context of it. */
typedef struct {
    pirun_policy *policy;
    program *program;
    execution *execution;
    arena memory;
} batch_rig;

/* `settings` need no precisions: all towers get `p`, where the device has it. */
batch_rig *batch_rig_open(const char *fixture, int max_batch, compile_settings settings, precision p);
void batch_rig_close(batch_rig *rig);

/* Runs `rounds` seeded batches of every size in turn, whose requests differ in cameras, prompts and real-time chunking.
 * Some have a request that is all NaN. Each of the others is compared with what a policy for single requests gives.
 * A `tolerance` of 0 asks for the same bits. */
void check_batches(const char *fixture, int max_batch, compile_settings settings, precision p, int rounds,
                   double tolerance);

/* pi0 joins a state row to its cache, and the second has a trained action prefix. SmolVLA's variants have markers
 * around their cameras and empty slots. */
extern const char *const BATCH_FIXTURES[6];
