/* JSON, on top of cJSON. It accepts what people and Python write: a byte-order mark, CRLF, NaN and Infinity. */
#pragma once

#include "base/file.h"
#include "base/numbers.h"

#include <cjson/cJSON.h>

#define JSON_FILE_LIMIT (64 * MIB)
enum { JSON_MAX_DEPTH = 64, JSON_MAX_VALUES = 4000000 };

/* The result lives as long as the arena. json_read's errors name the path. */
const cJSON *json_parse(bytes source, arena *memory, pirun_error *err);
const cJSON *json_read(const char *path, arena *memory, pirun_error *err);

/* NULL if the field is absent or null, or if `object` is NULL or no object. Names are case-sensitive. */
const cJSON *json_field(const cJSON *object, const char *name);

/* Each getter leaves `value` alone where json_field gives NULL, so the caller presets the default. A value of the wrong
 * type or out of range is an error that starts with the field's name. Numbers must be finite. */
bool json_get_bool(const cJSON *object, const char *name, bool *value, pirun_error *err);
bool json_get_int(const cJSON *object, const char *name, int min, int max, int *value, pirun_error *err);
bool json_get_double(const cJSON *object, const char *name, double *value, pirun_error *err);
bool json_get_string(const cJSON *object, const char *name, const char **value, pirun_error *err);

/* The position of the field's text among `choices`, which ends with NULL. Case is ignored. */
bool json_get_choice(const cJSON *object, const char *name, const char *const *choices, int *value, pirun_error *err);

bool json_get_numbers(const cJSON *object, const char *name, arena *memory, const double **values, int *count,
                      pirun_error *err);

/* The list ends with NULL. */
bool json_get_strings(const cJSON *object, const char *name, arena *memory, const char *const **values,
                      pirun_error *err);

bool json_is_integer(const cJSON *value, double min, double max);

/* Fails with "NAME: expected EXPECTED, but found VALUE". */
bool json_fail_expected(const cJSON *value, const char *name, const char *expected, pirun_error *err);

/* Indented text for free(), with each number in the shortest form that reads back exactly, whatever the locale.
 * NaN and infinity become null. */
char *json_print(const cJSON *value, pirun_error *err);

/* The same, for a value that is no longer needed. NULL, from a builder that failed, counts as a lack of memory. */
char *json_print_and_delete(cJSON *json, pirun_error *err);

/* Like cJSON's own builders it takes, and may give, NULL. */
static inline cJSON *json_add_object_to_array(cJSON *array)
{
    cJSON *object = array ? cJSON_CreateObject() : NULL;
    cJSON_AddItemToArray(array, object);
    return object;
}
