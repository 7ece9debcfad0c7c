/* cmocka, and what most unit tests need beside it. */
#pragma once

#include "base/file.h"

#include <setjmp.h>
#include <stdarg.h>

#undef fail /* cmocka has its own */
#include <cmocka.h>

#ifndef assert_int_in_range /* cmocka 2 added it, and deprecates the other */
#define assert_int_in_range assert_in_range
#endif

/* Both expect a `pirun_error err` in scope. */
#define assert_ok(call) check_ok((call) ? true : false, &err, __FILE__, __LINE__)
#define assert_fails_with(call, words) check_fails((call) ? true : false, &err, words, __FILE__, __LINE__)

void check_ok(bool succeeded, const pirun_error *err, const char *file, int line);
void check_fails(bool succeeded, const pirun_error *err, const char *words, const char *file, int line);

/* A new, empty folder, which is removed when the test program ends. */
text scratch_folder(void);
