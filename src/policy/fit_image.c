/* A picture as a network would see it, for whoever has only the policy's description. */
#include "policy/policy.h"
#include "process/request.h"
#include "process/resize.h"

static bool read_picture(const pirun_image *given, picture *into, pirun_error *err)
{
    pirun_request wrapped = {.size = sizeof wrapped, .images = given, .image_count = 1};
    pirun_request request;
    if (!request_read(&wrapped, &request, err))
        return false;
    pirun_image image = request_image(&request, 0);
    return picture_from_image(&image, into, err);
}

static bool fit_image(const char *description, const pirun_image *image, float *planes, size_t capacity, arena *memory,
                      pirun_error *err)
{
    if (!description || !image || !planes)
        return fail(err, PIRUN_BAD_ARGUMENT, "a description, a picture and a place for the planes are needed");
    const cJSON *json = json_parse((bytes){description, strlen(description)}, memory, err);
    const recipe *r = json ? recipe_from_description(json, memory, err) : NULL;
    if (!r)
        return fail_in(err, "the policy's description");

    size_t needed = CHANNELS * (size_t)r->images.size * (size_t)r->images.size;
    if (capacity < needed)
        return fail(err, PIRUN_BAD_ARGUMENT, "the planes need room for %zu floats, but have %zu", needed, capacity);
    picture from;
    resizer *scaler = resizer_open(&r->images, memory, err);
    if (!scaler || !read_picture(image, &from, err))
        return false;
    resize(scaler, &from, planes);
    return true;
}

pirun_status pirun_fit_image(const char *description, const pirun_image *image, float *planes, size_t capacity,
                             pirun_error *error)
{
    pirun_error err;
    arena memory = {0};
    bool ok = fit_image(description, image, planes, capacity, &memory, &err);
    arena_free(&memory);
    return report_status(ok, &err, error);
}
