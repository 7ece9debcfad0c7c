/* Applies a JSON file to a recipe. An absent field stays as it is, and null empties one that may be empty. */
#include "recipe/schema.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

#define refuse(err, ...) fail(err, PIRUN_BAD_FILE, __VA_ARGS__)

/* Unlike json_field, it tells null from absent. */
static const cJSON *given(const cJSON *object, const char *name)
{
    return cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, name) : NULL;
}

static bool check_names(const field *fields, const cJSON *object, pirun_error *err)
{
    for (const cJSON *item = object->child; item; item = item->next) {
        bool known = fields == recipe_fields && text_equal(item->string, "version");
        for (const field *f = fields; f->name; f++)
            known = known || text_equal(f->name, item->string);
        if (known && given(object, item->string) != item)
            return refuse(err, "%s: it is given twice", item->string);
        if (known)
            continue;
        error_set(err, PIRUN_BAD_FILE, "%.100s: there is no such field; expected one of ", item->string);
        for (const field *f = fields; f->name; f++)
            error_append(err, "%s%s", f == fields ? "" : ", ", f->name);
        return false;
    }
    return true;
}

static bool read_choice(const field *f, const cJSON *object, int *value, pirun_error *err)
{
    int index = 0;
    bool ok = json_get_choice(object, f->name, f->choices, &index, err);
    *value = (int)f->min + index;
    return ok;
}

/* The lists of a normalization share one length, so one of a new length drops those that the file does not give. */
static bool read_statistics(const field *f, const cJSON *object, normalization *n, arena *memory, pirun_error *err)
{
    static const char *const names[] = {"mean", "std", "low", "high"};
    const double **lists[] = {&n->mean, &n->std, &n->low, &n->high};
    int count = 0;
    if (!json_get_numbers(object, f->name, memory, MEMBER(const double *, n, f), &count, err))
        return false;
    for (int i = 0; i < COUNT_OF(names); i++) {
        const cJSON *other = json_field(object, names[i]);
        if (cJSON_IsArray(other) && cJSON_GetArraySize(other) != count)
            return refuse(err, "%s: it has %d numbers, but %s has %d", f->name, count, names[i],
                          cJSON_GetArraySize(other));
        if (count == 0 || (!other && count != n->count))
            *lists[i] = NULL;
    }
    n->count = count;
    bool for_range = text_equal(f->name, "low") || text_equal(f->name, "high");
    bool used_too = n->mode != NORM_IDENTITY && json_field(object, n->mode == NORM_RANGE ? "low" : "mean");
    if (n->mode == (for_range ? NORM_RANGE : NORM_MEAN_STD) || used_too || given(object, "mode"))
        return true;
    return refuse(err, "%s: the present mode does not use it; set mode as well", f->name);
}

/* Whether a list of indices was more likely meant as a mask, which would add the wrong joints. */
static bool looks_like_mask(const cJSON *list, int width)
{
    int counts[2] = {0};
    for (const cJSON *item = list->child; counts[0] + counts[1] < width; item = item->next) {
        if (!json_is_integer(item, 0, 1))
            return false;
        counts[item->valuedouble == 1]++;
    }
    return counts[0] > 1 || counts[1] > 1;
}

static bool read_deltas(const cJSON *list, recipe_actions *actions, arena *memory, pirun_error *err)
{
    if (!cJSON_IsArray(list))
        return json_fail_expected(list, list->string, "a list with true or false for each column", err);
    int count = cJSON_GetArraySize(list), column = 0;
    if (count < actions->width)
        return refuse(err, "delta_from: expected an entry for each of the %d columns, but found %d", actions->width,
                      count);
    if (looks_like_mask(list, actions->width))
        return refuse(err, "delta_from: numbers are positions in the state; write a mask with true and false");
    int *from = arena_alloc(memory, (size_t)count, sizeof *from, err);
    for (const cJSON *item = list->child; from && item; item = item->next, column++) {
        if (cJSON_IsBool(list->child) ? !cJSON_IsBool(item) : !json_is_integer(item, -1, RECIPE_MAX_WIDTH))
            return json_fail_expected(item, text_format("delta_from[%d]", column).s,
                                      "only true and false, or only positions in the state and -1", err);
        from[column] = cJSON_IsTrue(item) ? column : cJSON_IsFalse(item) ? -1 : (int)item->valuedouble;
        if (column >= actions->width && from[column] >= 0)
            return refuse(err, "delta_from[%d]: there are only %d columns", column, actions->width);
    }
    actions->delta_from = from;
    return from != NULL;
}

