#include "settings/settings.h"

#include "settings/precision.h"

#include <stdlib.h>

typedef enum {
    SETTING_TEXT,
    SETTING_LINES,  /* each value adds one */
    SETTING_CHECKS, /* each value adds some */
    SETTING_COUNT,
    SETTING_FLAG
} setting_kind;

#define CHECKPOINT(field) #field, offsetof(pirun_options, checkpoint.field)
#define OWN(field) #field, offsetof(pirun_options, field)

static const struct setting {
    const char *name;
    size_t offset;
    setting_kind kind;
    int limit;
} SETTINGS[] = {
    {CHECKPOINT(tokenizer), SETTING_TEXT, 0},
    {CHECKPOINT(backbone), SETTING_TEXT, 0},
    {CHECKPOINT(preset), SETTING_TEXT, 0},
    {CHECKPOINT(recipe), SETTING_TEXT, 0},
    {CHECKPOINT(steps), SETTING_COUNT, RECIPE_MAX_STEPS},
    {CHECKPOINT(base), SETTING_TEXT, 0},
    {CHECKPOINT(statistics), SETTING_TEXT, 0},
    {CHECKPOINT(statistics_set), SETTING_TEXT, 0},
    {CHECKPOINT(preprocessing), SETTING_TEXT, 0},
    {CHECKPOINT(prompt_template), SETTING_TEXT, 0},
    {CHECKPOINT(padding_bin), SETTING_TEXT, 0},
    {CHECKPOINT(default_prompt), SETTING_TEXT, 0},
    {CHECKPOINT(ignore_tensors), SETTING_TEXT, 0},
    {CHECKPOINT(raw), SETTING_FLAG, 0},
    {"allow", offsetof(pirun_options, allowed), SETTING_CHECKS, 0},
    {OWN(device), SETTING_TEXT, 0},
    {OWN(compile_mode), SETTING_TEXT, 0},
    {OWN(precision), SETTING_TEXT, 0},
    {OWN(threads), SETTING_COUNT, PROGRAM_MAX_THREADS},
    {OWN(max_batch), SETTING_COUNT, PIRUN_MAX_BATCH},
    {OWN(strict), SETTING_FLAG, 0},
    {OWN(cache_dir), SETTING_TEXT, 0},
    {OWN(time_stages), SETTING_FLAG, 0},
    {OWN(provider), SETTING_TEXT, 0},
    {OWN(provider_option), SETTING_LINES, 0},
    {OWN(onnxruntime), SETTING_TEXT, 0},
    {OWN(export_cameras), SETTING_TEXT, 0},
    {OWN(export_rtc_mode), SETTING_TEXT, 0},
    {OWN(export_inputs), SETTING_TEXT, 0},
    {OWN(export_weights), SETTING_TEXT, 0},
    {OWN(export_batch), SETTING_TEXT, 0},
    {OWN(export_split), SETTING_FLAG, 0},
    {OWN(export_max_tokens), SETTING_COUNT, RECIPE_MAX_TOKENS},
    {OWN(export_require_inputs), SETTING_FLAG, 0},
    {OWN(export_external_data), SETTING_FLAG, 0},
};

pirun_options *pirun_options_new(void)
{
    return calloc(1, sizeof(pirun_options));
}

void pirun_options_free(pirun_options *options)
{
    if (options)
        arena_free(&options->memory);
    free(options);
}

static void *field_of(pirun_options *options, const struct setting *s)
{
    return (char *)options + s->offset;
}

static bool keep_text(pirun_options *options, const char *value, const char **field, pirun_error *err)
{
    const char *kept = arena_format(&options->memory, err, "%s", value);
    *field = kept ? kept : *field;
    return kept != NULL;
}

static bool add_line(pirun_options *options, const char *value, const char **field, pirun_error *err)
{
    const char *longer = arena_format(&options->memory, err, "%s%s\n", *field ? *field : "", value);
    *field = longer ? longer : *field;
    return longer != NULL;
}

/* Mistakes that need no checkpoint to be seen are refused at once. */
static bool check_text(const char *name, const char *value, pirun_error *err)
{
    if (text_equal(name, "compile_mode") && text_find(COMPILE_MODES, value) < 0)
        return fail(err, PIRUN_BAD_ARGUMENT, "there is no compile mode \"%s\"; choose from %s", value,
                    text_join(COMPILE_MODES).s);
    return !text_equal(name, "precision") || precision_parse(value, (precision[TOWER_COUNT]){0}, err);
}

