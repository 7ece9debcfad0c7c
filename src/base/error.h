/* Inside the library a function that can fail returns false (or NULL) and fills a pirun_error that is never NULL. */
#pragma once

#include "pirun.h"

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

void error_set(pirun_error *err, pirun_status code, const char *format, ...) PRINTF_LIKE(3);

/* Puts "where: " before the message that `err` holds. */
void error_prefix(pirun_error *err, const char *format, ...) PRINTF_LIKE(2);

/* Adds to the end of the message that `err` holds. */
void error_append(pirun_error *err, const char *format, ...) PRINTF_LIKE(2);

/* For the public functions, whose caller may pass no `error`. */
pirun_status report_status(bool succeeded, const pirun_error *err, pirun_error *error);

/* Macros, so that compilers and analysers see the false. */
#define fail(err, ...) (error_set(err, __VA_ARGS__), false)
#define fail_in(err, ...) (error_prefix(err, __VA_ARGS__), false)
#define fail_also(err, ...) (error_append(err, __VA_ARGS__), false)
#define fail_no_memory(err) fail(err, PIRUN_OUT_OF_MEMORY, "out of memory; close other programs and try again")
