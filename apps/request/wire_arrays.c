#include "base/dtype.h"
#include "base/numbers.h"
#include "request/wire.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>

enum { LONGEST_TEXT = 65536 };

bool wire_is_array(const wire_value *value)
{
    return wire_field(value, "__ndarray__");
}

const wire_value *wire_unwrap(const wire_value *value)
{
    const wire_value *content = wire_field(value, "__npgeneric__") ? wire_field(value, "data") : NULL;
    return content ? content : value;
}

bool wire_is_plain_map(const wire_value *value)
{
    return value->type == MSGPACK_OBJECT_MAP && !wire_is_array(value) && wire_unwrap(value) == value;
}

static const char *type_name(const wire_value *value)
{
    switch (value->type) {
    case MSGPACK_OBJECT_NIL: return "nil";
    case MSGPACK_OBJECT_STR: return "a string";
    case MSGPACK_OBJECT_BIN: return "plain bytes";
    case MSGPACK_OBJECT_ARRAY: return "a list";
    case MSGPACK_OBJECT_MAP: return wire_is_array(value) ? "an array" : "a map";
    case MSGPACK_OBJECT_EXT: return "an object that is no array of numbers in the CPU's memory";
    default: return "a number";
    }
}

static bool is_text_kind(const wire_array *array)
{
    return array->kind == 'U' || array->kind == 'S';
}

static bool read_dtype(bytes given, wire_array *array, pirun_error *err)
{
    char name[16] = "";
    if (given.data && given.size < sizeof name)
        memcpy(name, given.data, given.size);
    long long size = 0;
    bool ok = strlen(name) >= 3 && strchr("<>|=", name[0]) && text_to_integer(name + 2, &size);
    bool power_of_two = size == 1 || size == 2 || size == 4 || size == 8;
    array->kind = name[1];
    array->big_endian = name[0] == '>';
    switch (array->kind) {
    case 'b': ok = ok && size == 1; break;
    case 'i':
    case 'u': ok = ok && power_of_two; break;
    case 'f': ok = ok && power_of_two && size > 1; break;
    default: ok = ok && is_text_kind(array) && size >= 0 && size <= LONGEST_TEXT;
    }
    array->item_size = (size_t)size * (array->kind == 'U' ? 4 : 1);
    return ok || fail_wire(err, "the dtype '%s' is not supported; use one such as |u1, <f4 or <f8", name);
}

static bool add_axis(wire_shape *shape, uint64_t length, pirun_error *err)
{
    if (shape->rank == WIRE_MAX_RANK || length > INT_MAX || shape->count * length > INT_MAX)
        return fail_wire(err, "it has more than %d axes or %d elements", WIRE_MAX_RANK, INT_MAX);
    shape->axes[shape->rank++] = length;
    shape->count *= length;
    return true;
}

static bool read_shape(const wire_value *list, wire_shape *shape, pirun_error *err)
{
    *shape = (wire_shape){.count = 1};
    if (!list || list->type != MSGPACK_OBJECT_ARRAY)
        return fail_wire(err, "the array has no list for its shape");
    for (uint32_t i = 0; i < list->via.array.size; i++) {
        const wire_value *axis = &list->via.array.ptr[i];
        if (axis->type != MSGPACK_OBJECT_POSITIVE_INTEGER)
            return fail_wire(err, "axis %u of the array's shape is not a whole number from 0 up", i);
        if (!add_axis(shape, axis->via.u64, err))
            return false;
    }
    return true;
}

bool wire_read_array(const wire_value *value, wire_array *array, pirun_error *err)
{
    if (!wire_is_array(value))
        return fail_wire(err, "expected an array as openpi's msgpack_numpy packs it, but found %s", type_name(value));
    if (!read_dtype(wire_bytes(wire_field(value, "dtype")), array, err) ||
        !read_shape(wire_field(value, "shape"), &array->shape, err))
        return false;
    bytes data = wire_bytes(wire_field(value, "data"));
    array->data = data.data;
    array->image_mode = wire_bytes(wire_field(value, "image_mode"));
    if (!data.data || data.size != array->shape.count * array->item_size)
        return fail_wire(err, "an array of the shape %s and this dtype has %zu bytes of data, not %zu",
                         wire_shape_text(&array->shape).s, array->shape.count * array->item_size, data.size);
    return true;
}

