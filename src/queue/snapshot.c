#include "queue/snapshot.h"

#include "base/numbers.h"
#include "formats/picture.h"
#include "recipe/recipe.h"

#include <stdlib.h>

/* Counts what does not fit, and then returns NULL. */
static void *reserve(snapshot *s, size_t size)
{
    size_t start = s->used;
    s->used += ROUND_UP(size + 1, sizeof(double));
    return s->used <= s->capacity ? s->storage + start : NULL;
}

static const void *keep(snapshot *s, const void *data, size_t size)
{
    void *copy = data ? reserve(s, size) : NULL;
    return copy ? memcpy(copy, data, size) : NULL;
}

static const char *keep_text(snapshot *s, const char *string)
{
    return string ? keep(s, string, strlen(string) + 1) : NULL;
}

static bool keep_image(snapshot *s, pirun_image *image, pirun_error *err)
{
    picture p;
    if (!picture_from_image(image, &p, err))
        return fail_in(err, "camera %.100s", image->key ? image->key : "without a name");
    size_t row_bytes = (size_t)p.width * p.pixel_step;
    size_t rows = (size_t)p.height * (image->layout == PIRUN_LAYOUT_CHW ? CHANNELS : 1);
    char *pixels = reserve(s, rows * row_bytes);
    for (size_t row = 0; pixels && row < rows; row++)
        memcpy(pixels + row * row_bytes, (const char *)image->pixels + row * p.row_step, row_bytes);
    image->size = sizeof *image;
    image->key = keep_text(s, image->key);
    image->pixels = pixels;
    image->row_stride = 0;
    return true;
}

static bool keep_state(snapshot *s, pirun_state *state, pirun_error *err)
{
    if (state->count > RECIPE_MAX_WIDTH)
        return fail(err, PIRUN_BAD_REQUEST, "the state has %zu values, which is more than any policy takes",
                    state->count);
    state->size = sizeof *state;
    state->key = keep_text(s, state->key);
    state->values = keep(s, state->values, state->count * sizeof *state->values);
    return true;
}

static bool keep_request(snapshot *s, const pirun_request *from, pirun_error *err)
{
    if (from->noise_count > (size_t)RECIPE_MAX_HORIZON * RECIPE_MAX_WIDTH)
        return fail(err, PIRUN_BAD_REQUEST, "the noise has %zu values, which is more than any policy takes",
                    from->noise_count);
    s->used = 0;
    s->request = *from;
    s->request.size = sizeof s->request;
    s->request.prompt = keep_text(s, from->prompt);
    s->request.noise = keep(s, from->noise, from->noise_count * sizeof *from->noise);
    s->request.history = NULL;
    s->request.client = keep_text(s, from->client);
    s->request.ignored_rtc_key = keep_text(s, from->ignored_rtc_key);
    s->request.attachment = keep(s, from->attachment, from->attachment_size);
    s->request.images = s->images;
    s->request.states = s->states;
    bool ok = true;
    for (size_t i = 0; ok && i < from->image_count; i++) {
        s->images[i] = request_image(from, i);
        ok = keep_image(s, &s->images[i], err);
    }
    for (size_t i = 0; ok && i < from->state_count; i++) {
        s->states[i] = request_state(from, i);
        ok = keep_state(s, &s->states[i], err);
    }
    return ok;
}

bool snapshot_take(snapshot *s, const pirun_request *from, pirun_error *err)
{
    if (!keep_request(s, from, err))
        return false;
    if (s->used <= s->capacity)
        return true;
    size_t capacity = s->used + RECIPE_MAX_TASK_BYTES; /* so that another prompt allocates nothing */
    free(s->storage);
    s->storage = malloc(capacity);
    s->capacity = s->storage ? capacity : 0;
    return s->storage ? keep_request(s, from, err) : fail_no_memory(err);
}

void snapshot_free(snapshot *s)
{
    free(s->storage);
}
