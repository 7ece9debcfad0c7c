/* Walks a message, and finds its cameras and states. */
#include "base/numbers.h"
#include "cli/description.h"
#include "image/picture.h"
#include "request/decoder.h"

#include <inttypes.h>
#include <math.h>

enum { MAX_INPUTS = 64, MAX_STATE_VALUES = 4096, LONGEST_KEY = 512, CHANNELS = 3 };

static const decoded_message NO_MESSAGE = {{.size = sizeof(pirun_request)}, .played = -1, .deadline_ms = INFINITY};

/* ---- Names ---- */

static bool is_separator(char c)
{
    return c == '/' || c == '.';
}

/* Loosely, openpi's `/` and LeRobot's `.` are the same, so that nested maps and either spelling reach any name. */
static bool spells(const char *key, const cJSON *known, bool loosely)
{
    const char *name = known && cJSON_IsString(known) ? known->valuestring : "";
    while (*key && (*key == *name || (loosely && is_separator(*key) && is_separator(*name))))
        key++, name++;
    return !*key && !*name;
}

static bool is_listed(const char *key, const cJSON *names, bool loosely)
{
    const cJSON *name;
    cJSON_ArrayForEach (name, names)
        if (spells(key, name, loosely))
            return true;
    return false;
}

/* The name of the camera or state part that `key` stands for, or NULL. */
static const char *name_among(const char *key, const cJSON *inputs, bool loosely)
{
    const cJSON *input;
    cJSON_ArrayForEach (input, inputs)
        if (spells(key, cJSON_GetObjectItemCaseSensitive(input, "name"), loosely) ||
            is_listed(key, cJSON_GetObjectItemCaseSensitive(input, "aliases"), loosely))
            return string_at(input, "name");
    return NULL;
}

/* ---- Images and states ---- */

static pirun_image *add_image(decoder *d, const char *key)
{
    size_t *count = &d->out->request.image_count;
    if (*count == MAX_INPUTS)
        return (void)fail_wire(d->err, "the message has more than %d images", MAX_INPUTS), NULL;
    d->images[*count] = (pirun_image){.size = sizeof *d->images, .key = arena_format(d->memory, d->err, "%s", key)};
    return d->images[*count].key ? &d->images[(*count)++] : NULL;
}

static const void *pixels_of(decoder *d, const wire_array *array)
{
    if (array->item_size == 1 || (array->item_size == sizeof(float) && !array->big_endian))
        return array->data;
    float *floats = arena_alloc(d->memory, array->shape.count, sizeof *floats, d->err);
    for (size_t i = 0; floats && i < array->shape.count; i++)
        floats[i] = (float)wire_array_number(array, i);
    return floats;
}

static text numpy_name(const wire_array *array)
{
    if (array->kind == 'i' || array->kind == 'u')
        return text_format("%s%zu", array->kind == 'i' ? "int" : "uint", 8 * (size_t)array->item_size);
    return text_format("%s", array->kind == 'b' ? "bool" : "text");
}

static bool add_pixels(decoder *d, const char *name, wire_array array)
{
    wire_shape_squeeze(&array.shape, 3);
    const size_t *axes = array.shape.axes;
    if (array.shape.rank != 3 || (axes[0] != CHANNELS && axes[2] != CHANNELS))
        return fail_wire(d->err, "its shape is %s, but an image is [height, width, 3] or [3, height, width]",
                         wire_shape_text(&array.shape).s);
    if (array.kind != 'f' && (array.kind != 'u' || array.item_size != 1))
        return fail_wire(d->err, "its dtype is %s, but an image is uint8, or floats in 0..1", numpy_name(&array).s);
    pirun_image *image = add_image(d, name);
    if (!image)
        return false;
    d->plain_arrays |= (uint64_t)!array.image_mode.data << (image - d->images);
    bool planar = axes[0] == CHANNELS && !array.image_mode.data;
    image->layout = planar ? PIRUN_LAYOUT_CHW : PIRUN_LAYOUT_HWC;
    image->type = array.kind == 'f' ? PIRUN_PIXEL_F32 : PIRUN_PIXEL_U8;
    image->height = (int)axes[planar];
    image->width = (int)axes[planar + 1];
    image->pixels = pixels_of(d, &array);
    return image->pixels;
}

