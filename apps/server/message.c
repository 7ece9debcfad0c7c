#include "server/message.h"

#include "base/numbers.h"
#include "cli/description.h"
#include "cli/rtc_names.h"

#include <limits.h>

enum { MAX_INPUTS = 64, MAX_STATE_VALUES = 4096, LONGEST_KEY = 512, LONGEST_ID = 256, CHANNELS = 3 };

typedef enum {
    FIELD_PROMPT,
    FIELD_TASK,
    FIELD_ID,
    FIELD_SEED,
    FIELD_NOISE,
    FIELD_PREVIOUS,
    FIELD_PLAYED,
    FIELD_DELAY,
    FIELD_RTC_MODE,
    FIELD_RTC_HORIZON,
    FIELD_RTC_SCHEDULE,
    FIELD_RTC_GUIDANCE,
    FIELD_COUNT
} field;

static const char *const FIELD_NAMES[FIELD_COUNT] = {
    "prompt", "task",  "id",       "seed",        "noise",        "previous",
    "played", "delay", "rtc_mode", "rtc_horizon", "rtc_schedule", "rtc_guidance",
};

/* Whoever sends one of these takes real-time chunking to be on, so ignoring it would hide that it is not. */
static const char *const UPSTREAM_FIELDS[] = {"prev_chunk_left_over", "inference_delay", "execution_horizon",
                                              "action_prefix", NULL};

typedef struct {
    const cJSON *cameras, *ignored_cameras, *states;
    int horizon, action_width, noise_width;
    bool recorded;
    arena *memory;
    pirun_error *err;
    decoded_message *out;
    pirun_image *images;
    pirun_state *parts;
    const wire_value *fields[FIELD_COUNT]; /* nil ones too */
} decoder;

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

static bool add_pixels(decoder *d, const char *name, wire_array array)
{
    wire_shape_squeeze(&array.shape, 3);
    const size_t *axes = array.shape.axes;
    if (array.shape.rank != 3 || (axes[0] != CHANNELS && axes[2] != CHANNELS))
        return fail_wire(d->err, "its shape is %s, but an image is [height, width, 3] or [3, height, width]",
                         wire_shape_text(&array.shape).s);
    if (array.kind != 'f' && (array.kind != 'u' || array.item_size != 1))
        return fail_wire(d->err, "its dtype is %c%zu, but an image is uint8, or floats in 0..1", array.kind,
                         array.item_size);
    pirun_image *image = add_image(d, name);
    if (!image)
        return false;
    bool planar = axes[0] == CHANNELS;
    image->layout = planar ? PIRUN_LAYOUT_CHW : PIRUN_LAYOUT_HWC;
    image->type = array.kind == 'f' ? PIRUN_PIXEL_F32 : PIRUN_PIXEL_U8;
    image->height = (int)axes[planar];
    image->width = (int)axes[planar + 1];
    image->pixels = pixels_of(d, &array);
    return image->pixels;
}

