/* The library's messages name a setting as `name` or `name=value`. Users of the command line need its flag instead. */
#pragma once

#include "base/text.h"

/* Turns `statistics_set` into --statistics-set, and `export_cameras=all` into --cameras all. The message never grows.
 * Other words in backticks, parts of paths and whatever is in double quotes stay as they are. */
void name_flags(char *message);

/* The same, on a copy. */
text with_flags(const char *message);
