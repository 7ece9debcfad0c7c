/* A batch of made-up observations, each with frames, a state and noise of its own. */
#pragma once

#include "cli/loading.h"
#include "cli/made_up.h"

typedef struct {
    int count;
    made_up_observation *observations;
    pirun_batch_item *items;
} made_up_batch;

/* `pattern` is from made_up_from_flags. */
bool made_up_batch_fit(made_up_batch *batch, const made_up_observation *pattern, int count, const loaded_policy *policy,
                       arena *memory, pirun_error *err);

/* Call it before each run. */
void made_up_batch_refresh(made_up_batch *batch);

/* Fails if any observation does. */
bool made_up_batch_run(made_up_batch *batch, pirun_context *context, pirun_error *err);
