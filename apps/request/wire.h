/* MessagePack with openpi's wrappers for NumPy, on top of msgpack-c. What does not fit fails with PIRUN_BAD_REQUEST. */
#pragma once

#include "request/buffer.h"

#include <cjson/cJSON.h>
#include <msgpack.h>

enum { WIRE_MAX_DEPTH = 16, WIRE_MAX_VALUES = 100000, WIRE_MAX_RANK = 8 };

#define fail_wire(err, ...) fail(err, PIRUN_BAD_REQUEST, __VA_ARGS__)

/* ---- Reading (wire.c) ---- */

typedef msgpack_object wire_value;

/* `source` must be exactly one map. The result points into it, and lives as long as the arena. */
const wire_value *wire_parse(bytes source, arena *memory, pirun_error *err);

/* The content of a str or bin; `data` is NULL for any other value. */
bytes wire_bytes(const wire_value *value);

/* NULL if the field is absent or `map` is no map. */
const wire_value *wire_field(const wire_value *map, const char *name);

/* ---- Arrays, numbers and text, in each form that clients send them (wire_arrays.c) ---- */

typedef struct {
    int rank;
    size_t axes[WIRE_MAX_RANK];
    size_t count;
} wire_shape;

typedef struct {
    wire_shape shape;
    const char *data; /* need not be aligned */
    char kind;        /* NumPy's: b, i, u, f, U or S */
    size_t item_size;
    bool big_endian;
    bytes image_mode; /* from pirun's Python package: the mode of the Pillow image that it made these RGB pixels from */
} wire_array;

bool wire_is_array(const wire_value *value);

/* Whether it is a map, and no wrapper. */
bool wire_is_plain_map(const wire_value *value);

/* What a NumPy scalar holds, or else the value itself. */
const wire_value *wire_unwrap(const wire_value *value);

bool wire_read_array(const wire_value *value, wire_array *array, pirun_error *err);

/* For arrays of the kinds b, i, u and f. */
double wire_array_number(const wire_array *array, size_t index);

/* Drops leading axes of length 1, such as a batch's, until `rank` are left. */
void wire_shape_squeeze(wire_shape *shape, int rank);

/* Such as "[224, 224, 3]". */
text wire_shape_text(const wire_shape *shape);

/* Whether it is lists down to plain numbers, going by the first item of each; and if so, their shape. */
bool wire_is_list_of_numbers(const wire_value *list, wire_shape *shape);

/* An array of any real type, a scalar, or lists of those; at most `limit` numbers. */
const double *wire_read_numbers(const wire_value *value, size_t limit, arena *memory, wire_shape *shape,
                                pirun_error *err);

/* The same as rows of `width` floats. */
const float *wire_read_rows(const wire_value *value, int width, int max_rows, arena *memory, size_t *rows,
                            pirun_error *err);

bool wire_read_number(const wire_value *value, double *number, pirun_error *err);
bool wire_read_integer(const wire_value *value, uint64_t min, uint64_t max, uint64_t *number, pirun_error *err);

/* A str or bin, or an array or list with one string. */
const char *wire_read_text(const wire_value *value, arena *memory, pirun_error *err);

/* ---- Writing (wire.c) ---- */

/* A packer that appends to `to`, where failures show. */
msgpack_packer wire_packer(buffer *to);

void wire_put_text(msgpack_packer *to, const char *string);

/* As an array of "<f8", which is what openpi's server sends. */
void wire_put_rows(msgpack_packer *to, const float *values, size_t rows, int width);

/* Whole numbers become integers, as they would from Python's json. */
void wire_put_json(msgpack_packer *to, const cJSON *value);
