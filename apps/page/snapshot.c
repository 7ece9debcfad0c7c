#include "page/snapshot.h"

#include "cli/flag_names.h"
#include "formats/json.h"
#include "image/levels.h"

#include <nettle/base64.h>
#include <stdlib.h>

/* In base64, since printing a chunk's numbers would take longer than all else that a server adds to a request. */
static void add_floats(cJSON *to, const char *name, const float *values, size_t count)
{
    size_t size = count * sizeof *values;
    char *encoded = calloc(BASE64_ENCODE_RAW_LENGTH(size) + 1, 1);
    if (!encoded)
        return;
    base64_encode_raw(encoded, size, (const uint8_t *)values);
    cJSON_AddStringToObject(to, name, encoded);
    free(encoded);
}

/* One that was refused may be as long as a whole message. */
static void add_prompt(cJSON *to, const char *prompt)
{
    enum { LONGEST = 4000 };
    bool is_cut = strnlen(prompt, LONGEST + 1) > LONGEST;
    cJSON_AddStringToObject(to, "prompt", text_format("%.*s%s", LONGEST, prompt, is_cut ? " [...]" : "").s);
}

static void add_states(cJSON *to, const pirun_request *request)
{
    cJSON *states = cJSON_AddArrayToObject(to, "states");
    for (size_t i = 0; i < request->state_count; i++) {
        const pirun_state *state = &request->states[i];
        cJSON *part = json_add_object_to_array(states);
        cJSON_AddStringToObject(part, "name", state->key);
        cJSON_AddItemToObject(part, "values", cJSON_CreateDoubleArray(state->values, (int)state->count));
    }
}

static void add_warnings(cJSON *to, const recorded_step *step)
{
    cJSON *warnings = cJSON_AddArrayToObject(to, "warnings");
    for (size_t i = 0; i < step->warning_count; i++) {
        cJSON *warning = json_add_object_to_array(warnings);
        cJSON_AddStringToObject(warning, "code", step->warnings[i].code);
        cJSON_AddStringToObject(warning, "subject", step->warnings[i].subject);
        cJSON_AddStringToObject(warning, "message", with_flags(step->warnings[i].message).s);
    }
}

static void add_chunk(cJSON *to, const recorded_step *step)
{
    const pirun_request *request = &step->request;
    add_floats(to, "actions", step->actions, (size_t)step->rows * (size_t)step->width);
    bool has_played_all = request->previous && request->previous_rows == 0;
    cJSON_AddNumberToObject(to, "played", has_played_all ? step->rows : step->played);
    cJSON_AddNumberToObject(to, "delay", request->delay);
    cJSON_AddNumberToObject(to, "previous_rows", (double)request->previous_rows);
    if (request->previous_rows > 0) /* its first row shows where in the last chunk this one starts */
        add_floats(to, "previous", request->previous, (size_t)step->width);
}

cJSON *snapshot_step(const recorded_step *step, uint64_t number, const char *error)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "number", (double)number);
    cJSON_AddNumberToObject(json, "time", step->time);
    cJSON_AddNumberToObject(json, "infer_ms", step->infer_ms);
    cJSON_AddNumberToObject(json, "wait_ms", step->wait_ms);
    cJSON_AddNumberToObject(json, "past", (double)step->request.past_count);
    if (step->request.prompt)
        add_prompt(json, step->request.prompt);
    add_states(json, &step->request);
    add_warnings(json, step);
    if (error)
        cJSON_AddStringToObject(json, "error", with_flags(error).s);
    else
        add_chunk(json, step);
    return json;
}

static void append_item(buffer *items, bytes item)
{
    if (items->size > 0)
        buffer_append(items, ",", 1);
    buffer_append(items, item.data, item.size);
}

void snapshot_list_add(buffer *items, const cJSON *value)
{
    char *printed = cJSON_PrintUnformatted(value);
    if (printed)
        append_item(items, (bytes){printed, strlen(printed)});
    else
        items->failed = true;
    free(printed);
}

/* In blocks of a fixed length, which gcc vectorises even at -O2. */
static void planes_to_bytes(const float *restrict planes, size_t count, uint8_t *restrict into)
{
    enum { BLOCK = 16 };
    size_t at = 0;
    for (; at + BLOCK <= count; at += BLOCK)
        for (size_t i = 0; i < BLOCK; i++)
            into[at + i] = network_value_to_byte(planes[at + i]);
    for (; at < count; at++)
        into[at] = network_value_to_byte(planes[at]);
}

void snapshot_add_picture(snapshot_pictures *to, const char *camera, const float *planes, int size)
{
    cJSON *item = cJSON_CreateObject();
    cJSON_AddStringToObject(item, "camera", camera);
    cJSON_AddNumberToObject(item, "size", size);
    snapshot_list_add(&to->list, item);
    cJSON_Delete(item);

    size_t count = 3 * (size_t)size * (size_t)size;
    if (!buffer_reserve(&to->pixels, count))
        return;
    planes_to_bytes(planes, count, (uint8_t *)to->pixels.data + to->pixels.size);
    to->pixels.size += count;
}

void snapshot_free_pictures(snapshot_pictures *pictures)
{
    buffer_free(&pictures->list);
    buffer_free(&pictures->pixels);
}

void snapshot_print(const buffer *steps, int count, const cJSON *warnings, const snapshot_pictures *pictures,
                    buffer *out)
{
    buffer items = {0};
    for (int i = 0; i < count; i++)
        if (steps[i].size > 0)
            append_item(&items, buffer_bytes(&steps[i]));
    buffer remembered = {0};
    const cJSON *warning;
    cJSON_ArrayForEach (warning, warnings)
        snapshot_list_add(&remembered, warning);

    buffer_print(out, "{\"steps\":[");
    buffer_append(out, items.data, items.size);
    buffer_print(out, "],\"warnings\":[");
    buffer_append(out, remembered.data, remembered.size);
    buffer_print(out, "],\"pictures\":[");
    buffer_append(out, pictures->list.data, pictures->list.size);
    buffer_append(out, "]}", sizeof "]}"); /* with the NUL */
    buffer_append(out, pictures->pixels.data, pictures->pixels.size);
    out->failed |= items.failed || remembered.failed || pictures->list.failed || pictures->pixels.failed;
    buffer_free(&items);
    buffer_free(&remembered);
}
