/* The vision tower. All cameras go through together, but each attends only to itself. */
#pragma once

#include "model/builder.h"

/* Gives a row for each patch, and ends with the final norm. */
node *siglip(builder *b, const char *scope, node *patches);