static uint64_t load_bits(const char *at, size_t size, bool big_endian)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < size; i++)
        bits = bits << 8 | (unsigned char)at[big_endian ? i : size - 1 - i];
    return bits;
}

double wire_array_number(const wire_array *array, size_t index)
{
    size_t size = array->item_size;
    uint64_t bits = load_bits(array->data + index * size, size, array->big_endian), sign = 1ULL << (8 * size - 1);
    if (array->kind == 'f' && size == sizeof(double)) {
        double value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    if (array->kind == 'f')
        return size == sizeof(float) ? float_from_bits((uint32_t)bits) : float_from_f16((uint16_t)bits);
    if (array->kind == 'i')
        return (double)(int64_t)((bits ^ sign) - sign);
    return array->kind == 'b' ? bits != 0 : (double)bits;
}

void wire_shape_squeeze(wire_shape *shape, int rank)
{
    while (shape->rank > rank && shape->axes[0] == 1)
        memmove(shape->axes, shape->axes + 1, (size_t)--shape->rank * sizeof *shape->axes);
}

text wire_shape_text(const wire_shape *shape)
{
    text list = {""};
    for (int i = 0; i < shape->rank; i++)
        text_list(&list, text_format("%zu", shape->axes[i]).s);
    return text_format("[%s]", list.s);
}

static bool read_scalar(const wire_value *value, double *number, pirun_error *err)
{
    value = wire_unwrap(value);
    switch (value->type) {
    case MSGPACK_OBJECT_BOOLEAN: *number = value->via.boolean; return true;
    case MSGPACK_OBJECT_POSITIVE_INTEGER: *number = (double)value->via.u64; return true;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER: *number = (double)value->via.i64; return true;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64: *number = value->via.f64; return true;
    default: return fail_wire(err, "expected a number, but found %s", type_name(value));
    }
}

/* Goes by the first item of each list; copy_numbers checks the others. */
static bool measure(const wire_value *value, wire_shape *shape, pirun_error *err)
{
    *shape = (wire_shape){.count = 1};
    for (; value->type == MSGPACK_OBJECT_ARRAY; value = value->via.array.ptr) {
        if (!add_axis(shape, value->via.array.size, err))
            return false;
        if (shape->count == 0)
            return true;
    }
    wire_array array = {0};
    bool ok = !wire_is_array(value) || wire_read_array(value, &array, err);
    for (int i = 0; ok && i < array.shape.rank; i++)
        ok = add_axis(shape, array.shape.axes[i], err);
    return ok;
}

bool wire_is_list_of_numbers(const wire_value *list, wire_shape *shape)
{
    const wire_value *first = list;
    while (first->type == MSGPACK_OBJECT_ARRAY && first->via.array.size > 0)
        first = first->via.array.ptr;
    double number;
    pirun_error unseen;
    return read_scalar(first, &number, &unseen) && measure(list, shape, &unseen);
}

/* Copies what must be `count` numbers. */
static bool copy_numbers(const wire_value *value, size_t count, double *to, pirun_error *err)
{
    wire_array array;
    if (value->type == MSGPACK_OBJECT_ARRAY) {
        size_t length = value->via.array.size, each = length ? count / length : 0;
        bool ok = each * length == count || fail_wire(err, "its rows differ in length");
        for (size_t i = 0; ok && i < length; i++)
            ok = copy_numbers(&value->via.array.ptr[i], each, to + i * each, err);
        return ok;
    }
    if (!wire_is_array(value))
        return count == 1 ? read_scalar(value, to, err) : fail_wire(err, "its rows differ in length");
    if (!wire_read_array(value, &array, err))
        return false;
    if (is_text_kind(&array) || array.shape.count != count)
        return fail_wire(err, is_text_kind(&array) ? "expected numbers, but found text" : "its rows differ in length");
    for (size_t i = 0; i < count; i++)
        to[i] = wire_array_number(&array, i);
    return true;
}

const double *wire_read_numbers(const wire_value *value, size_t limit, arena *memory, wire_shape *shape,
                                pirun_error *err)
{
    if (!measure(value, shape, err))
        return NULL;
    if (shape->count > limit)
        return (void)fail_wire(err, "its shape is %s, but at most %zu values fit", wire_shape_text(shape).s, limit),
               NULL;
    double *numbers = arena_alloc(memory, shape->count, sizeof *numbers, err);
    return numbers && copy_numbers(value, shape->count, numbers, err) ? numbers : NULL;
}

const float *wire_read_rows(const wire_value *value, int width, int max_rows, arena *memory, size_t *rows,
                            pirun_error *err)
{
    wire_shape shape;
    const double *numbers = wire_read_numbers(value, (size_t)max_rows * width, memory, &shape, err);
    if (!numbers)
        return NULL;
    wire_shape_squeeze(&shape, 2);
    if (shape.count > 0 && (shape.rank != 2 || shape.axes[1] != (size_t)width))
        return (void)fail_wire(err, "its shape is %s, not rows of %d values", wire_shape_text(&shape).s, width), NULL;
    float *floats = arena_alloc(memory, shape.count, sizeof *floats, err);
    for (size_t i = 0; floats && i < shape.count; i++)
        floats[i] = (float)numbers[i];
    *rows = shape.count > 0 ? shape.axes[0] : 0;
    return floats;
}

bool wire_read_number(const wire_value *value, double *number, pirun_error *err)
{
    wire_shape shape;
    if (!measure(value, &shape, err))
        return false;
    if (shape.count != 1)
        return fail_wire(err, "expected one number, but found the shape %s", wire_shape_text(&shape).s);
    return copy_numbers(value, 1, number, err);
}

bool wire_read_integer(const wire_value *value, uint64_t min, uint64_t max, uint64_t *number, pirun_error *err)
{
    double real;
    if (!wire_read_number(value, &real, err))
        return false;
    bool exact = wire_unwrap(value)->type == MSGPACK_OBJECT_POSITIVE_INTEGER;
    bool whole = exact || (real >= 0 && real < 0x1p53 && real == floor(real));
    *number = exact ? wire_unwrap(value)->via.u64 : whole ? (uint64_t)real : 0;
    return (whole && *number >= min && *number <= max) ||
           fail_wire(err, "expected a whole number from %" PRIu64 " to %" PRIu64 ", but found %g", min, max, real);
}

static char *put_utf8(char *out, uint32_t code_point)
{
    int tail = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
    *out++ = (char)((tail ? 0xFF80U >> tail : 0) | code_point >> 6 * tail);
    while (tail-- > 0)
        *out++ = (char)(0x80 | (code_point >> 6 * tail & 0x3F));
    return out;
}

/* NumPy pads strings with zeros. */
static bool read_text_array(const wire_value *value, arena *memory, bytes *content, pirun_error *err)
{
    wire_array array;
    if (!wire_read_array(value, &array, err))
        return false;
    if (!is_text_kind(&array) || array.shape.count != 1)
        return fail_wire(err, "expected one string, but found an array of %zu %s", array.shape.count,
                         is_text_kind(&array) ? "strings" : "numbers");
    *content = (bytes){array.data, array.item_size};
    if (array.kind == 'U') {
        char *utf8 = arena_alloc(memory, array.item_size, 1, err), *end = utf8;
        if (!utf8)
            return false;
        for (size_t at = 0; at < array.item_size; at += 4) {
            uint32_t code_point = (uint32_t)load_bits(array.data + at, 4, array.big_endian);
            if (code_point > 0x10FFFF)
                return fail_wire(err, "character %zu is not Unicode", at / 4);
            end = put_utf8(end, code_point);
        }
        *content = (bytes){utf8, (size_t)(end - utf8)};
    }
    while (content->size > 0 && content->data[content->size - 1] == '\0')
        content->size--;
    return true;
}

static bool find_text(const wire_value *value, arena *memory, bytes *content, pirun_error *err)
{
    if (value->type == MSGPACK_OBJECT_ARRAY && value->via.array.size == 1)
        value = value->via.array.ptr;
    if (wire_is_array(value))
        return read_text_array(value, memory, content, err);
    *content = wire_bytes(wire_unwrap(value));
    return content->data || fail_wire(err, "expected a string, but found %s", type_name(value));
}

const char *wire_read_text(const wire_value *value, arena *memory, pirun_error *err)
{
    bytes content;
    if (!find_text(value, memory, &content, err))
        return NULL;
    if (content.size > LONGEST_TEXT || memchr(content.data, '\0', content.size))
        return (void)fail_wire(err, "it has a NUL character, or more than %d bytes", LONGEST_TEXT), NULL;
    return arena_format(memory, err, "%.*s", (int)content.size, content.data);
}
