/* A recording is the magic, then entries: a 32-bit little-endian length and a MessagePack map of that length. */
#pragma once

#include "base/numbers.h"

#define RECORDING_MAGIC "PIRUNREC"
#define RECORDING_MAX_ENTRY (1100 * MIB) /* the largest message that a server can be set to take, and its reply */

enum { RECORDING_VERSION = 1, RECORDING_MAGIC_SIZE = sizeof RECORDING_MAGIC - 1, RECORDING_LENGTH_SIZE = 4 };
