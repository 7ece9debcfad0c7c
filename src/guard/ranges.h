/* Where each column lay in training, and what counts as far from there. */
#pragma once

#include "recipe/recipe.h"

/* A task may use a quarter of a joint's travel, and a healthy arm can stand anywhere in the rest. */
#define RANGE_FAR_LENGTHS 3

typedef struct {
    bool known;
    double low, high; /* where nearly all of training's values lay */
    double reach;     /* a value further than this outside them is far */
} training_range;

/* For `count` columns. */
training_range *ranges_from_statistics(const normalization *n, int count, arena *memory, pirun_error *err);

/* Whether the statistics have only zeros for this column. */
static inline bool range_is_padding(const training_range *range)
{
    return range->known && range->low == 0 && range->high == 0;
}

/* The length that counts, which for a joint that hardly moved is more than its own. It may be infinite. */
static inline double range_length(const training_range *range)
{
    return range->reach / RANGE_FAR_LENGTHS;
}

/* More than the range's own length outside it. */
bool range_is_unusual(const training_range *range, double value);

bool range_is_far(const training_range *range, double value);

/* Radians lie inside the ranges of a policy in degrees, so no range check sees them. One joint may be an exception, as
 * a gripper has units of its own. */
bool ranges_look_like_radians(const training_range *ranges, const double *state, int width);