static bool read_bounds(const cJSON *list, recipe_bounds *bounds, arena *memory, pirun_error *err)
{
    if (!cJSON_IsArray(list))
        return json_fail_expected(list, list->string, "a list with a number or null for each column", err);
    int count = cJSON_GetArraySize(list), column = 0;
    double *values = arena_alloc(memory, (size_t)count, sizeof *values, err);
    for (const cJSON *item = list->child; values && item; item = item->next, column++) {
        if (!cJSON_IsNull(item) && !(cJSON_IsNumber(item) && !isnan(item->valuedouble)))
            return json_fail_expected(item, text_format("%s[%d]", list->string, column).s, "a number or null", err);
        values[column] = cJSON_IsNull(item) ? NAN : item->valuedouble;
    }
    *bounds = (recipe_bounds){values, count};
    return values != NULL;
}

static bool read_metadata(const cJSON *value, const char **metadata, arena *memory, pirun_error *err)
{
    if (!cJSON_IsObject(value))
        return json_fail_expected(value, value->string, "an object", err);
    char *printed = json_print(value, err);
    *metadata = printed;
    return printed && arena_defer(memory, free, printed, err);
}

static bool read_fields(const field *fields, const cJSON *object, void *owner, arena *memory, pirun_error *err);

/* An item is an object or only a name. It starts from the item that had the name before, if there was one. */
static bool read_item(const field *f, const cJSON *item, const void *owner, char *into, arena *memory, pirun_error *err)
{
    const char *name = cJSON_GetStringValue(cJSON_IsString(item) ? item : json_field(item, "name"));
    for (int i = 0; name && i < list_length(owner, f); i++) {
        const char *earlier = CONST_MEMBER(char, owner, f) + (size_t)i * f->item_size;
        if (recipe_key_matches(*CONST_MEMBER(const char *, earlier, f->fields), NULL, name))
            memcpy(into, earlier, f->item_size);
    }
    *MEMBER(const char *, into, f->fields) = name;
    return cJSON_IsString(item) || read_fields(f->fields, item, into, memory, err);
}

static bool read_list(const field *f, const cJSON *list, void *owner, arena *memory, pirun_error *err)
{
    if (!cJSON_IsArray(list))
        return json_fail_expected(list, f->name, "a list", err);
    int count = cJSON_GetArraySize(list), index = 0;
    if (count > f->max)
        return refuse(err, "%s: expected at most %g, but found %d", f->name, f->max, count);
    char *items = arena_alloc(memory, (size_t)count, f->item_size, err);
    if (!items)
        return false;
    for (const cJSON *item = list->child; item; item = item->next, index++) {
        if (!cJSON_IsString(item) && !cJSON_IsObject(item))
            return json_fail_expected(item, text_format("%s[%d]", f->name, index).s, "a name or an object", err);
        if (!read_item(f, item, owner, items + (size_t)index * f->item_size, memory, err))
            return fail_inside_item(err, f->name, index);
    }
    memcpy(MEMBER(char, owner, f), items, (size_t)count * f->item_size);
    memcpy((char *)owner + f->count_offset, &count, sizeof count);
    return true;
}

static bool read_group(const field *f, const cJSON *value, void *owner, arena *memory, pirun_error *err)
{
    if (!cJSON_IsObject(value))
        return json_fail_expected(value, f->name, "an object", err);
    return read_fields(f->fields, value, MEMBER(char, owner, f), memory, err) || fail_inside(err, f->name);
}

static bool read_null(const field *f, void *owner, pirun_error *err)
{
    if (f->kind == FIELD_GROUP && f->optional) {
        memset(MEMBER(char, owner, f), 0, f->item_size);
        return true;
    }
    bool pointer = f->optional || f->kind == FIELD_TEXTS || f->kind == FIELD_STATISTICS || f->kind == FIELD_DELTAS ||
                   f->kind == FIELD_BOUNDS || f->kind == FIELD_METADATA;
    if (pointer)
        memset(MEMBER(char, owner, f), 0, sizeof(void *));
    return pointer || f->kind == FIELD_PREVIOUS ||
           refuse(err, "%s: it cannot be null; give a value, or leave it out to keep the checkpoint's", f->name);
}

static void follow_normalization(const cJSON *object, recipe_actions *actions)
{
    if (given(object, "normalization") || cJSON_IsNull(given(object, "previous")))
        actions->previous = actions->normalization;
}

