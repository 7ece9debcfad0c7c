/* Looks for mistakes in the user's choices that would still give a valid recipe, and so wrong actions. */
#pragma once

#include "checkpoint/reader.h"

/* Compares the recipe, once the user's file has changed it, with the one that was `read` from the checkpoint. */
bool review_changes(reader *r, const recipe *read);

/* Compares a recipe that has passed recipe_check with its own statistics. */
bool review_statistics(reader *r);

/* Notes that the checkpoint's own files gave this recipe's prompt and deltas. */
void review_declare(reader *r, const recipe *own);

/* Sets the checkpoint's `dropped_state` and `dropped_deltas`. The recipe has passed recipe_check. */
void review_dropped(reader *r);
