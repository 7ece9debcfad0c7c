/* The warnings of one call. */
#pragma once

#include "base/error.h"

enum { WARNINGS_MAX = 160, WARNINGS_MAX_OF_A_KIND = 16 };

/* A zeroed struct is empty. */
typedef struct {
    size_t count;
    pirun_warning items[WARNINGS_MAX];
} warning_list;

/* Keeps the first for each code and subject. Text that is too long is cut, and stays valid UTF-8. */
void warnings_add(warning_list *list, const char *code, const char *subject, const char *message);

void warnings_add_all(warning_list *list, const pirun_warning *items, size_t count);
