#include "cli/arguments.h"

#include "base/file.h"
#include "base/numbers.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { LONGEST_NAME = 40 };

/* Insertions, deletions, replacements and swaps of neighbours. */
static int edit_distance(const char *a, const char *b)
{
    int rows = (int)strnlen(a, LONGEST_NAME), cols = (int)strnlen(b, LONGEST_NAME);
    int cost[LONGEST_NAME + 1][LONGEST_NAME + 1] = {{0}};
    for (int i = 0; i <= rows; i++) {
        for (int j = 0; j <= cols; j++) {
            int best = i + j;
            if (i > 0 && j > 0) {
                bool same = tolower((unsigned char)a[i - 1]) == tolower((unsigned char)b[j - 1]);
                best = MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1, cost[i - 1][j - 1] + !same);
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[rows][cols];
}

void suggestion_offer(suggestion *s, const char *candidate)
{
    size_t length = strlen(s->typed);
    int allowed = length > 4 ? 2 : 1, distance = edit_distance(s->typed, candidate);
    bool part = length >= 3 && strstr(candidate, s->typed);
    if ((distance <= allowed || part) && (!s->best || distance < s->distance)) {
        s->best = candidate;
        s->distance = distance;
    }
}

bool flag_output_as(const arguments *args, const char *name, const char *suffix, const char **path, pirun_error *err)
{
    if (!flag_output(args, name, path, err))
        return false;
    const char *given = *path ? strrchr(path_name(*path), '.') : NULL;
    return !given || text_find((const char *const[]){suffix, NULL}, given) >= 0 ||
           fail(err, PIRUN_BAD_ARGUMENT, "--%s writes only %s files, not '%s'", name, suffix, *path);
}

const char *split_pair(const char *pair, text *key)
{
    const char *equals = strchr(pair, '=');
    *key = text_format("%.*s", equals ? (int)(equals - pair) : 0, pair);
    return equals ? equals + 1 : pair;
}

text expand_home(const char *path)
{
    const char *home = getenv("HOME");
    return home && text_after(path, "~/") ? text_format("%s%s", home, path + 1) : text_format("%s", path);
}

/* The name in `--some_name=value`, as `some-name`. */
static text name_in(const char *word)
{
    word += strspn(word, "-");
    text name = text_format("%.*s", (int)strcspn(word, "="), word);
    for (char *at = name.s; (at = strchr(at, '_'));)
        *at = '-';
    return name;
}

static const flag *find_flag(const command *c, const char *word, const char **nearest)
{
    text name = name_in(word);
    suggestion guess = {.typed = name.s};
    for (int i = 0; i < COMMAND_MAX_GROUPS && c->groups[i]; i++) {
        for (const flag *f = c->groups[i]->flags; f->name; f++) {
            if (text_after(word, "--") && text_equal(f->name, name.s))
                return f;
            suggestion_offer(&guess, f->name);
        }
    }
    *nearest = guess.best;
    return NULL;
}

/* Where a word is part of several flags' names, as `mode` is, its value may tell which was meant. */
static const char *flag_that_lists(const command *c, const char *word, const char *value)
{
    text name = name_in(word);
    for (int i = 0; value && strlen(value) > 2 && i < COMMAND_MAX_GROUPS && c->groups[i]; i++)
        for (const flag *f = c->groups[i]->flags; f->name; f++)
            if (text_ends_with(f->name, name.s) && strstr(f->help, value))
                return f->name;
    return NULL;
}

static bool is_flag(const command *c, const char *word)
{
    const char *nearest;
    return text_after(word, "--") && find_flag(c, word, &nearest);
}

/* Whether `word` carries on a list of numbers. A lone number could also be a model, as in checkpoints/010000. */
static bool continues_list(const char *list, const char *word, bool has_operands)
{
    if (!word || !word[0] || text_after(word, "--") || word[strspn(word, "0123456789+-.eE,[]() ")])
        return false;
    bool open = strpbrk(list, "[(") && !strpbrk(list, "])");
    return has_operands || open || text_ends_with(list, ",");
}

static bool takes_path(const flag *f)
{
    return f->value && (text_after(f->value, "FILE") || text_after(f->value, "DIR") || text_after(f->value, "PATH"));
}

static bool read_switch(argument *item, pirun_error *err)
{
    bool on = true;
    if (item->value && !text_to_bool(item->value, &on))
        return fail(err, PIRUN_BAD_ARGUMENT, "--%s takes true or false, not '%s'", item->flag->name, item->value);
    item->value = on ? "true" : "false";
    return true;
}

/* Reads the flag at words[*at] and moves to the last word of its value. */
static bool read_flag(const command *c, char *const *words, int *at, arena *memory, arguments *args, pirun_error *err)
{
    const char *word = words[*at], *nearest = NULL, *equals = strchr(word, '=');
    const flag *f = find_flag(c, word, &nearest);
    if (!f) {
        error_set(err, PIRUN_BAD_ARGUMENT, "%s has no flag %.*s", c->name, (int)strcspn(word, "="), word);
        const char *by_value = flag_that_lists(c, word, equals ? equals + 1 : words[*at + 1]);
        nearest = by_value ? by_value : nearest;
        return nearest ? fail_also(err, "; did you mean --%s?", nearest) : false;
    }
    argument *item = &args->items[args->count++];
    *item = (argument){f, equals ? equals + 1 : NULL};
    if (!f->value)
        return read_switch(item, err);
    if (!equals && (!words[*at + 1] || is_flag(c, words[*at + 1])))
        return fail(err, PIRUN_BAD_ARGUMENT, "--%s needs a value: --%s %s", f->name, f->name, f->value);
    if (!equals)
        item->value = words[++*at];
    bool has_operands = c->takes_dataset ? args->dataset : args->model;
    while (f->numbers && item->value && continues_list(item->value, words[*at + 1], has_operands))
        item->value = arena_format(memory, err, "%s %s", item->value, words[++*at]);
    if (item->value && takes_path(f) && item->value[0] == '~')
        item->value = arena_format(memory, err, "%s", expand_home(item->value).s);
    return item->value;
}

static bool read_dataset(const command *c, const char *word, arguments *args, pirun_error *err)
{
    if (args->dataset)
        return fail(err, PIRUN_BAD_ARGUMENT,
                    "%s takes one MODEL and one DATASET, but also got '%s'; quote a value that has spaces", c->name,
                    word);
    args->dataset = word;
    return true;
}

static bool read_recording(const command *c, const char *word, arguments *args, pirun_error *err)
{
    if (args->recording)
        return fail(err, PIRUN_BAD_ARGUMENT, "%s takes one RECORDING, but got '%s' and '%s'", c->name, args->recording,
                    word);
    args->recording = word;
    return true;
}

static bool read_operand(const command *c, const char *word, arguments *args, pirun_error *err)
{
    if (c->takes_recording)
        return read_recording(c, word, args, err);
    if (!c->takes_model)
        return fail(err, PIRUN_BAD_ARGUMENT, "%s takes only flags, but got '%s'", c->name, word);
    if (args->model && c->takes_dataset)
        return read_dataset(c, word, args, err);
    if (args->model)
        return fail(err, PIRUN_BAD_ARGUMENT, "%s takes one MODEL, but got '%s' and '%s'; quote a value that has spaces",
                    c->name, args->model, word);
    args->model = word;
    return true;
}

bool arguments_parse(const command *c, char *const *words, arena *memory, arguments *args, pirun_error *err)
{
    size_t count = 0;
    while (words[count])
        count++;
    *args = (arguments){.items = arena_alloc(memory, count, sizeof *args->items, err)};
    bool ok = args->items, flags_ended = false;
    for (int at = 0; ok && words[at] && !args->help; at++) {
        const char *word = words[at];
        if (flags_ended || word[0] != '-')
            ok = read_operand(c, word, args, err);
        else if (text_equal(word, "--"))
            flags_ended = true;
        else if (text_equal(word, "--help") || text_equal(word, "-h"))
            args->help = true;
        else
            ok = read_flag(c, words, &at, memory, args, err);
    }
    if (ok && !args->model)
        args->model = c->default_model;
    if (ok && c->takes_model && !args->help && (!args->model || !args->model[0]))
        return fail(err, PIRUN_BAD_ARGUMENT, "%s needs a MODEL: a checkpoint's folder, owner/name on the Hub, or demo",
                    c->name);
    if (ok && c->takes_recording && !args->help && (!args->recording || !args->recording[0]))
        return fail(err, PIRUN_BAD_ARGUMENT, "%s needs a RECORDING: a file from `pirun serve --record`, or its folder",
                    c->name);
    if (ok && c->takes_dataset && !args->help && (!args->dataset || !args->dataset[0]))
        return fail(err, PIRUN_BAD_ARGUMENT,
                    "%s needs a DATASET after the MODEL: a LeRobot dataset's folder, or owner/name on the Hub",
                    c->name);
    return ok;
}

const char *flag_next(const arguments *args, const char *name, int *position)
{
    while (*position < args->count) {
        const argument *item = &args->items[(*position)++];
        if (text_equal(item->flag->name, name))
            return item->value;
    }
    return NULL;
}

const char *flag_text(const arguments *args, const char *name)
{
    const char *last = NULL, *value;
    for (int position = 0; (value = flag_next(args, name, &position));)
        last = value;
    return last;
}

bool flag_is_on(const arguments *args, const char *name)
{
    const char *value = flag_text(args, name);
    return value && text_equal(value, "true");
}

bool flag_int(const arguments *args, const char *name, int min, int max, int *value, pirun_error *err)
{
    const char *given = flag_text(args, name);
    long long number = *value;
    if (given && (!text_to_integer(given, &number) || number < min || number > max))
        return fail(err, PIRUN_BAD_ARGUMENT, "--%s takes a whole number from %d to %d, not '%s'", name, min, max,
                    given);
    *value = (int)number;
    return true;
}

bool flag_positive(const arguments *args, const char *name, double *value, pirun_error *err)
{
    const char *given = flag_text(args, name);
    if (!given)
        return true;
    char *end;
    *value = strtod(given, &end);
    if (end[strspn(end, " ")] || !isfinite(*value) || *value <= 0)
        return fail(err, PIRUN_BAD_ARGUMENT, "--%s takes a number above 0, not '%s'", name, given);
    return true;
}

bool flag_seed(const arguments *args, const char *name, uint64_t *value, pirun_error *err)
{
    const char *given = flag_text(args, name);
    if (!given)
        return true;
    char *end;
    errno = 0;
    *value = strtoull(given, &end, 10);
    if (errno || end == given || end[strspn(end, " ")] || strchr(given, '-'))
        return fail(err, PIRUN_BAD_ARGUMENT, "--%s takes a whole number from 0 to 2^64 - 1, not '%s'", name, given);
    return true;
}

bool flag_choice(const arguments *args, const char *name, const char *const *choices, int *value, pirun_error *err)
{
    const char *given = flag_text(args, name);
    if (given && (*value = text_find(choices, given)) < 0)
        return fail(err, PIRUN_BAD_ARGUMENT, "--%s takes one of %s, not '%s'", name, text_join(choices).s, given);
    return true;
}

bool flag_output(const arguments *args, const char *name, const char **path, pirun_error *err)
{
    *path = flag_text(args, name);
    if (!*path)
        return true;
    if (!**path || is_folder(*path))
        return fail(err, PIRUN_BAD_ARGUMENT, "--%s takes the name of a file, but '%s' is %s", name, *path,
                    **path ? "a folder" : "empty");
    if (access(*path, W_OK) == 0 || (errno == ENOENT && access(path_parent(*path).s, W_OK) == 0))
        return true;
    return fail(err, PIRUN_IO_ERROR, "--%s: cannot write %s: %s", name, *path, strerror(errno));
}