/* The bytes of a value that could be a JPEG or PNG file; cv2.imencode gives them as an array of one row or column. */
static bytes file_bytes(const wire_value *value)
{
    wire_array array;
    pirun_error unseen;
    if (!wire_is_array(value))
        return value->type == MSGPACK_OBJECT_BIN ? wire_bytes(value) : (bytes){0};
    if (!wire_read_array(value, &array, &unseen) || array.kind != 'u' || array.item_size != 1)
        return (bytes){0};
    wire_shape_squeeze(&array.shape, 1);
    bool is_flat = array.shape.rank >= 1 && array.shape.rank <= 2 && array.shape.axes[0] == array.shape.count;
    return is_flat ? (bytes){array.data, array.shape.count} : (bytes){0};
}

static bool add_encoded(decoder *d, const char *name, bytes file)
{
    pirun_image *image = add_image(d, name);
    picture decoded;
    if (!image || d->origin == MESSAGE_TO_FORWARD)
        return image;
    if (!picture_decode(file, d->pixels_left, d->memory, &decoded, d->err)) {
        d->err->code = d->err->code == PIRUN_BAD_FILE ? PIRUN_BAD_REQUEST : d->err->code;
        return false;
    }
    d->pixels_left -= decoded.width * decoded.height;
    image->pixels = decoded.rgb;
    image->width = decoded.width;
    image->height = decoded.height;
    return true;
}

static bool read_image(decoder *d, const char *name, const wire_value *value)
{
    bytes file = file_bytes(value);
    if (picture_is_encoded(file))
        return add_encoded(d, name, file);
    if (value->type == MSGPACK_OBJECT_BIN)
        return fail_wire(d->err, "its bytes are no JPEG or PNG; send one of those, or the pixels as an array");
    wire_array array;
    return wire_read_array(value, &array, d->err) && add_pixels(d, name, array);
}

/* Whether the last three axes are a colour image's, with or without alpha. Depth maps, and tables such as a list of
 * poses, are not. Bytes may also hold several frames, joined along the channels. */
static bool holds_images(const wire_shape *shape, bool of_bytes)
{
    enum { SMALLEST_SIDE = 8, MOST_CHANNELS = 48 };
    if (shape->rank < 3 || shape->count == 0)
        return false;
    const size_t *axes = shape->axes + shape->rank - 3;
    size_t channels = MIN(axes[0], axes[2]);
    bool joined = of_bytes && channels % CHANNELS == 0 && channels <= MOST_CHANNELS;
    bool coloured = channels == CHANNELS || channels == CHANNELS + 1 || joined;
    return coloured && MIN(axes[1], MAX(axes[0], axes[2])) >= SMALLEST_SIDE;
}

/* It goes on as one black pixel, for the policy to refuse with the names that it expected. */
static bool add_unknown_image(decoder *d, const char *key)
{
    static const uint8_t BLACK[CHANNELS];
    if (d->origin == MESSAGE_RECORDED)
        return true;
    pirun_image *image = add_image(d, key);
    if (!image)
        return false;
    image->pixels = BLACK;
    image->width = image->height = 1;
    return true;
}

static bool read_state(decoder *d, const char *name, const wire_value *value)
{
    wire_shape shape;
    const double *values = wire_read_numbers(value, MAX_STATE_VALUES, d->memory, &shape, d->err);
    if (!values)
        return false;
    wire_shape_squeeze(&shape, 1);
    if (shape.rank > 1 && shape.axes[0] != shape.count)
        return fail_wire(d->err, "its shape is %s, but a state is one row", wire_shape_text(&shape).s);
    size_t *count = &d->out->request.state_count;
    if (*count == MAX_INPUTS)
        return fail_wire(d->err, "the message has more than %d states", MAX_INPUTS);
    d->parts[(*count)++] = (pirun_state){.size = sizeof *d->parts, .key = name, .values = values, .count = shape.count};
    return true;
}

