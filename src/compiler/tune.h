/* Times the variants of each kernel on the real weights, and keeps the fastest. */
#pragma once

#include "compiler/executable.h"

/* Sets the variants of the launches on `d`, from the cache if it has them. No other execution may be open.
 * `replay` says whether calls will be replayed. */
bool tune(executable *x, const device *d, bool replay, pirun_error *err);