static bool read_image(decoder *d, const char *name, const wire_value *value)
{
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

/* It goes on without pixels, for the policy to refuse with the names that it expected. */
static bool add_unknown_image(decoder *d, const char *key)
{
    return d->recorded || add_image(d, key);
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

/* What no input is called is ignored, as in openpi, but never a picture within it. */
static bool read_unknown(decoder *d, const wire_value *value, char *key, size_t length)
{
    if (wire_is_plain_map(value)) {
        key[length] = '/';
        return read_map(d, value, key, length + 1);
    }
    if (value->type == MSGPACK_OBJECT_ARRAY)
        return read_list(d, value, key, length);
    wire_array array;
    pirun_error unseen;
    if (!wire_is_array(value) || !wire_read_array(value, &array, &unseen))
        return true;
    bool of_bytes = array.kind == 'u' && array.item_size == 1;
    return !holds_images(&array.shape, of_bytes) || read_frames(d, array, key, length);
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
    for (field f = 0; f < FIELD_COUNT; f++) {
        if (!text_equal(key, FIELD_NAMES[f]))
            continue;
        if (d->fields[f])
            return fail_wire(d->err, "%s is given twice", key);
        d->fields[f] = value;
        return true;
    }
    if (!absent && text_find(UPSTREAM_FIELDS, key) >= 0)
        return fail_wire(
            d->err, "%s is not read; real-time chunking takes previous (in robot units), delay and rtc_horizon", key);
    return read_unknown(d, value, key, length);
}

/* `key` starts with the `length` bytes of the path to `map`. */
static bool read_map(decoder *d, const wire_value *map, char *key, size_t length)
{
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        bytes name = wire_bytes(&map->via.map.ptr[i].key);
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

/* ---- The other fields ---- */

static bool read_id(decoder *d, const wire_value *value)
{
    const wire_value *id = d->out->id = wire_unwrap(value);
    bool nested = id->type == MSGPACK_OBJECT_ARRAY || id->type == MSGPACK_OBJECT_MAP || id->type == MSGPACK_OBJECT_EXT;
    return (!nested && wire_bytes(id).size <= LONGEST_ID) ||
           fail_wire(d->err, "expected a number, or a string of at most %d bytes", LONGEST_ID);
}

static bool read_noise(decoder *d, const wire_value *value, pirun_request *request)
{
    size_t rows = 0;
    request->noise = wire_read_rows(value, d->noise_width, d->horizon, d->memory, &rows, d->err);
    request->noise_count = rows * d->noise_width;
    return (request->noise && (rows == (size_t)d->horizon || fail_wire(d->err, "it has %zu rows", rows))) ||
           fail_also(d->err, "; this policy needs [%d, %d]", d->horizon, d->noise_width);
}

static bool read_row_count(decoder *d, const wire_value *value, int min, int *count)
{
    uint64_t number = 0;
    bool ok = wire_read_integer(value, (uint64_t)min, INT_MAX, &number, d->err);
    *count = ok ? (int)number : 0;
    return ok;
}

/* Gives the name's position plus 1, as pirun.h numbers them. */
static bool read_choice(decoder *d, const wire_value *value, const char *const *names, int *number)
{
    const char *name = wire_read_text(value, d->memory, d->err);
    if (!name)
        return false;
    *number = 1 + text_find(names, name);
    return *number > 0 || fail_wire(d->err, "expected one of %s, but found '%.40s'", text_join(names).s, name);
}

static bool read_field(decoder *d, field f, const wire_value *value)
{
    pirun_request *request = &d->out->request;
    switch (f) {
    case FIELD_PROMPT:
    case FIELD_TASK:
        request->prompt = request->prompt ? request->prompt : wire_read_text(value, d->memory, d->err);
        return request->prompt;
    case FIELD_ID: return read_id(d, value);
    case FIELD_SEED: request->use_seed = true; return wire_read_integer(value, 0, UINT64_MAX, &request->seed, d->err);
    case FIELD_NOISE: return read_noise(d, value, request);
    case FIELD_PREVIOUS:
        request->previous =
            wire_read_rows(value, d->action_width, d->horizon, d->memory, &request->previous_rows, d->err);
        return request->previous;
    case FIELD_PLAYED: return read_row_count(d, value, 0, &d->out->played);
    case FIELD_DELAY: return read_row_count(d, value, 0, &request->delay);
    case FIELD_RTC_HORIZON: return read_row_count(d, value, 1, &request->rtc_horizon);
    case FIELD_RTC_MODE: return read_choice(d, value, RTC_MODES, (int *)&request->rtc_mode);
    case FIELD_RTC_SCHEDULE: return read_choice(d, value, RTC_SCHEDULES, (int *)&request->rtc_schedule);
    default: /* To the library 0 means the default, which is not what a client that sends it means. */
        return wire_read_number(value, &request->rtc_guidance, d->err) &&
               (request->rtc_guidance > 0 || fail_wire(d->err, "expected a number above 0"));
    }
}

static bool is_given(const decoder *d, field f)
{
    return d->fields[f] && d->fields[f]->type != MSGPACK_OBJECT_NIL;
}

/* A client that never names a previous chunk takes real-time chunking to be on, and it is not. */
static bool check_chunking_applies(const decoder *d)
{
    if (d->fields[FIELD_PREVIOUS] || d->fields[FIELD_PLAYED] || d->recorded)
        return true;
    for (field f = FIELD_DELAY; f <= FIELD_RTC_GUIDANCE; f++)
        if (f == FIELD_DELAY ? d->out->request.delay > 0 : is_given(d, f))
            return fail_wire(d->err,
                             "%s has no effect without previous or played; send previous as nil if there is none",
                             FIELD_NAMES[f]);
    return true;
}

static bool read_fields(decoder *d)
{
    for (field f = 0; f < FIELD_COUNT; f++)
        if (is_given(d, f) && !read_field(d, f, d->fields[f]))
            return fail_in(d->err, "%s", FIELD_NAMES[f]);
    const pirun_request *request = &d->out->request;
    if (request->noise && request->use_seed)
        return fail_wire(d->err, "noise and seed both choose the noise; send only one");
    if (request->previous && d->out->played >= 0)
        return fail_wire(d->err, "previous and played both give the previous chunk; send only one");
    return check_chunking_applies(d);
}

bool message_decode(bytes message, message_origin origin, const cJSON *description, arena *memory,
                    decoded_message *decoded, pirun_error *err)
{
    decoder d = {
        .cameras = value_at(description, "recipe.cameras"),
        .ignored_cameras = value_at(description, "recipe.ignored_cameras"),
        .states = value_at(description, "recipe.state.parts"),
        .horizon = (int)number_at(description, "recipe.actions.horizon"),
        .action_width = (int)number_at(description, "recipe.actions.width"),
        .noise_width = (int)number_at(description, "recipe.actions.padded_width"),
        .recorded = origin == MESSAGE_RECORDED,
        .memory = memory,
        .err = err,
        .out = decoded,
        .images = arena_alloc(memory, MAX_INPUTS, sizeof *d.images, err),
        .parts = arena_alloc(memory, MAX_INPUTS, sizeof *d.parts, err),
    };
    *decoded = (decoded_message){{.size = sizeof(pirun_request), .images = d.images, .states = d.parts}, .played = -1};
    const wire_value *map = d.images && d.parts ? wire_parse(message, memory, err) : NULL;
    char key[LONGEST_KEY + 1];
    return map && read_map(&d, map, key, 0) && read_fields(&d);
}