static bool store(pirun_options *options, const struct setting *s, const char *value, pirun_error *err)
{
    long long count;
    bool flag;
    text both = text_format("%s,%s", options->precision ? options->precision : "", value);
    if (text_equal(s->name, "precision") && options->precision && value[strcspn(value, "=,")] == '=')
        value = both.s; /* one that names only towers amends the earlier one */
    if (s->kind == SETTING_TEXT)
        return check_text(s->name, value, err) && keep_text(options, value, field_of(options, s), err);
    if (s->kind == SETTING_LINES)
        return add_line(options, value, field_of(options, s), err);
    if (s->kind == SETTING_CHECKS)
        return checks_parse(value, field_of(options, s), err);
    if (s->kind == SETTING_FLAG && !text_to_bool(value, &flag))
        return fail(err, PIRUN_BAD_ARGUMENT, "`%s` must be true or false, not \"%s\"", s->name, value);
    if (s->kind == SETTING_COUNT && !(text_to_integer(value, &count) && count >= 1 && count <= s->limit))
        return fail(err, PIRUN_BAD_ARGUMENT, "`%s` must be a whole number from 1 to %d, not \"%s\"", s->name, s->limit,
                    value);
    if (s->kind == SETTING_FLAG)
        *(bool *)field_of(options, s) = flag;
    else
        *(int *)field_of(options, s) = (int)count;
    return true;
}

static bool check_given(const pirun_options *options, const char *name, const char *value, pirun_error *err)
{
    return (options && name && value) ||
           fail(err, PIRUN_BAD_ARGUMENT, "the options, a name and a value are all needed");
}

static bool set(pirun_options *options, const char *name, const char *value, pirun_error *err)
{
    text spelt = text_format("%s", name), known = {""};
    for (char *dash = spelt.s; (dash = strchr(dash, '-'));)
        *dash = '_';
    for (const struct setting *s = SETTINGS; s < SETTINGS + COUNT_OF(SETTINGS); s++) {
        if (text_equal(s->name, spelt.s))
            return store(options, s, value, err);
        text_list(&known, s->name);
    }
    return fail(err, PIRUN_BAD_ARGUMENT, "there is no setting \"%s\"; the settings are %s", name, known.s);
}

pirun_status pirun_options_set(pirun_options *options, const char *name, const char *value, pirun_error *error)
{
    pirun_error err;
    return report_status(check_given(options, name, value, &err) && set(options, name, value, &err), &err, error);
}

static bool add_compile_option(pirun_options *options, const char *name, const char *value, pirun_error *err)
{
    option_choice choice = {0}, *list = arena_grow(&options->memory, options->compile_options,
                                                   (size_t)options->compile_option_count, sizeof *list, err);
    if (!list || !keep_text(options, name, &choice.name, err) || !keep_text(options, value, &choice.value, err))
        return false;
    options->compile_options = list;
    list[options->compile_option_count++] = choice;
    return true;
}

/* A second list of disabled operations adds to the first. */
static text with_earlier(const pirun_options *options, const char *name, const char *value)
{
    for (int i = options->compile_option_count - 1; i >= 0 && text_equal(name, "disable_ops"); i--)
        if (text_equal(options->compile_options[i].name, name))
            return text_format("%s,%s", options->compile_options[i].value, value);
    return text_format("%s", value);
}

/* What a name means depends on the device, but a name or value that no device takes can be refused now. */
static bool check_compile_option(const char *name, const char *value, pirun_error *err)
{
    option_set resolved;
    for (const backend *const *b = BACKENDS; *b; b++)
        if (!options_resolve(*b, BACKENDS, &(option_choice){name, value}, 1, &(logger){0}, &resolved, err) ||
            !placer_check_disabled(option_text(&resolved, "disable_ops"), err))
            return false;
    return true;
}

pirun_status pirun_options_set_compile_option(pirun_options *options, const char *name, const char *value,
                                              pirun_error *error)
{
    pirun_error err;
    bool ok = check_given(options, name, value, &err) && check_compile_option(name, value, &err) &&
              add_compile_option(options, name, with_earlier(options, name, value).s, &err);
    return report_status(ok, &err, error);
}

void pirun_options_set_logger(pirun_options *options, pirun_log_fn *log, void *user)
{
    options->log.log = log;
    options->log.log_user = user;
}

void pirun_options_set_progress(pirun_options *options, pirun_progress_fn *progress, void *user)
{
    options->log.progress = progress;
    options->log.progress_user = user;
}

void pirun_options_set_fetcher(pirun_options *options, pirun_fetch_fn *fetch, void *user)
{
    options->checkpoint.fetch = fetch;
    options->checkpoint.fetch_user = user;
}

bool options_copy(const pirun_options *from, pirun_options *to, pirun_error *err)
{
    *to = from ? *from : (pirun_options){0};
    to->memory = (arena){0};
    to->compile_options = NULL;
    to->compile_option_count = 0;
    for (const struct setting *s = SETTINGS; s < SETTINGS + COUNT_OF(SETTINGS); s++) {
        const char **value = field_of(to, s);
        if ((s->kind == SETTING_TEXT || s->kind == SETTING_LINES) && *value && !keep_text(to, *value, value, err))
            return false;
    }
    for (int i = 0; from && i < from->compile_option_count; i++)
        if (!add_compile_option(to, from->compile_options[i].name, from->compile_options[i].value, err))
            return false;
    return true;
}
