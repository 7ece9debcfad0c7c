/* The flags of the commands that read a LeRobot dataset. */
#pragma once

#include "cli/arguments.h"

/* --episodes and --map. */
extern const flag_group dataset_flags;
