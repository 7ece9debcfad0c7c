/* Observations for `pirun verify` from a LeRobot dataset. */
#pragma once

#include "cli/arguments.h"

/* Refuses the flags that could have no effect, with --dataset or without it. */
bool from_dataset_check_flags(const arguments *args, pirun_error *err);

/* Has Python write `count` observations for `policy` as a recording, whose `path` holds until the arena is freed. The
 * file is in no folder, so nothing is left however the process ends. */
bool from_dataset_record(const arguments *args, const arguments *policy, int count, arena *memory, const char **path,
                         pirun_error *err);
