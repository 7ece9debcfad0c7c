/* All that the guard looks for. docs/guard.md explains each; their codes are part of the public interface. */
#pragma once

#include "base/error.h"

typedef enum {
    /* Refused, unless the setting `allow` names them. */
    CHECK_MISSING_CAMERA,
    CHECK_MISSING_HISTORY,
    CHECK_TRUNCATED_PROMPT,
    CHECK_STATE_RANGE,
    CHECK_PREVIOUS_RANGE,
    CHECK_STALE_PREVIOUS, /* only the previous chunk is refused; the call goes on without it */
    CHECK_ACTION_RANGE,
    CHECK_TOKENIZER,
    CHECK_DROPPED_STATE,
    CHECK_DROPPED_DELTAS,
    /* Refused or clamped, as the recipe's limits say. */
    CHECK_JOINT_LIMIT,
    CHECK_JOINT_STEP,
    /* Only ever warnings. */
    CHECK_GUESSED_DELTAS,
    CHECK_UNUSUAL_STATE,
    CHECK_RADIANS,
    CHECK_SHORT_STATE,
    CHECK_PADDED_STATE,
    CHECK_EMPTY_PROMPT,
    CHECK_BLANK_CAMERA,
    CHECK_FROZEN_CAMERA,
    CHECK_FOREIGN_RTC_KEY,
    CHECK_LONG_DELAY,
    CHECK_QUEUE_DRY,
    CHECK_QUEUE_GAP,
    CHECK_NO_ANSWER,
    CHECK_COUNT,
    CHECK_ALLOWABLE_COUNT = CHECK_JOINT_LIMIT
} check_kind;

/* Ends with NULL. */
extern const char *const CHECK_CODES[CHECK_COUNT + 1];

/* A bit for each check_kind. */
typedef uint32_t check_set;

#define ALL_ALLOWABLE ((check_set)(1U << CHECK_ALLOWABLE_COUNT) - 1)

/* Adds the checks that a list of codes names. `list` may be NULL, and may have "all". */
bool checks_parse(const char *list, check_set *allowed, pirun_error *err);
