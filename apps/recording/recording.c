#include "recording/recording.h"

#include "cli/description.h"
#include "formats/cursor.h"
#include "formats/json.h"
#include "recording/recording_format.h"
#include "request/message.h"

#include <math.h>

enum { LONGEST_AXIS = 4096, MAX_WARNINGS = 1024 };

struct recording {
    const char **paths; /* those still to open, ending with NULL */
    arena file_memory, step_memory;
    const input_file *file;
    size_t offset, steps;
    const cJSON *description;
    recorded_step step;
    bool cut;
};

/* `entry` is NULL at the end of the file. A length of 0 is what a power cut leaves. */
static bool read_entry(recording *r, arena *memory, const wire_value **entry, pirun_error *err)
{
    char prefix[RECORDING_LENGTH_SIZE] = {0};
    size_t left = r->file->size - r->offset;
    *entry = NULL;
    if (left >= sizeof prefix && !file_read_at(r->file, r->offset, sizeof prefix, prefix, err))
        return false;
    size_t length = cursor_integer(&(cursor){{prefix, sizeof prefix}}, sizeof prefix);
    if (length > RECORDING_MAX_ENTRY)
        return fail(err, PIRUN_BAD_FILE, "it claims to have %zu bytes", length);
    if (length == 0 || sizeof prefix + length > left) {
        r->cut = r->cut || left > 0;
        return true;
    }
    char *data = arena_alloc(memory, length, 1, err);
    if (!data || !file_read_at(r->file, r->offset + sizeof prefix, length, data, err))
        return false;
    r->offset += sizeof prefix + length;
    *entry = wire_parse((bytes){data, length}, memory, err);
    return *entry;
}

static const wire_value *required(const wire_value *entry, const char *name)
{
    static const wire_value nil = {MSGPACK_OBJECT_NIL};
    const wire_value *value = wire_field(entry, name);
    return value ? value : &nil;
}

