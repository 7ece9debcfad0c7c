/* What a queue remembers for a policy with a memory: the observations of its latest ticks.
 *
 * Only a tick that plays an action counts, as in the training data. While the robot waits, each observation replaces
 * the one before.
 */
#pragma once

#include "queue/snapshot.h"
#include "recipe/recipe.h"

typedef struct {
    const recipe *recipe;
    snapshot *ticks; /* a ring; NULL for a policy without a memory */
    int capacity;
    uint64_t now;     /* the actions played in this episode */
    bool has_current; /* this tick's observation is in the ring */

    /* Copies of those that the running job reads, since the ring moves on meanwhile. */
    snapshot *lent;
    pirun_request *lent_requests;
} queue_past;

/* `past` must not move, and `memory` must be freed only once no job runs. */
bool past_open(queue_past *past, const recipe *r, arena *memory, pirun_error *err);

/* `seen` has been through request_read. With NULL, the last tick's observation stands in. */
bool past_record(queue_past *past, const pirun_request *seen, pirun_error *err);

/* The name of a camera that `seen` has and the episode's earlier ticks lack, or the other way round; else NULL. */
const char *past_find_odd_camera(const queue_past *past, const pirun_request *seen);

/* Gives a job's request its past. No job is running. */
bool past_lend(queue_past *past, pirun_request *request, pirun_error *err);

static inline void past_advance(queue_past *past)
{
    past->now++;
    past->has_current = false;
}

static inline void past_forget(queue_past *past)
{
    past->now = 0;
    past->has_current = false;
}