/* ---- The walk ---- */

typedef enum { KEY_UNKNOWN, KEY_CAMERA, KEY_STATE, KEY_IGNORED } key_kind;

/* Sets `name` for a camera or a state. */
static key_kind look_up(const decoder *d, const char *key, const char **name)
{
    for (int loosely = 0; loosely < 2; loosely++) {
        const char *camera = name_among(key, d->cameras, loosely), *state = name_among(key, d->states, loosely);
        *name = camera ? camera : state;
        if (*name)
            return camera ? KEY_CAMERA : KEY_STATE;
        if (is_listed(key, d->ignored_cameras, loosely))
            return KEY_IGNORED;
    }
    return KEY_UNKNOWN;
}

/* Appends "/INDEX" to the `length` bytes of `key`, and returns the new length, or 0 if it does not fit. */
static size_t name_item(decoder *d, char *key, size_t length, size_t index)
{
    size_t longer = length + (size_t)snprintf(key + length, LONGEST_KEY + 1 - length, "/%zu", index);
    return longer <= LONGEST_KEY ? longer : fail_wire(d->err, "a key has more than %d bytes", LONGEST_KEY);
}

/* Frames that are stacked under one key are the cameras KEY/0, KEY/1 and so on. */
static bool read_frames(decoder *d, wire_array stack, char *key, size_t length)
{
    wire_shape_squeeze(&stack.shape, 3);
    if (stack.shape.rank == 3)
        return add_unknown_image(d, key);
    wire_array frame = stack;
    frame.shape.count /= stack.shape.axes[0];
    frame.shape.axes[0] = 1;
    for (size_t i = 0; i < stack.shape.axes[0]; i++, frame.data += frame.shape.count * frame.item_size) {
        size_t longer = name_item(d, key, length, i);
        if (longer == 0)
            return false;
        const char *camera;
        key_kind kind = look_up(d, key, &camera);
        if (kind == KEY_CAMERA && !add_pixels(d, camera, frame))
            return fail_in(d->err, "%s", key);
        if (kind != KEY_CAMERA && kind != KEY_IGNORED && !read_frames(d, frame, key, longer))
            return false;
    }
    return true;
}

static bool read_entry(decoder *d, const wire_value *value, char *key, size_t length);

/* A list's items are named as stacked frames are, unless it is only numbers. */
static bool read_list(decoder *d, const wire_value *list, char *key, size_t length)
{
    wire_shape shape;
    if (wire_is_list_of_numbers(list, &shape))
        return !holds_images(&shape, false) || add_unknown_image(d, key);
    for (uint32_t i = 0; i < list->via.array.size; i++) {
        size_t longer = name_item(d, key, length, i);
        if (longer == 0 || !read_entry(d, &list->via.array.ptr[i], key, longer))
            return false;
    }
    return true;
}

static bool read_map(decoder *d, const wire_value *map, char *key, size_t length);

/* Pillow's names for those modes start so. Such an image may be a mask or a depth map. */
static bool was_grey(const wire_array *array)
{
    return array->image_mode.size > 0 && strchr("1LP", array->image_mode.data[0]);
}

/* What no input is called is ignored, as in openpi, but never a picture within it. */
static bool read_unknown(decoder *d, const wire_value *value, char *key, size_t length)
{
    if (wire_is_plain_map(value)) {
        key[length] = '/';
        return read_map(d, value, key, length + 1);
    }
    if (value->type == MSGPACK_OBJECT_ARRAY)
        return read_list(d, value, key, length);
    if (picture_is_encoded(file_bytes(value)))
        return add_unknown_image(d, key);
    wire_array array;
    pirun_error unseen;
    if (!wire_is_array(value) || !wire_read_array(value, &array, &unseen) || was_grey(&array))
        return true;
    bool of_bytes = array.kind == 'u' && array.item_size == 1;
    return !holds_images(&array.shape, of_bytes) || read_frames(d, array, key, length);
}

