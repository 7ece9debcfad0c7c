/* Gives each picture the slot that its camera had in training. */
#include "process/observation.h"

enum { ABSENT = -1 };

static bool fail_listing_cameras(const recipe *r, const pirun_request *request, pirun_error *err)
{
    error_append(err, "; expected ");
    for (int slot = 0; slot < r->camera_count; slot++) {
        const recipe_camera *camera = &r->cameras[slot];
        error_append(err, "%s%s", slot > 0 ? ", " : "", camera->name);
        if (camera->aliases && camera->aliases[0])
            error_append(err, " (or %.200s)", text_join(camera->aliases).s);
    }
    error_append(err, "; received %s", request->image_count > 0 ? "" : "none");
    for (size_t i = 0; i < request->image_count; i++) {
        const char *key = request_image(request, i).key;
        error_append(err, "%s%.100s", i > 0 ? ", " : "", key ? key : "(no name)");
    }
    return false;
}

/* Fills `images` with each slot's place in the request. */
static bool match_cameras(const recipe *r, const pirun_request *request, int *images, pirun_error *err)
{
    int found = 0;
    for (int slot = 0; slot < RECIPE_MAX_CAMERAS; slot++)
        images[slot] = ABSENT;
    for (size_t i = 0; i < request->image_count; i++) {
        const char *key = request_image(request, i).key;
        if (!key)
            return fail_request(err, "image %zu has no camera name", i);
        int slot = recipe_camera_slot(r, key);
        if (slot == ABSENT && recipe_key_matches(NULL, r->ignored_cameras, key))
            continue;
        if (slot == ABSENT)
            return fail_request(err, "unknown camera \"%.100s\"", key);
        if (images[slot] != ABSENT)
            return fail_request(err, "camera %s is given twice", r->cameras[slot].name);
        images[slot] = (int)i;
        found++;
    }
    if (found == 0)
        return fail_request(err, "the policy needs at least one camera");
    for (int slot = 0; slot < r->camera_count; slot++)
        if (images[slot] == ABSENT && r->cameras[slot].required)
            return fail_request(err, "the required camera %s is missing", r->cameras[slot].name);
    return true;
}

float *network_frame(const recipe *r, const network_inputs *inputs, int camera, int frame)
{
    int frames = recipe_camera_frames(r, inputs->past_count);
    size_t index = (size_t)camera * (size_t)frames + (size_t)MIN(frame, frames - 1);
    return inputs->pixels + index * CHANNELS * (size_t)r->images.size * (size_t)r->images.size;
}

static bool resize_frame(observation *o, const pirun_request *request, int index, float *into, picture *from,
                         pirun_error *err)
{
    pirun_image image = request_image(request, (size_t)index);
    if (!picture_from_image(&image, from, err))
        return fail_in(err, "camera %s", image.key);
    resize(o->resizer, from, into);
    return true;
}

/* `current` has each slot's place in the current observation. */
static bool prepare_past_frames(observation *o, const pirun_request *request, int frame, const int *current,
                                pirun_error *err)
{
    const recipe *r = o->recipe;
    pirun_request past;
    int images[RECIPE_MAX_CAMERAS];
    if (!request_read_past(request, (size_t)frame, &past, err))
        return false;
    if (!match_cameras(r, &past, images, err))
        return fail_listing_cameras(r, &past, err);
    for (int slot = 0, camera = 0; slot < r->camera_count; slot++) {
        if ((images[slot] == ABSENT) != (current[slot] == ABSENT))
            return fail_request(err,
                                "it %s camera %s, unlike the current one; a history needs the same cameras throughout",
                                images[slot] == ABSENT ? "lacks" : "has", r->cameras[slot].name);
        if (images[slot] == ABSENT)
            continue;
        picture from;
        if (!resize_frame(o, &past, images[slot], network_frame(r, &o->inputs, camera++, frame), &from, err))
            return false;
        guard_past_frame(o->guard, slot, &from, frame == o->inputs.past_count - 1);
    }
    return true;
}

bool prepare_cameras(observation *o, const pirun_request *request, pirun_error *err)
{
    const recipe *r = o->recipe;
    network_inputs *inputs = &o->inputs;
    int images[RECIPE_MAX_CAMERAS];
    if (!match_cameras(r, request, images, err))
        return fail_listing_cameras(r, request, err);
    inputs->camera_count = 0;
    for (int slot = 0; slot < r->camera_count; slot++) {
        const recipe_camera *camera = &r->cameras[slot];
        if (images[slot] == ABSENT && !camera->spare &&
            !guard_refuse(o->guard, CHECK_MISSING_CAMERA, camera->name, err,
                          "camera %s is missing, but the policy was trained with it; if it was empty in training, mark "
                          "it spare in a recipe",
                          camera->name))
            return false;
        if (images[slot] == ABSENT)
            continue;
        picture from;
        float *into = network_frame(r, inputs, inputs->camera_count, inputs->past_count);
        if (!resize_frame(o, request, images[slot], into, &from, err))
            return false;
        guard_frame(o->guard, slot, &from);
        inputs->camera_slots[inputs->camera_count++] = slot;
    }
    for (int frame = 0; r->memory.images && frame < inputs->past_count; frame++)
        if (!prepare_past_frames(o, request, frame, images, err))
            return fail_in(err, "observation %d of the history", frame);
    return true;
}
