/* A parsed command line. Its errors name the flag. */
#pragma once

#include "base/text.h"
#include "cli/command.h"

typedef struct {
    const flag *flag;
    const char *value; /* "true" or "false" for a switch */
} argument;

struct arguments {
    const char *model;
    const char *recording;
    argument *items; /* in the order given */
    int count;
    bool help;
    const char *dataset;
};

/* `words` are those after the command's name, and end with NULL. */
bool arguments_parse(const command *c, char *const *words, arena *memory, arguments *args, pirun_error *err);

/* The last value of a flag, or NULL if it was not given. */
const char *flag_text(const arguments *args, const char *name);

/* The next value of a flag that may be repeated, or NULL. Start with `position` at 0. */
const char *flag_next(const arguments *args, const char *name, int *position);

bool flag_is_on(const arguments *args, const char *name);

/* These leave `value` alone if the flag was not given, so the caller presets the default. */
bool flag_int(const arguments *args, const char *name, int min, int max, int *value, pirun_error *err);
bool flag_positive(const arguments *args, const char *name, double *value, pirun_error *err);
bool flag_seed(const arguments *args, const char *name, uint64_t *value, pirun_error *err);

/* The position of the flag's value among `choices`, which ends with NULL. Case is ignored. */
bool flag_choice(const arguments *args, const char *name, const char *const *choices, int *value, pirun_error *err);

/* The path of a file to write, or NULL if the flag was not given. One that cannot be written fails here, before the
 * long work, with PIRUN_IO_ERROR. */
bool flag_output(const arguments *args, const char *name, const char **path, pirun_error *err);

/* The same for a file of one format. A name with another suffix is refused, as it would promise another format. */
bool flag_output_as(const arguments *args, const char *name, const char *suffix, const char **path, pirun_error *err);

/* Splits KEY=VALUE at the first `=`. Without one, the key is empty and the result is all of `pair`. */
const char *split_pair(const char *pair, text *key);

/* Replaces a leading ~, which shells leave alone after `=`. */
text expand_home(const char *path);

/* The best guess so far at what a mistyped word meant. Start with only `typed` set. */
typedef struct {
    const char *typed, *best;
    int distance;
} suggestion;

void suggestion_offer(suggestion *s, const char *candidate);
