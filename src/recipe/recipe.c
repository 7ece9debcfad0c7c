#include "recipe/recipe.h"

const char *const RTC_MODE_NAMES[] = {"guided", "trained", NULL};
const char *const RTC_SCHEDULE_NAMES[] = {"linear", "exp", "ones", "zeros", NULL};

recipe recipe_defaults(void)
{
    return (recipe){
        .images = {.size = 224, .padding = -1},
        .state = {.padded_width = 32},
        .actions = {.padded_width = 32, .horizon = 50, .play_rows = 50},
        .prompt = {.bos = true, .split_digits = true, .max_tokens = 200, .padding_bin = -1},
        .sampling = {.steps = 10,
                     .min_period = 0.004,
                     .max_period = 4.0,
                     .rtc_mode = PIRUN_RTC_GUIDED,
                     .rtc_horizon = 10,
                     .rtc_schedule = PIRUN_RTC_LINEAR,
                     .rtc_guidance = 10},
    };
}

bool normalization_is_complete(const normalization *n)
{
    return n->mode == NORM_MEAN_STD ? n->mean && n->std : n->mode != NORM_RANGE || (n->low && n->high);
}

/* A step closes gain / steps of the distance to the previous chunk, and only the first step's gain can be above
 * `steps`. Later steps take back what it overshoots, up to five distances. A single step has none after it. */
double recipe_most_guidance(const recipe_sampling *sampling)
{
    return sampling->steps == 1 ? 1 : 5 * sampling->steps;
}

int recipe_patch_grid(const recipe_images *images, int patch)
{
    return images->partial_patches == PATCHES_PAD ? CEIL_DIV(images->size, patch) : images->size / patch;
}

int recipe_state_width(const recipe *r)
{
    int width = 0;
    for (int i = 0; i < r->state.part_count; i++)
        width += r->state.parts[i].width;
    return width;
}

bool recipe_key_matches(const char *name, const char *const *aliases, const char *key)
{
    for (; aliases && *aliases; aliases++)
        if (text_equal(*aliases, key))
            return true;
    return name && text_equal(name, key);
}

int recipe_camera_slot(const recipe *r, const char *key)
{
    for (int slot = 0; slot < r->camera_count; slot++)
        if (recipe_key_matches(r->cameras[slot].name, r->cameras[slot].aliases, key))
            return slot;
    return -1;
}
