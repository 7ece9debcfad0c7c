/* Reads the JSON with which the library describes policies and devices. A path is names joined by dots, as in
 * "recipe.actions.horizon". What is absent reads as NULL, "" or 0, since not every kind of model has every field. */
#pragma once

#include "base/text.h"

#include <cjson/cJSON.h>

const cJSON *value_at(const cJSON *root, const char *path);
const char *string_at(const cJSON *root, const char *path);
double number_at(const cJSON *root, const char *path);
bool is_true_at(const cJSON *root, const char *path);

/* A list of strings, joined with commas. */
text list_at(const cJSON *root, const char *path);

/* The name of column `index` of "recipe.state" or "recipe.actions", or else its number. */
text column_name(const cJSON *description, const char *part, int index);

/* Whether the recipe bounds the actions or their steps. */
bool has_joint_limits(const cJSON *description);

/* The span that most of the column's training data lay in, if the recipe has statistics for it. */
bool column_range(const cJSON *description, const char *part, int index, double *low, double *high);
