#include "request/wire.h"

#include "formats/cursor.h"
#include "formats/json.h"

static uint64_t take_length(cursor *c, int size)
{
    uint64_t length = 0;
    for (int i = 0; i < size; i++)
        length = length << 8 | cursor_integer(c, 1);
    return length;
}

/* Moves past one value, or past the head of a container, and returns how many values that holds. */
static uint64_t skip_head(cursor *c)
{
    int tag = (int)cursor_integer(c, 1);
    if (tag >= 0x80 && tag <= 0x9F) /* short map, short list */
        return (uint64_t)(tag & 0xF) * (tag < 0x90 ? 2 : 1);
    if (tag >= 0xDC && tag <= 0xDF) /* list, map */
        return take_length(c, 2 << (tag & 1)) * (tag < 0xDE ? 1 : 2);
    if (tag >= 0xA0 && tag <= 0xBF) /* short str */
        cursor_take(c, tag & 0x1F);
    else if (tag >= 0xC4 && tag <= 0xC6) /* bin */
        cursor_take(c, take_length(c, 1 << (tag - 0xC4)));
    else if (tag >= 0xC7 && tag <= 0xC9) /* extension */
        cursor_take(c, take_length(c, 1 << (tag - 0xC7)) + 1);
    else if (tag >= 0xCA && tag <= 0xD3) /* float, integer */
        cursor_take(c, 1U << (tag & 3));
    else if (tag >= 0xD4 && tag <= 0xD8) /* short extension */
        cursor_take(c, (1U << (tag - 0xD4)) + 1);
    else if (tag >= 0xD9 && tag <= 0xDB) /* str */
        cursor_take(c, take_length(c, 1 << (tag - 0xD9)));
    return 0;
}

/* msgpack-c allocates whatever a container announces, so the sizes are checked before it sees them. */
static bool check_sizes(bytes source, pirun_error *err)
{
    cursor c = {source, false};
    uint64_t left[WIRE_MAX_DEPTH + 1] = {1}, announced = 1;
    for (int depth = 0; depth >= 0;) {
        uint64_t inside = skip_head(&c);
        left[depth]--;
        announced += inside;
        if (c.overrun)
            return fail_wire(err, "the message ends in the middle of a MessagePack value");
        if (announced > WIRE_MAX_VALUES)
            return fail_wire(err, "the message has more than %d values; send images as arrays, not as lists",
                             WIRE_MAX_VALUES);
        if (inside > 0 && depth == WIRE_MAX_DEPTH)
            return fail_wire(err, "the message is nested more than %d deep", WIRE_MAX_DEPTH);
        if (inside > 0)
            left[++depth] = inside;
        while (depth >= 0 && left[depth] == 0)
            depth--;
    }
    return c.rest.size == 0 ||
           fail_wire(err, "the message must be one MessagePack map, but %zu bytes follow its first value", c.rest.size);
}

static void release_unpacked(void *unpacked)
{
    msgpack_unpacked_destroy(unpacked);
}

static bool unpack(bytes source, msgpack_unpacked *into, pirun_error *err)
{
    size_t offset = 0;
    msgpack_unpack_return result = msgpack_unpack_next(into, source.data, source.size, &offset);
    if (result == MSGPACK_UNPACK_NOMEM_ERROR)
        return fail_no_memory(err);
    if (result != MSGPACK_UNPACK_SUCCESS)
        return fail_wire(err, "the message is not MessagePack; byte %zu is invalid", offset);
    return wire_is_plain_map(&into->data) || fail_wire(err, "the message must be a map from names to values");
}

const wire_value *wire_parse(bytes source, arena *memory, pirun_error *err)
{
    msgpack_unpacked *unpacked = check_sizes(source, err) ? arena_alloc(memory, 1, sizeof *unpacked, err) : NULL;
    bool ok = unpacked && arena_defer(memory, release_unpacked, unpacked, err) && unpack(source, unpacked, err);
    return ok ? &unpacked->data : NULL;
}

bytes wire_bytes(const wire_value *value)
{
    if (value && value->type == MSGPACK_OBJECT_STR)
        return (bytes){value->via.str.size ? value->via.str.ptr : "", value->via.str.size};
    if (value && value->type == MSGPACK_OBJECT_BIN)
        return (bytes){value->via.bin.size ? value->via.bin.ptr : "", value->via.bin.size};
    return (bytes){0};
}

const wire_value *wire_field(const wire_value *map, const char *name)
{
    for (uint32_t i = 0; map && map->type == MSGPACK_OBJECT_MAP && i < map->via.map.size; i++) {
        bytes key = wire_bytes(&map->via.map.ptr[i].key);
        if (key.data && key.size == strlen(name) && memcmp(key.data, name, key.size) == 0)
            return &map->via.map.ptr[i].val;
    }
    return NULL;
}

static int append_packed(void *to, const char *data, size_t size)
{
    buffer_append(to, data, size);
    return 0;
}

msgpack_packer wire_packer(buffer *to)
{
    msgpack_packer packer;
    msgpack_packer_init(&packer, to, append_packed);
    return packer;
}

void wire_put_text(msgpack_packer *to, const char *string)
{
    msgpack_pack_str_with_body(to, string, strlen(string));
}

/* The client recognises a wrapper only if its keys are bin. */
static void put_wrapper_key(msgpack_packer *to, const char *name)
{
    msgpack_pack_bin_with_body(to, name, strlen(name));
}

void wire_put_rows(msgpack_packer *to, const float *values, size_t rows, int width)
{
    msgpack_pack_map(to, 4);
    put_wrapper_key(to, "__ndarray__");
    msgpack_pack_true(to);
    put_wrapper_key(to, "data");
    msgpack_pack_bin(to, rows * width * sizeof(double));
    for (size_t i = 0; i < rows * width; i++)
        msgpack_pack_bin_body(to, &(double){values[i]}, sizeof(double));
    put_wrapper_key(to, "dtype");
    wire_put_text(to, "<f8");
    put_wrapper_key(to, "shape");
    msgpack_pack_array(to, 2);
    msgpack_pack_uint64(to, rows);
    msgpack_pack_int(to, width);
}

void wire_put_json(msgpack_packer *to, const cJSON *value)
{
    if (cJSON_IsObject(value))
        msgpack_pack_map(to, (size_t)cJSON_GetArraySize(value));
    else if (cJSON_IsArray(value))
        msgpack_pack_array(to, (size_t)cJSON_GetArraySize(value));
    else if (cJSON_IsString(value))
        wire_put_text(to, value->valuestring);
    else if (json_is_integer(value, -0x1p53, 0x1p53))
        msgpack_pack_int64(to, (int64_t)value->valuedouble);
    else if (cJSON_IsNumber(value))
        msgpack_pack_double(to, value->valuedouble);
    else if (cJSON_IsBool(value))
        (cJSON_IsTrue(value) ? msgpack_pack_true : msgpack_pack_false)(to);
    else
        msgpack_pack_nil(to);
    const cJSON *item;
    cJSON_ArrayForEach (item, value) {
        if (cJSON_IsObject(value))
            wire_put_text(to, item->string);
        wire_put_json(to, item);
    }
}
