/* Results go to standard output; notes, warnings and progress to standard error. Any thread may call these. */
#pragma once

#include "base/log.h"
#include "base/text.h"

#include <cjson/cJSON.h>

/* printf for results. They quote files, so control characters are replaced. */
void say(const char *format, ...) PRINTF_LIKE(1);

/* A line that starts with `label`, and has `words` in a column from `indent` on. */
void say_wrapped(const char *label, int indent, const char *words);

/* Prints a value and deletes it. NULL counts as a lack of memory. */
bool say_json(cJSON *value, pirun_error *err);

/* In quotation marks, and on one line. */
text quoted(const char *string);

/* Such as "6.1 GB". */
text size_text(double size);

/* For log_info, log_warning and log_progress. Progress shows on a terminal only, and only for work that takes a while;
 * a fraction of 1 ends it. */
extern const logger console;

void console_clear_progress(void);
