/* The two policies that `pirun verify` compares: the one that the flags describe, and its reference. */
#pragma once

#include "cli/loading.h"

typedef struct {
    arguments tested, reference;
    const cJSON *description; /* the reference's, which says what an observation has */
    bool is_export;
} sides;

/* The reference is the checkpoint with its own flow steps, in float32 on the CPU, without the passes. */
bool sides_choose(const arguments *args, arena *memory, sides *s, pirun_error *err);

/* Refuses a comparison that could not fail. `tested` is that side's description. */
bool sides_check_different(const sides *s, const cJSON *tested, pirun_error *err);
