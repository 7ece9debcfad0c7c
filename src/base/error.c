#include "base/error.h"

#include "base/utf8.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Messages quote files and may be cut short, yet end up in JSON and on terminals. */
static void write_at(pirun_error *err, size_t offset, const char *format, va_list args)
{
    vsnprintf(err->message + offset, sizeof err->message - offset, format, args);
    utf8_make_printable(err->message);
}

void error_set(pirun_error *err, pirun_status code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    err->code = code;
    write_at(err, 0, format, args);
    va_end(args);
}

void error_prefix(pirun_error *err, const char *format, ...)
{
    pirun_error inner = *err;
    va_list args;
    va_start(args, format);
    write_at(err, 0, format, args);
    va_end(args);
    error_append(err, ": %s", inner.message);
}

void error_append(pirun_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_at(err, strlen(err->message), format, args);
    va_end(args);
}

pirun_status report_status(bool succeeded, const pirun_error *err, pirun_error *error)
{
    if (error && succeeded) {
        error->code = PIRUN_OK;
        error->message[0] = '\0';
    } else if (error) {
        *error = *err;
    }
    return succeeded ? PIRUN_OK : err->code;
}
