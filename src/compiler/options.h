/* Joins the base compile options, those of a back end and the user's choices. */
#pragma once

#include "device/backend.h"

typedef struct {
    const char *name, *value;
} option_choice;

/* The base options and those of `target`, with the user's choices applied. A choice that belongs to another of `all`
 * (which ends with NULL) gets a warning; one that nobody knows is an error. The set borrows the values. */
bool options_resolve(const backend *target, const backend *const *all, const option_choice *choices, int count,
                     const logger *log, option_set *set, pirun_error *err);
