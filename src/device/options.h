/* Compile options: one base set, which each back end extends with its own. */
#pragma once

#include "base/log.h"

typedef struct {
    const char *name;           /* NULL ends a table */
    const char *fallback;       /* its value unless the mode, the device or the user says otherwise */
    const char *const *choices; /* ends with NULL; or OPTION_FLAG, OPTION_NUMBER, or NULL for any text */
} option_spec;

extern const char *const OPTION_FLAG[], *const OPTION_NUMBER[];

typedef struct {
    const option_spec *spec;
    const char *value;
    bool chosen; /* by the user */
} option;

enum { OPTIONS_MAX = 24 };

typedef struct {
    option items[OPTIONS_MAX];
    int count;
} option_set;

/* -1 if the set lacks it. */
int option_index(const option_set *set, const char *name);

/* Sets an option unless the user has. */
void option_suggest(option_set *set, const char *name, const char *value);

const char *option_text(const option_set *set, const char *name);
bool option_flag(const option_set *set, const char *name);
int option_number(const option_set *set, const char *name);
