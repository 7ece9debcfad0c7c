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

bool prepare_cameras(observation *o, const pirun_request *request, pirun_error *err)
{
    const recipe *r = o->recipe;
    network_inputs *inputs = &o->inputs;
    int images[RECIPE_MAX_CAMERAS];
    for (int slot = 0; slot < RECIPE_MAX_CAMERAS; slot++)
        images[slot] = ABSENT;
    if (!match_cameras(r, request, images, err))
        return fail_listing_cameras(r, request, err);
    size_t values = CHANNELS * (size_t)r->images.size * (size_t)r->images.size;
    inputs->camera_count = 0;
    for (int slot = 0; slot < r->camera_count; slot++) {
        const recipe_camera *camera = &r->cameras[slot];
        if (images[slot] == ABSENT && !camera->spare &&
            !guard_refuse(o->guard, CHECK_MISSING_CAMERA, camera->name, err,
                          "camera %s is missing, but the policy was trained with it", camera->name))
            return false;
        if (images[slot] == ABSENT)
            continue;
        pirun_image image = request_image(request, (size_t)images[slot]);
        picture from;
        if (!picture_from_image(&image, &from, err))
            return fail_in(err, "camera %s", image.key);
        resize(o->resizer, &from, inputs->pixels + (size_t)inputs->camera_count * values);
        guard_frame(o->guard, slot, &from);
        inputs->camera_slots[inputs->camera_count++] = slot;
    }
    return true;
}
