/* The action queue: a timeline, the chunk that is playing, and a job that infers the next. It knows a policy only by
 * its guard's rules and a function that infers. */
#pragma once

#include "process/state.h"
#include "queue/job.h"
#include "queue/pace.h"
#include "queue/past.h"
#include "queue/timeline.h"

#include <stdatomic.h>

struct pirun_queue {
    arena memory;
    const recipe *recipe;
    size_t width;
    queue_job *job;
    bool occupied; /* a job has not been collected; after a reset it is one that the timeline has forgotten */

    timeline timeline;
    float *playing;
    warning_list playing_warnings;
    float *last_action;  /* NaN until the episode has had one */
    sweep since_request; /* from the last request's state, over the actions since */
    pirun_error failure;
    pirun_error silence; /* why the last request went unanswered; PIRUN_OK if it did not */

    guard guard;
    robot_state state;
    queue_past past;

    pace pace;
    double last_tick;                    /* in seconds; 0 before an episode's first */
    double seconds_at_rest;              /* from the last action until the last tick */
    _Atomic(const void *) ticker;        /* marks the thread of the last tick */
    _Atomic int64_t waited_microseconds; /* by that thread, since then */
};

/* For a zeroed queue, whose `memory` may already hold what the other arguments need. */
bool queue_start(pirun_queue *q, const guard_rules *rules, pirun_infer_fn *infer, void *user,
                 const pirun_queue_options *options, pirun_error *err);