/* To a policy without a memory, `history` is a key like any other, unless it holds what the policy takes. */
static bool is_input_in_history(const decoder *d, const char *key)
{
    const char *item = text_after(key, "history/"), *name;
    const char *end = item ? item + strspn(item, "0123456789") : NULL;
    if (d->memory_frames > 0 || d->origin == MESSAGE_RECORDED || end == item || *end != '/')
        return false;
    key_kind kind = look_up(d, end + 1, &name);
    return kind == KEY_CAMERA || kind == KEY_STATE;
}

static bool read_entry(decoder *d, const wire_value *value, char *key, size_t length)
{
    bool absent = value->type == MSGPACK_OBJECT_NIL;
    const char *name;
    key_kind kind = look_up(d, key, &name);
    if (kind == KEY_IGNORED || (kind != KEY_UNKNOWN && absent))
        return true;
    if (kind == KEY_CAMERA)
        return read_image(d, name, value) || fail_in(d->err, "%s", key);
    if (kind == KEY_STATE)
        return read_state(d, name, value) || fail_in(d->err, "%s", key);
    if (is_input_in_history(d, key))
        return fail_wire(d->err, "the request has a history, but the policy has no memory; give one observation");
    bool is_field = false;
    return fields_take(d, key, value, &is_field) && (is_field || read_unknown(d, value, key, length));
}

/* `key` starts with the `length` bytes of the path to `map`. */
static bool read_map(decoder *d, const wire_value *map, char *key, size_t length)
{
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        const wire_value *given = &map->via.map.ptr[i].key;
        bytes name = wire_bytes(given);
        char digits[24];
        if (given->type == MSGPACK_OBJECT_POSITIVE_INTEGER)
            name = (bytes){digits, (size_t)snprintf(digits, sizeof digits, "%" PRIu64, given->via.u64)};
        name = name.size > 0 ? name : (bytes){"?", 1}; /* no input is called so, but it may hold an image */
        if (length + name.size > LONGEST_KEY || memchr(name.data, '\0', name.size))
            return fail_wire(d->err, "a key has a NUL character, or more than %d bytes", LONGEST_KEY);
        memcpy(key + length, name.data, name.size);
        key[length + name.size] = '\0';
        if (!read_entry(d, &map->via.map.ptr[i].val, key, length + name.size))
            return false;
    }
    return true;
}

bool decoder_walk(decoder *d, const wire_value *map, decoded_message *out)
{
    d->out = out;
    d->images = arena_alloc(d->memory, MAX_INPUTS, sizeof *d->images, d->err);
    d->parts = arena_alloc(d->memory, MAX_INPUTS, sizeof *d->parts, d->err);
    d->plain_arrays = 0;
    memset(d->fields, 0, sizeof d->fields);
    *out = NO_MESSAGE;
    out->request.images = d->images;
    out->request.states = d->parts;
    char key[LONGEST_KEY + 1];
    return d->images && d->parts && read_map(d, map, key, 0);
}

bool message_decode(bytes message, message_origin origin, const cJSON *description, arena *memory,
                    decoded_message *decoded, pirun_error *err)
{
    double frames = number_at(description, "recipe.memory.frames"); /* a recording's may be anything */
    decoder d = {
        .cameras = value_at(description, "recipe.cameras"),
        .ignored_cameras = value_at(description, "recipe.ignored_cameras"),
        .states = value_at(description, "recipe.state.parts"),
        .horizon = (int)number_at(description, "recipe.actions.horizon"),
        .action_width = (int)number_at(description, "recipe.actions.width"),
        .noise_width = (int)number_at(description, "recipe.actions.padded_width"),
        .memory_frames = (int)fmin(fmax(frames, 0), MAX_INPUTS),
        .origin = origin,
        .pixels_left = PICTURE_MAX_PIXELS,
        .memory = memory,
        .err = err,
    };
    *decoded = NO_MESSAGE;
    const wire_value *map = wire_parse(message, memory, err);
    return map && decoder_walk(&d, map, decoded) && fields_read(&d);
}