static bool read_field(const field *f, const cJSON *object, void *owner, arena *memory, pirun_error *err)
{
    const cJSON *value = given(object, f->name);
    if (f->kind == FIELD_PREVIOUS)
        follow_normalization(object, owner);
    if (!value || cJSON_IsNull(value))
        return !value || read_null(f, owner, err);
    switch (f->kind) {
    case FIELD_BOOL: return json_get_bool(object, f->name, MEMBER(bool, owner, f), err);
    case FIELD_INT: return json_get_int(object, f->name, (int)f->min, (int)f->max, MEMBER(int, owner, f), err);
    case FIELD_NUMBER: return json_get_double(object, f->name, MEMBER(double, owner, f), err);
    case FIELD_CHOICE: return read_choice(f, object, MEMBER(int, owner, f), err);
    case FIELD_TEXT: return json_get_string(object, f->name, MEMBER(const char *, owner, f), err);
    case FIELD_TEXTS: return json_get_strings(object, f->name, memory, MEMBER(const char *const *, owner, f), err);
    case FIELD_GROUP:
    case FIELD_PREVIOUS: return read_group(f, value, owner, memory, err);
    case FIELD_LIST: return read_list(f, value, owner, memory, err);
    case FIELD_STATISTICS: return read_statistics(f, object, owner, memory, err);
    case FIELD_DELTAS: return read_deltas(value, owner, memory, err);
    case FIELD_BOUNDS: return read_bounds(value, MEMBER(recipe_bounds, owner, f), memory, err);
    case FIELD_METADATA: return read_metadata(value, MEMBER(const char *, owner, f), memory, err);
    }
    return true;
}

static bool read_fields(const field *fields, const cJSON *object, void *owner, arena *memory, pirun_error *err)
{
    if (!check_names(fields, object, err))
        return false;
    for (const field *f = fields; f->name; f++)
        if (!read_field(f, object, owner, memory, err))
            return false;
    return true;
}

/* A file that names no mode implies one: by its max_delay, or else by giving a guidance setting. */
static void settle_rtc_mode(recipe_sampling *sampling, const cJSON *object)
{
    if (given(object, "rtc_mode"))
        return;
    if (given(object, "max_delay"))
        sampling->rtc_mode = sampling->max_delay > 0 ? PIRUN_RTC_TRAINED : PIRUN_RTC_GUIDED;
    else if (given(object, "rtc_horizon") || given(object, "rtc_schedule") || given(object, "rtc_guidance"))
        sampling->rtc_mode = PIRUN_RTC_GUIDED;
}

/* Fields that the file leaves out, but that depend on some that it gives. */
static bool settle_dependents(recipe *r, const recipe *before, const cJSON *source, pirun_error *err)
{
    const cJSON *state = given(source, "state"), *actions = given(source, "actions");
    if (given(state, "parts") && !given(state, "min_width"))
        r->state.min_width = 0;
    settle_rtc_mode(&r->sampling, given(source, "sampling"));
    r->actions.play_rows = MIN(r->actions.play_rows, r->actions.horizon);
    if (r->actions.width == before->actions.width || given(actions, "delta_from"))
        return true;
    for (int i = 0; before->actions.delta_from && i < before->actions.width; i++)
        if (before->actions.delta_from[i] >= 0)
            return refuse(err, "actions.delta_from: it was made for %d columns, so give it for the new %d, or as null",
                          before->actions.width, r->actions.width);
    r->actions.delta_from = NULL;
    return true;
}

bool recipe_update(recipe *r, const cJSON *source, arena *memory, pirun_error *err)
{
    if (cJSON_IsObject(given(source, "recipe"))) /* a policy's whole description */
        source = given(source, "recipe");
    if (!cJSON_IsObject(source))
        return json_fail_expected(source, "recipe", "an object", err);
    int version = RECIPE_VERSION;
    if (!json_get_int(source, "version", 1, INT_MAX, &version, err))
        return false;
    if (version > RECIPE_VERSION)
        return fail(err, PIRUN_UNSUPPORTED,
                    "version: the recipe has version %d, but pirun %s reads only %d; update pirun", version,
                    PIRUN_VERSION, RECIPE_VERSION);
    recipe changed = *r;
    if (!read_fields(recipe_fields, source, &changed, memory, err) || !settle_dependents(&changed, r, source, err))
        return false;
    *r = changed;
    return true;
}