static bool check_sizes(const cJSON *description, pirun_error *err)
{
    static const char *const names[] = {"horizon", "width", "padded_width"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (!json_is_integer(value_at(value_at(description, "recipe.actions"), names[i]), 1, LONGEST_AXIS))
            return fail(err, PIRUN_BAD_FILE, "its description has no valid recipe.actions.%s", names[i]);
    return true;
}

static bool read_header(recording *r, pirun_error *err)
{
    char magic[RECORDING_MAGIC_SIZE + 1] = "";
    r->offset = MIN(r->file->size, RECORDING_MAGIC_SIZE);
    if (!file_read_at(r->file, 0, r->offset, magic, err))
        return false;
    if (!text_equal(magic, RECORDING_MAGIC))
        return fail(err, PIRUN_BAD_FILE, "it is not a recording from `pirun serve --record`");
    const wire_value *header;
    uint64_t version = 0;
    if (!read_entry(r, &r->file_memory, &header, err) ||
        !wire_read_integer(required(header, "version"), 1, UINT32_MAX, &version, err))
        return fail_in(err, "its header is damaged");
    if (version > RECORDING_VERSION)
        return fail(err, PIRUN_UNSUPPORTED, "it has version %u of the format, but this pirun reads up to %d; update it",
                    (unsigned)version, RECORDING_VERSION);
    bytes json = wire_bytes(wire_field(header, "description"));
    r->description = json_parse(json.data ? json : (bytes){"", 0}, &r->file_memory, err);
    return r->description ? check_sizes(r->description, err) : fail_in(err, "its description is damaged");
}

/* What would be a client's fault in a message is here the file's. */
static bool blame_file(const recording *r, pirun_error *err)
{
    err->code = err->code == PIRUN_BAD_REQUEST ? PIRUN_BAD_FILE : err->code;
    return fail_in(err, "%s", r->file->path);
}

static bool open_next_file(recording *r, pirun_error *err)
{
    arena_free(&r->file_memory);
    r->description = NULL;
    r->steps = 0;
    r->file = file_open_in(&r->file_memory, *r->paths++, err);
    return r->file && (read_header(r, err) || blame_file(r, err));
}

static bool read_actions(recording *r, const wire_value *entry, pirun_error *err)
{
    recorded_step *step = &r->step;
    pirun_request *request = &step->request;
    step->rows = (int)number_at(r->description, "recipe.actions.horizon");
    step->width = (int)number_at(r->description, "recipe.actions.width");
    size_t rows = 0;
    step->actions = wire_read_rows(required(entry, "actions"), step->width, step->rows, &r->step_memory, &rows, err);
    if (!step->actions || (rows != (size_t)step->rows && !fail_wire(err, "it has %zu rows", rows)))
        return fail_in(err, "actions");
    const wire_value *previous = wire_field(entry, "previous");
    if (previous)
        request->previous =
            wire_read_rows(previous, step->width, step->rows, &r->step_memory, &request->previous_rows, err);
    return !previous || request->previous || fail_in(err, "previous");
}

/* A recording whose recipe names no mode comes from a server that had one for each policy, whatever a request said. */
static void settle_rtc_mode(const cJSON *description, pirun_request *request)
{
    if (value_at(description, "recipe.sampling.rtc_mode"))
        return;
    request->rtc_mode = PIRUN_RTC_GUIDED;
    if (number_at(description, "recipe.sampling.max_delay") == 0)
        return;
    request->rtc_mode = PIRUN_RTC_TRAINED;
    request->rtc_horizon = 0;
    request->rtc_schedule = PIRUN_RTC_DEFAULT;
    request->rtc_guidance = 0;
}

static bool read_milliseconds(const wire_value *entry, const char *name, double *value, pirun_error *err)
{
    const wire_value *field = wire_field(entry, name);
    *value = NAN;
    return !field || wire_read_number(field, value, err) || fail_in(err, "%s", name);
}

static void copy_text_field(const wire_value *map, const char *name, char *into, size_t size)
{
    bytes value = wire_bytes(wire_field(map, name));
    snprintf(into, size, "%.*s", (int)MIN(value.size, size), value.data ? value.data : "");
}

static bool read_warnings(recording *r, const wire_value *list, pirun_error *err)
{
    if (list && (list->type != MSGPACK_OBJECT_ARRAY || list->via.array.size > MAX_WARNINGS))
        return fail_wire(err, "its warnings are no list of at most %d", MAX_WARNINGS);
    size_t count = list ? list->via.array.size : 0;
    pirun_warning *warnings = arena_alloc(&r->step_memory, count, sizeof *warnings, err);
    if (!warnings)
        return false;
    for (size_t i = 0; i < count; i++) {
        const wire_value *item = &list->via.array.ptr[i];
        copy_text_field(item, "code", warnings[i].code, sizeof warnings[i].code);
        copy_text_field(item, "subject", warnings[i].subject, sizeof warnings[i].subject);
        copy_text_field(item, "message", warnings[i].message, sizeof warnings[i].message);
    }
    r->step.warnings = warnings;
    r->step.warning_count = count;
    return true;
}

static bool read_circumstances(recording *r, const wire_value *entry, pirun_error *err)
{
    recorded_step *step = &r->step;
    return wire_read_integer(required(entry, "client"), 0, UINT64_MAX, &step->client, err) &&
           wire_read_number(required(entry, "time"), &step->time, err) &&
           read_milliseconds(entry, "infer_ms", &step->infer_ms, err) &&
           read_milliseconds(entry, "wait_ms", &step->wait_ms, err) &&
           read_warnings(r, wire_field(entry, "warnings"), err);
}

static bool read_step(recording *r, const wire_value *entry, pirun_error *err)
{
    recorded_step *step = &r->step;
    decoded_message decoded;
    bytes message = wire_bytes(wire_field(entry, "request"));
    if (!message.data)
        return fail_wire(err, "it has no request");
    if (!message_decode(message, MESSAGE_RECORDED, r->description, &r->step_memory, &decoded, err))
        return false;
    pirun_request *request = &step->request;
    *request = decoded.request;
    step->played = decoded.played;
    settle_rtc_mode(r->description, request);
    if (!request->prompt)
        request->prompt = cJSON_GetStringValue(value_at(r->description, "recipe.prompt.fallback"));
    request->use_seed = !request->noise;
    if (request->use_seed && !wire_read_integer(required(entry, "seed"), 0, UINT64_MAX, &request->seed, err))
        return fail_in(err, "seed");
    return read_circumstances(r, entry, err) && read_actions(r, entry, err);
}

bool recording_next(recording *r, const recorded_step **step, pirun_error *err)
{
    *step = NULL;
    arena_free(&r->step_memory);
    while (r->file) {
        const wire_value *entry;
        if (!read_entry(r, &r->step_memory, &entry, err) || (entry && !read_step(r, entry, err))) {
            error_prefix(err, "step %zu is damaged", r->steps + 1);
            return blame_file(r, err);
        }
        r->steps++;
        *step = entry ? &r->step : NULL;
        if (entry || !*r->paths)
            break;
        if (!open_next_file(r, err))
            return false;
    }
    return true;
}

const char **recording_list(const char *folder, arena *memory, pirun_error *err)
{
    const char **names = folder_list(folder, memory, err);
    int kept = 0;
    for (int i = 0; names && names[i]; i++) {
        if (!text_ends_with(names[i], RECORDING_SUFFIX))
            continue;
        names[kept] = arena_format(memory, err, "%s", path_join(folder, names[i]).s);
        if (!names[kept++])
            return NULL;
    }
    if (names)
        names[kept] = NULL;
    if (names && kept == 0)
        error_set(err, PIRUN_NOT_FOUND, "%s has no " RECORDING_SUFFIX " file; `pirun serve --record` writes them",
                  folder);
    return kept > 0 ? names : NULL;
}

static bool holds_only_recordings(const char *folder)
{
    arena memory = {0};
    const char **names = folder_list(folder, &memory, &(pirun_error){0});
    bool only = names && *names;
    for (; only && *names; names++)
        only = text_ends_with(*names, RECORDING_SUFFIX);
    arena_free(&memory);
    return only;
}

bool is_recording(const char *path)
{
    if (is_folder(path))
        return holds_only_recordings(path);
    if (text_ends_with(path, RECORDING_SUFFIX))
        return true;
    input_file file;
    pirun_error ignored;
    if (!is_file(path) || !file_open(path, &file, &ignored))
        return false;
    char magic[RECORDING_MAGIC_SIZE + 1] = "";
    bool was_read = file_read_at(&file, 0, RECORDING_MAGIC_SIZE, magic, &ignored);
    file_close(&file);
    return was_read && text_equal(magic, RECORDING_MAGIC);
}

static void release_recording(void *object)
{
    recording *r = object;
    arena_free(&r->step_memory);
    arena_free(&r->file_memory);
}

recording *recording_open(const char *path, arena *memory, pirun_error *err)
{
    recording *r = arena_alloc(memory, 1, sizeof *r, err);
    if (!r || !arena_defer(memory, release_recording, r, err))
        return NULL;
    r->paths = is_folder(path) ? recording_list(path, memory, err)
                               : arena_copy(memory, (const char *[]){path, NULL}, 2, sizeof path, err);
    return r->paths && open_next_file(r, err) ? r : NULL;
}

recording_place recording_tell(const recording *r)
{
    return (recording_place){r->offset, r->steps};
}

void recording_seek(recording *r, recording_place place)
{
    r->offset = place.offset;
    r->steps = place.steps;
}

const input_file *recording_file(const recording *r)
{
    return r->file;
}

const cJSON *recording_description(const recording *r)
{
    return r->description;
}

bool recording_was_cut(const recording *r)
{
    return r->cut;
}
