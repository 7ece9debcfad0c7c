/* The commands, in the order of the help. Each file beside this one defines a `const command NAME_command`. */
#pragma once

#include "cli/command.h"

/* clang-format off */
#define FOR_EACH_COMMAND(X) \
    X(demo)                 \
    X(infer)                \
    X(serve)                \
    X(view)                 \
    X(lerobot)              \
    X(inspect)              \
    X(export)               \
    X(bench)                \
    X(verify)               \
    X(eval)                 \
    X(cache)                \
    X(download)             \
    X(devices)
/* clang-format on */

#define DECLARE_COMMAND(name) extern const command name##_command;
FOR_EACH_COMMAND(DECLARE_COMMAND)
