/* The recipe's fields as tables, which reading, writing and checking all follow. */
#pragma once

#include "recipe/recipe.h"

typedef enum {
    FIELD_BOOL,
    FIELD_INT,
    FIELD_NUMBER,
    FIELD_CHOICE, /* an enum */
    FIELD_TEXT,
    FIELD_TEXTS,
    FIELD_GROUP,      /* a struct */
    FIELD_LIST,       /* an array of structs, each of which starts with its name */
    FIELD_STATISTICS, /* a list of a normalization, which has its length */
    FIELD_PREVIOUS,   /* a group that is null where it equals actions.normalization */
    FIELD_DELTAS,
    FIELD_BOUNDS,
    FIELD_METADATA
} field_kind;

typedef struct field {
    const char *name; /* NULL ends a table */
    size_t offset;
    field_kind kind;
    bool optional;              /* text that may be NULL, or a group of plain values that is null where all are 0 */
    double min, max;            /* of a number, an enum, or the length of a text or list */
    const char *const *choices; /* the names of an enum's values from `min` on */
    const struct field *fields; /* of a group or of a list's items */
    size_t item_size, count_offset;
} field;

extern const field recipe_fields[];

/* The member that a field describes, in the struct at `owner`. */
#define MEMBER(type, owner, f) ((type *)((char *)(owner) + (f)->offset))
#define CONST_MEMBER(type, owner, f) ((type const *)((const char *)(owner) + (f)->offset))

static inline int list_length(const void *owner, const field *f)
{
    return *(const int *)((const char *)owner + f->count_offset);
}

/* Whether this is an optional group that the recipe does not have. */
bool group_is_absent(const field *f, const void *owner);

/* Makes "rest of the message" into "name.rest of the message", and returns false. */
bool fail_inside(pirun_error *err, const char *name);
bool fail_inside_item(pirun_error *err, const char *list, int index);
