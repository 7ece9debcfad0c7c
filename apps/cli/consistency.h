/* Whether a device gives the same actions for the same observation, whatever else it has run. */
#pragma once

#include "cli/made_up_batch.h"

/* Each is the largest difference, as a share of the largest action. */
typedef struct {
    double repeated; /* between repeats of one call */
    double alone;    /* between that call and each of its observations alone, in a fresh context */
} consistency;

/* `batch` holds the results of the last call on the policy's context. */
bool consistency_measure(const loaded_policy *loaded, made_up_batch *batch, int repeats, arena *memory,
                         consistency *found, pirun_error *err);
