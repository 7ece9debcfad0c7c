/* All of a message but its cameras and states. */
#include "cli/rtc_names.h"
#include "request/decoder.h"

#include <limits.h>

enum { LONGEST_ID = 256 };

static const char *const FIELD_NAMES[FIELD_COUNT] = {
    "prompt",   "task",   "id",    "deadline_ms", "channel_order", "history",      "seed",         "noise",
    "previous", "played", "delay", "rtc_mode",    "rtc_horizon",   "rtc_schedule", "rtc_guidance",
};

/* Whoever sends one of LeRobot's or OpenTau's own names takes real-time chunking to be on, and it is not. */
static const char *const UPSTREAM_FIELDS[] = {"prev_chunk_left_over", "inference_delay", "execution_horizon",
                                              "action_prefix", NULL};

/* Forks' servers use these for it. They could also be something harmless, so the guard only warns. */
static const char *const FOREIGN_FIELDS[] = {"prev_action_chunk",
                                             "prev_chunk",
                                             "prev_actions",
                                             "previous_actions",
                                             "previous_chunk",
                                             "previous_action_chunk",
                                             "execute_horizon",
                                             "prefix_attention_horizon",
                                             "prefix_attention_schedule",
                                             "max_guidance_weight",
                                             NULL};

/* Some clients gather them in a map, as in rtc/prev_action_chunk. */
static void note_foreign_key(decoder *d, const char *key)
{
    const char *name = path_name(key);
    const char *const *names = text_find(FOREIGN_FIELDS, name) >= 0 ? FOREIGN_FIELDS : UPSTREAM_FIELDS;
    int found = text_find(names, name);
    if (found >= 0 && !d->out->request.ignored_rtc_key)
        d->out->request.ignored_rtc_key = names[found];
}

bool fields_take(decoder *d, const char *key, const wire_value *value, bool *taken)
{
    for (field f = 0; f < FIELD_COUNT; f++) {
        if (!text_equal(key, FIELD_NAMES[f]) || (f == FIELD_HISTORY && d->memory_frames == 0))
            continue;
        if (d->fields[f])
            return fail_wire(d->err, "%s is given twice", key);
        d->fields[f] = value;
        *taken = true;
        return true;
    }
    if (value->type == MSGPACK_OBJECT_NIL)
        return true;
    note_foreign_key(d, key);
    return text_find(UPSTREAM_FIELDS, key) < 0 ||
           fail_wire(d->err,
                     "%s is not read; real-time chunking takes previous (in robot units), delay and rtc_horizon", key);
}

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

static bool read_deadline(decoder *d, const wire_value *value)
{
    return wire_read_number(value, &d->out->deadline_ms, d->err) &&
           (d->out->deadline_ms >= 0 || fail_wire(d->err, "expected a number of milliseconds, from 0 up"));
}

static bool read_channel_order(decoder *d, const wire_value *value)
{
    enum { RGB = 1, BGR };
    int order;
    if (!read_choice(d, value, (const char *const[]){"rgb", "bgr", NULL}, &order))
        return false;
    size_t count = d->out->request.image_count;
    for (size_t i = 0; order == BGR && i < count; i++)
        if (d->plain_arrays >> i & 1)
            d->images[i].order = PIRUN_ORDER_BGR;
    return order == RGB || d->plain_arrays || count == 0 || d->is_past ||
           fail_wire(d->err, "it has no effect on JPEG, PNG or Pillow images, which know their own; leave it out");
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
    case FIELD_DEADLINE: return d->origin == MESSAGE_RECORDED || read_deadline(d, value);
    case FIELD_CHANNEL_ORDER: return read_channel_order(d, value);
    case FIELD_HISTORY: return history_read(d, value);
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

bool fields_has(const decoder *d, field f)
{
    return d->fields[f] && d->fields[f]->type != MSGPACK_OBJECT_NIL;
}

/* A client that never names a previous chunk takes real-time chunking to be on, and it is not. */
static bool check_chunking_applies(const decoder *d)
{
    if (d->fields[FIELD_PREVIOUS] || d->fields[FIELD_PLAYED] || d->origin != MESSAGE_LIVE)
        return true;
    for (field f = FIELD_DELAY; f <= FIELD_RTC_GUIDANCE; f++)
        if (f == FIELD_DELAY ? d->out->request.delay > 0 : fields_has(d, f))
            return fail_wire(
                d->err, "%s has no effect without previous or played; give previous as None (nil) if there is none",
                FIELD_NAMES[f]);
    return true;
}

bool fields_read_past(decoder *d)
{
    return !fields_has(d, FIELD_CHANNEL_ORDER) || read_channel_order(d, d->fields[FIELD_CHANNEL_ORDER]) ||
           fail_in(d->err, "%s", FIELD_NAMES[FIELD_CHANNEL_ORDER]);
}

bool fields_read(decoder *d)
{
    for (field f = 0; f < FIELD_COUNT; f++)
        if (fields_has(d, f) && !read_field(d, f, d->fields[f]))
            return fail_in(d->err, "%s", FIELD_NAMES[f]);
    const pirun_request *request = &d->out->request;
    if (request->noise && request->use_seed)
        return fail_wire(d->err, "noise and seed both choose the noise; give only one");
    if (request->previous && d->out->played >= 0)
        return fail_wire(d->err, "previous and played both give the previous chunk; give only one");
    bool is_for_queue = d->origin == MESSAGE_TO_QUEUE || d->origin == MESSAGE_TO_FORWARD;
    if (is_for_queue && (fields_has(d, FIELD_PLAYED) || fields_has(d, FIELD_DEADLINE)))
        return fail_wire(d->err, "a queue keeps time itself; leave out played and deadline_ms");
    return check_chunking_applies(d);
}
