/* What a pirun_history holds: the little that the guard remembers of a robot between calls. */
#pragma once

#include "guard/sweep.h"

enum { HISTORY_LOG_SECONDS = 10, HISTORY_LOG_ENTRIES = 128, HISTORY_JOINTS = 32 };

typedef struct {
    uint64_t hash; /* of a camera's last frame */
    int repeats;   /* the calls since it first came in which the robot had moved, */
    float travel;  /* and how far, as a share of a joint's training range */
} frame_history;

/* The latest calls that all had as many earlier observations. */
typedef struct {
    int length, calls;
    int ticks; /* that the robot is known to have played over them */
} past_history;

typedef struct {
    float state[HISTORY_JOINTS]; /* the last call's */
    frame_history frames[RECIPE_MAX_CAMERAS];
    uint64_t chunk_hash;                                        /* of the last chunk's last row */
    sweep chunk_sweep;                                          /* from its state, over all of its rows */
    float chunk_start[SWEEP_COLUMNS], chunk_end[SWEEP_COLUMNS]; /* its first and last rows */
    past_history past;
    struct {
        uint32_t topic; /* a hash of a code and a subject; 0 for none */
        uint32_t second;
    } logged[HISTORY_LOG_ENTRIES];
} history;

_Static_assert(sizeof(history) <= sizeof(pirun_history), "the public struct has room for it");

/* Whether this warning is due in the log at `seconds`. If so it is taken to be logged. */
bool history_is_due(history *h, const pirun_warning *warning, double seconds);
