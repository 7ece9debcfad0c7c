#include "view/routes.h"

#include "cli/description.h"
#include "formats/json.h"
#include "formats/picture.h"
#include "page/snapshot.h"

#include <math.h>

enum { LARGEST_SQUARE = 1024 }; /* that a recipe may have */

static cJSON *list_clients(const recording_index *index)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "recording", path_name(recording_file(index->reader)->path));
    cJSON *clients = cJSON_AddArrayToObject(json, "clients");
    for (size_t i = 0; i < index->client_count; i++) {
        const indexed_client *c = &index->clients[i];
        bool has_warnings = false;
        for (size_t at = 0; at < c->count; at++)
            has_warnings |= c->steps[at].has_warnings;
        cJSON *client = json_add_object_to_array(clients);
        cJSON_AddNumberToObject(client, "number", (double)c->number);
        cJSON_AddNumberToObject(client, "steps", (double)c->count);
        cJSON_AddNumberToObject(client, "first_step", (double)(c->steps - index->steps));
        cJSON_AddBoolToObject(client, "has_warnings", has_warnings);
    }
    return json;
}

/* The client whose steps include this one of the index's. */
static const indexed_client *client_of(const recording_index *index, size_t position)
{
    const indexed_client *c = index->clients;
    while (&index->steps[position] >= c->steps + c->count)
        c++;
    return c;
}

/* Four doubles for each step. */
static void respond_with_timeline(const indexed_client *c, struct lws *socket)
{
    buffer out = {0};
    for (const indexed_step *step = c->steps; step < c->steps + c->count; step++) {
        double values[] = {step->time, step->infer_ms, step->wait_ms, step->has_warnings};
        buffer_append(&out, values, sizeof values);
    }
    web_respond_buffer(socket, WEB_BYTES, &out);
}

static const pirun_image *image_of(const pirun_request *request, const char *camera)
{
    for (size_t i = 0; i < request->image_count; i++)
        if (text_equal(request->images[i].key, camera))
            return &request->images[i];
    return NULL;
}

static bool fit_pictures(const viewed_recording *v, const pirun_request *request, snapshot_pictures *into,
                         pirun_error *err)
{
    const cJSON *recipe = value_at(recording_description(v->index.reader), "recipe");
    int size = (int)fmax(0, fmin(number_at(recipe, "images.size"), LARGEST_SQUARE));
    size_t count = CHANNELS * (size_t)size * (size_t)size;
    arena memory = {0};
    float *planes = arena_alloc(&memory, count, sizeof *planes, err);
    bool ok = planes != NULL;

    const cJSON *cameras = value_at(recipe, "cameras"), *camera;
    cJSON_ArrayForEach (camera, cameras) {
        const pirun_image *image = image_of(request, string_at(camera, "name"));
        if (!ok || !image)
            continue;
        ok = pirun_fit_image(v->description, image, planes, count, err) == PIRUN_OK;
        if (ok)
            snapshot_add_picture(into, image->key, planes, size);
    }
    arena_free(&memory);
    return ok;
}

/* The step with that number, and those that lead up to it. */
static bool read_steps(const viewed_recording *v, const indexed_client *c, size_t number, buffer *steps,
                       snapshot_pictures *pictures, pirun_error *err)
{
    size_t first = number - MIN(number, SNAPSHOT_STEPS - 1);
    for (size_t at = first;; at++) {
        const recorded_step *step = recording_index_read(&v->index, &c->steps[at], err);
        if (!step)
            return false;
        cJSON *json = snapshot_step(step, at, NULL);
        snapshot_list_add(&steps[at - first], json);
        cJSON_Delete(json);
        if (steps[at - first].failed)
            return fail_no_memory(err);
        if (at == number)
            return fit_pictures(v, &step->request, pictures, err);
    }
}

static void respond_with_step(const viewed_recording *v, size_t position, struct lws *socket)
{
    const indexed_client *c = client_of(&v->index, position);
    size_t number = (size_t)(&v->index.steps[position] - c->steps);
    buffer steps[SNAPSHOT_STEPS] = {0};
    snapshot_pictures pictures = {0};
    pirun_error err;
    if (read_steps(v, c, number, steps, &pictures, &err)) {
        buffer out = {0};
        snapshot_print(steps, SNAPSHOT_STEPS, NULL, &pictures, &out);
        web_respond_buffer(socket, WEB_BYTES, &out);
    } else {
        web_respond_text(socket, "500 Internal Server Error", err.message);
    }
    for (int i = 0; i < SNAPSHOT_STEPS; i++)
        buffer_free(&steps[i]);
    snapshot_free_pictures(&pictures);
}

void view_answer(const viewed_recording *v, struct lws *socket)
{
    const recording_index *index = &v->index;
    text path = web_path(socket);
    uint64_t number;
    if (text_equal(path.s, "/"))
        web_respond_page(socket, "200 OK", "");
    else if (!web_has_key(socket, v->key))
        web_respond(socket, "401 Unauthorized", WEB_ASK_FOR_KEY, (bytes){"", 0});
    else if (text_equal(path.s, "/describe"))
        web_respond(socket, "200 OK", WEB_JSON, (bytes){v->description, strlen(v->description)});
    else if (text_equal(path.s, "/watch/clients"))
        web_respond_json(socket, list_clients(index));
    else if (web_path_has_number(path.s, "/watch/timeline/", &number) && number < index->step_count)
        respond_with_timeline(client_of(index, number), socket);
    else if (web_path_has_number(path.s, "/watch/step/", &number) && number < index->step_count)
        respond_with_step(v, number, socket);
    else
        web_respond_text(socket, "404 Not Found", "The recording has no such step.\n");
}
