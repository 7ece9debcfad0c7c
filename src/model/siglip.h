/* The vision tower. All frames go through together, but each attends only to itself, apart from a visual memory. */
#pragma once

#include "model/builder.h"

/* Fills in the vision tower's shape, and the sizes of a patch and of the position table. */
bool siglip_read_shape(const tensor_set *weights, const char *scope, int heads, float epsilon, model_shape *shape,
                       pirun_error *err);

/* Gives a row for each patch of each camera's current frame, and ends with the final norm. */
node *siglip(builder *b, const char *scope, node *patches);
