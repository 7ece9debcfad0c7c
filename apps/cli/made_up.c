#include "cli/made_up.h"

#include "cli/description.h"
#include "image/picture.h"

#include <stdlib.h>

#define DEFAULT_PROMPT "put the red cube in the blue bowl"

const flag_group made_up_flags = {
    "Made-up observations",
    (const flag[]){
        {"prompt", "TEXT", "the task (default: \"" DEFAULT_PROMPT "\")"},
        {"cameras", "N|KEY,KEY", "the first N cameras, or these (default: all that the policy was trained with)"},
        {"frame-size", "WxH", "the size of the frames before resizing (default: 640x480)"},
        {"seed", "N", "chooses the frames, states and noise (default: 0)"},
        {0},
    },
};

static bool read_frame_size(const char *typed, made_up_observation *o, pirun_error *err)
{
    char *end;
    long long width = strtoll(typed, &end, 10), height = 0;
    if ((*end != 'x' && *end != 'X') || !text_to_integer(end + 1, &height) || !picture_size_is_valid(width, height))
        return fail(err, PIRUN_BAD_ARGUMENT,
                    "--frame-size takes WxH, such as 640x480, up to %d a side and %d pixels; not '%s'",
                    PIRUN_MAX_IMAGE_SIDE, PICTURE_MAX_PIXELS, typed);
    o->width = (int)width;
    o->height = (int)height;
    return true;
}

bool made_up_from_flags(const arguments *args, made_up_observation *o, pirun_error *err)
{
    const char *prompt = flag_text(args, "prompt"), *size = flag_text(args, "frame-size");
    *o = (made_up_observation){.cameras = flag_text(args, "cameras")};
    o->request =
        (pirun_request){.size = sizeof o->request, .prompt = prompt ? prompt : DEFAULT_PROMPT, .dry_run = true};
    return read_frame_size(size ? size : "640x480", o, err) && flag_seed(args, "seed", &o->source.state, err);
}

static bool name_cameras_as_typed(made_up_observation *o, pirun_image *images, arena *memory, pirun_error *err)
{
    char *names = arena_format(memory, err, "%s", o->cameras), *rest = NULL;
    for (char *name = names ? strtok_r(names, ", ", &rest) : NULL; name; name = strtok_r(NULL, ", ", &rest))
        images[o->request.image_count++].key = name;
    return names;
}

static bool name_cameras(made_up_observation *o, const cJSON *cameras, pirun_image *images, arena *memory,
                         pirun_error *err)
{
    long long wanted = cJSON_GetArraySize(cameras), known = wanted;
    if (o->cameras && !text_to_integer(o->cameras, &wanted))
        return name_cameras_as_typed(o, images, memory, err);
    if (wanted < 1 || wanted > known)
        return fail(err, PIRUN_BAD_ARGUMENT, "--cameras is %lld, but this policy takes 1 to %lld", wanted, known);
    const cJSON *camera;
    cJSON_ArrayForEach (camera, cameras)
        if (o->cameras ? o->request.image_count < (size_t)wanted : !is_true_at(camera, "spare"))
            images[o->request.image_count++].key = string_at(camera, "name");
    return true;
}

static size_t frame_bytes(const made_up_observation *o)
{
    return (size_t)o->width * o->height * 3;
}

static bool fit_images(made_up_observation *o, arena *memory, pirun_error *err)
{
    const cJSON *cameras = value_at(o->description, "recipe.cameras");
    size_t room = (size_t)cJSON_GetArraySize(cameras) + (o->cameras ? strlen(o->cameras) : 0);
    pirun_image *images = arena_alloc(memory, room, sizeof *images, err);
    if (!images || !name_cameras(o, cameras, images, memory, err))
        return false;
    o->request.images = images;
    o->pixels = arena_alloc(memory, o->request.image_count, frame_bytes(o), err);
    for (size_t i = 0; o->pixels && i < o->request.image_count; i++)
        images[i] = (pirun_image){.size = sizeof *images,
                                  .key = images[i].key,
                                  .pixels = o->pixels + i * frame_bytes(o),
                                  .width = o->width,
                                  .height = o->height};
    return o->pixels;
}

/* A policy with a memory gets a full one, as it has for most of an episode. The work is the same whatever it shows. */
static bool fit_past(made_up_observation *o, arena *memory, pirun_error *err)
{
    int count = (int)number_at(o->description, "recipe.memory.frames") - 1;
    if (count <= 0)
        return true;
    pirun_request *past = arena_alloc(memory, (size_t)count, sizeof *past, err);
    for (int i = 0; past && i < count; i++)
        past[i] = o->request;
    o->request.past = past;
    o->request.past_count = (size_t)count;
    return past != NULL;
}

bool made_up_fit(made_up_observation *o, const cJSON *description, arena *memory, pirun_error *err)
{
    o->description = description;
    const cJSON *parts = value_at(description, "recipe.state.parts"), *part;
    cJSON_ArrayForEach (part, parts)
        o->state_width += (int)number_at(part, "width");
    pirun_state *state = arena_alloc(memory, 1, sizeof *state, err);
    o->state = arena_alloc(memory, (size_t)o->state_width, sizeof *o->state, err);
    if (!state || !o->state)
        return false;
    *state = (pirun_state){.size = sizeof *state, .values = o->state, .count = (size_t)o->state_width};
    o->request.states = state;
    o->request.state_count = o->state_width > 0;
    return fit_images(o, memory, err) && fit_past(o, memory, err);
}

void made_up_refresh(made_up_observation *o)
{
    size_t size = o->request.image_count * frame_bytes(o);
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t bits = random_bits(&o->source);
        memcpy(o->pixels + at, &bits, MIN(sizeof bits, size - at));
    }
    for (int i = 0; i < o->state_width; i++) {
        double low = -1, high = 1;
        column_range(o->description, "recipe.state", i, &low, &high);
        o->state[i] = low + (high - low) * (0.1 + 0.8 * random_uniform(&o->source));
    }
    o->request.use_seed = true;
    o->request.seed = random_bits(&o->source);
}
