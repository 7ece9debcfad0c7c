/* A recipe as JSON. Every field is written, so that the result shows what can be edited. */
#include "recipe/schema.h"

#include <math.h>

static bool same_list(const double *a, int a_count, const double *b, int b_count)
{
    if (!a || !b)
        return a == b;
    return a_count == b_count && memcmp(a, b, (size_t)a_count * sizeof *a) == 0;
}

static bool same_normalization(const normalization *a, const normalization *b)
{
    return a->mode == b->mode && a->epsilon == b->epsilon && a->guard == b->guard &&
           same_list(a->mean, a->count, b->mean, b->count) && same_list(a->std, a->count, b->std, b->count) &&
           same_list(a->low, a->count, b->low, b->count) && same_list(a->high, a->count, b->high, b->count);
}

/* Like all that follow, it gives NULL only when memory has run out. Takes `container` and `item`, which may be NULL. */
static cJSON *with_item(cJSON *container, const char *name, cJSON *item)
{
    if (container && (name ? cJSON_AddItemToObject(container, name, item) : cJSON_AddItemToArray(container, item)))
        return container;
    cJSON_Delete(item);
    cJSON_Delete(container);
    return NULL;
}

static cJSON *write_text(const char *value)
{
    return value ? cJSON_CreateString(value) : cJSON_CreateNull();
}

static cJSON *write_texts(const char *const *values)
{
    cJSON *list = cJSON_CreateArray();
    for (; values && *values; values++)
        list = with_item(list, NULL, cJSON_CreateString(*values));
    return list;
}

static cJSON *write_choice(const field *f, int value)
{
    return write_text(value >= f->min && value <= f->max ? f->choices[value - (int)f->min] : NULL);
}

static cJSON *write_statistics(const field *f, const normalization *n)
{
    const double *values = *CONST_MEMBER(const double *, n, f);
    return values && n->count > 0 ? cJSON_CreateDoubleArray(values, n->count) : cJSON_CreateNull();
}

static cJSON *write_deltas(const recipe_actions *actions)
{
    bool any = actions->delta_from && actions->width > 0;
    return any ? cJSON_CreateIntArray(actions->delta_from, actions->width) : cJSON_CreateNull();
}

static cJSON *write_bounds(const recipe_bounds *bounds)
{
    if (!bounds->values)
        return cJSON_CreateNull();
    cJSON *list = cJSON_CreateArray();
    for (const double *at = bounds->values; at < bounds->values + bounds->count; at++)
        list = with_item(list, NULL, isfinite(*at) ? cJSON_CreateNumber(*at) : cJSON_CreateNull());
    return list;
}

static cJSON *write_metadata(const char *metadata)
{
    if (!metadata)
        return cJSON_CreateNull();
    arena scratch = {0};
    pirun_error unseen; /* recipe_check has parsed it before */
    cJSON *copy = cJSON_Duplicate(json_parse((bytes){metadata, strlen(metadata)}, &scratch, &unseen), true);
    arena_free(&scratch);
    return copy;
}

static cJSON *with_fields(cJSON *object, const field *fields, const void *owner);

static cJSON *write_group(const field *f, const void *owner, int index)
{
    return with_fields(cJSON_CreateObject(), f->fields, CONST_MEMBER(char, owner, f) + (size_t)index * f->item_size);
}

static cJSON *write_previous(const field *f, const recipe_actions *actions)
{
    bool same = same_normalization(&actions->previous, &actions->normalization);
    return same ? cJSON_CreateNull() : write_group(f, actions, 0);
}

static cJSON *write_list(const field *f, const void *owner)
{
    cJSON *list = cJSON_CreateArray();
    for (int i = 0; i < list_length(owner, f); i++)
        list = with_item(list, NULL, write_group(f, owner, i));
    return list;
}

static cJSON *write_field(const field *f, const void *owner)
{
    switch (f->kind) {
    case FIELD_BOOL: return cJSON_CreateBool(*CONST_MEMBER(bool, owner, f));
    case FIELD_INT: return cJSON_CreateNumber(*CONST_MEMBER(int, owner, f));
    case FIELD_NUMBER: return cJSON_CreateNumber(*CONST_MEMBER(double, owner, f));
    case FIELD_CHOICE: return write_choice(f, *CONST_MEMBER(int, owner, f));
    case FIELD_TEXT: return write_text(*CONST_MEMBER(const char *, owner, f));
    case FIELD_TEXTS: return write_texts(*CONST_MEMBER(const char *const *, owner, f));
    case FIELD_GROUP: return group_is_absent(f, owner) ? cJSON_CreateNull() : write_group(f, owner, 0);
    case FIELD_LIST: return write_list(f, owner);
    case FIELD_STATISTICS: return write_statistics(f, owner);
    case FIELD_PREVIOUS: return write_previous(f, owner);
    case FIELD_DELTAS: return write_deltas(owner);
    case FIELD_BOUNDS: return write_bounds(CONST_MEMBER(recipe_bounds, owner, f));
    case FIELD_METADATA: return write_metadata(*CONST_MEMBER(const char *, owner, f));
    }
    return NULL;
}

static cJSON *with_fields(cJSON *object, const field *fields, const void *owner)
{
    for (const field *f = fields; f->name; f++)
        object = with_item(object, f->name, write_field(f, owner));
    return object;
}

cJSON *recipe_to_json(const recipe *r, pirun_error *err)
{
    cJSON *versioned = with_item(cJSON_CreateObject(), "version", cJSON_CreateNumber(RECIPE_VERSION));
    cJSON *json = with_fields(versioned, recipe_fields, r);
    if (!json)
        (void)fail_no_memory(err);
    return json;
}
