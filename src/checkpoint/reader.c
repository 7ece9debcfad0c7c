#include "checkpoint/reader.h"

#include "base/utf8.h"

#include <stdarg.h>

static bool record(reader *r, bool warn, const char *format, va_list args)
{
    text sentence;
    vsnprintf(sentence.s, sizeof sentence.s, format, args);
    utf8_make_printable(sentence.s);
    checkpoint *c = r->out;
    const char *kept = arena_format(r->memory, r->err, "%s", sentence.s);
    const char **list = arena_grow(r->memory, c->assumptions, (size_t)c->assumption_count, sizeof *list, r->err);
    if (!kept || !list)
        return false;
    list[c->assumption_count++] = kept;
    c->assumptions = list;
    if (warn && !r->settings->inspecting) /* an inspection shows the whole list */
        log_warning(r->log, "%s", kept);
    return true;
}

bool reader_assume(reader *r, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    bool ok = record(r, true, format, args);
    va_end(args);
    return ok;
}

bool reader_note(reader *r, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    bool ok = record(r, false, format, args);
    va_end(args);
    return ok;
}

text reader_path(const reader *r, const char *name)
{
    return path_join(r->out->folder, name);
}

bool reader_optional_json(reader *r, const char *name, const cJSON **value)
{
    text path = reader_path(r, name);
    *value = NULL;
    if (!is_file(path.s))
        return true;
    *value = json_read(path.s, r->memory, r->err);
    return *value && (cJSON_IsObject(*value) || fail(r->err, PIRUN_BAD_FILE, "%s holds no JSON object", path.s));
}

bool reader_recipe_gives_statistics(const reader *r)
{
    const cJSON *given = json_field(json_field(r->changes, "actions"), "normalization");
    return json_field(given, "mean") || json_field(given, "low");
}

const char *reader_unknown_option(const cJSON *object, const char *const *known)
{
    for (const cJSON *option = cJSON_IsObject(object) ? object->child : NULL; option; option = option->next)
        if (!recipe_key_matches(NULL, known, option->string))
            return option->string;
    return NULL;
}

bool reader_check_options(reader *r, const cJSON *object, const char *const *known)
{
    if (object && !cJSON_IsObject(object))
        return json_fail_expected(object, object->string ? object->string : "options", "an object", r->err);
    const char *unknown = reader_unknown_option(object, known);
    if (!unknown)
        return true;
    return fail(r->err, PIRUN_UNSUPPORTED,
                "pirun lacks the option %.200s, which could change the actions; if you know that it does not, remove "
                "it from this file",
                unknown);
}

bool reader_append(reader *r, const char *const **list, const char *item)
{
    enum { MAX_NAMES = 64 };
    size_t count = 0;
    for (; *list && (*list)[count]; count++)
        if (text_equal((*list)[count], item))
            return true;
    if (count == MAX_NAMES)
        return fail(r->err, PIRUN_BAD_FILE, "%s is past the limit of %d other names for inputs", item, MAX_NAMES);
    const char **longer = arena_alloc(r->memory, count + 2, sizeof *longer, r->err);
    if (!longer)
        return false;
    for (size_t i = 0; i < count; i++)
        longer[i] = (*list)[i];
    longer[count] = arena_format(r->memory, r->err, "%s", item);
    *list = longer;
    return longer[count] != NULL;
}
