/* Gives every value of a graph its place in memory, and reuses a place once its last reader has run. */
#pragma once

#include "device/plan.h"

/* Leaves each launch's device for the caller to set. `padded` starts rows on cache lines, an odd number apart, so that
 * a column does not fall into a few cache sets. Inputs and narrow values are dense either way. */
bool plan_build(const graph *g, bool padded, arena *memory, plan *p, pirun_error *err);
