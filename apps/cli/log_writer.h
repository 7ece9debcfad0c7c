/* Standard error through a thread of its own, for a server, which must go on while nobody reads it. */
#pragma once

#include "base/error.h"

/* From then on log_write does not wait for a reader that lags; lines that find no room are counted and dropped. */
bool log_writer_start(pirun_error *err);

/* `line` ends with a line feed. */
void log_write(const char *line);

/* Gives the thread a moment to write what is left. */
void log_writer_flush(void);
