/* `pirun inspect` for a recording. */
#pragma once

#include "base/arena.h"

bool recording_summarize(const char *path, bool as_json, arena *memory, pirun_error *err);
