#include "recipe/schema.h"

#include <stddef.h>

enum { MAX_NAME_BYTES = 256 };

#define AT(type, member) .name = #member, .offset = offsetof(type, member)
#define RANGE(low, high) .min = (low), .max = (high)
#define CHOICE(first, names) .kind = FIELD_CHOICE, .choices = (names), RANGE(first, (first) + COUNT_OF(names) - 2)
#define OPTIONAL_GROUP(type, members) \
    .kind = FIELD_GROUP, .optional = true, .item_size = sizeof(type), .fields = (members)
#define LIST(type, item, count) .kind = FIELD_LIST, .item_size = sizeof(item), .count_offset = offsetof(type, count)

static const char *const filters[] = {"bilinear", "antialiased", NULL};
static const char *const alignments[] = {"center", "bottom_right", NULL};
static const char *const patch_rules[] = {"drop", "pad", NULL};
static const char *const modes[] = {"identity", "mean_std", "range", NULL};
static const char *const guards[] = {"replace_zero", "add", "unit", "unit_centered", NULL};
static const char *const paddings[] = {"after_normalizing", "before_normalizing", NULL};
static const char *const robots[] = {"plain", "aloha", NULL};
static const char *const newlines[] = {"none", "if_missing", "separate", NULL};
static const char *const sides[] = {"right", "left", NULL};
static const char *const binnings[] = {"floor", "clipped", NULL};
static const char *const first_steps[] = {"unset", "from_state", "free", NULL};
static const char *const breaches[] = {"refuse", "clamp", NULL};
static const char *const times[] = {"direct", "accumulated", NULL};

static const field camera_fields[] = {
    {AT(recipe_camera, name), .kind = FIELD_TEXT, RANGE(1, MAX_NAME_BYTES)},
    {AT(recipe_camera, aliases), .kind = FIELD_TEXTS, RANGE(0, 32)},
    {AT(recipe_camera, required), .kind = FIELD_BOOL},
    {AT(recipe_camera, spare), .kind = FIELD_BOOL},
    {0},
};

static const field image_fields[] = {
    {AT(recipe_images, size), .kind = FIELD_INT, RANGE(1, RECIPE_MAX_IMAGE_SIZE)},
    {AT(recipe_images, filter), CHOICE(0, filters)},
    {AT(recipe_images, alignment), CHOICE(0, alignments)},
    {AT(recipe_images, padding), .kind = FIELD_NUMBER, RANGE(-10, 10)},
    {AT(recipe_images, partial_patches), CHOICE(0, patch_rules)},
    {0},
};

static const field normalization_fields[] = {
    {AT(normalization, mode), CHOICE(0, modes)},
    {AT(normalization, epsilon), .kind = FIELD_NUMBER, RANGE(0, 1)},
    {AT(normalization, guard), CHOICE(0, guards)},
    {AT(normalization, mean), .kind = FIELD_STATISTICS},
    {AT(normalization, std), .kind = FIELD_STATISTICS},
    {AT(normalization, low), .kind = FIELD_STATISTICS},
    {AT(normalization, high), .kind = FIELD_STATISTICS},
    {0},
};

static const field part_fields[] = {
    {AT(recipe_state_part, name), .kind = FIELD_TEXT, RANGE(1, MAX_NAME_BYTES)},
    {AT(recipe_state_part, aliases), .kind = FIELD_TEXTS, RANGE(0, 32)},
    {AT(recipe_state_part, width), .kind = FIELD_INT, RANGE(1, RECIPE_MAX_WIDTH)},
    {0},
};

static const field state_fields[] = {
    {AT(recipe_state, parts), LIST(recipe_state, recipe_state_part, part_count), .fields = part_fields,
     RANGE(0, RECIPE_MAX_STATE_PARTS)},
    {AT(recipe_state, min_width), .kind = FIELD_INT, RANGE(0, RECIPE_MAX_WIDTH)},
    {AT(recipe_state, names), .kind = FIELD_TEXTS, RANGE(0, RECIPE_MAX_WIDTH)},
    {AT(recipe_state, padded_width), .kind = FIELD_INT, RANGE(1, RECIPE_MAX_WIDTH)},
    {AT(recipe_state, padding), CHOICE(0, paddings)},
    {AT(recipe_state, normalization), .kind = FIELD_GROUP, .fields = normalization_fields},
    {0},
};

/* They are read in this order: `delta_from` needs `width`, and `previous` needs `normalization`. */
static const field action_fields[] = {
    {AT(recipe_actions, width), .kind = FIELD_INT, RANGE(1, RECIPE_MAX_WIDTH)},
    {AT(recipe_actions, padded_width), .kind = FIELD_INT, RANGE(1, RECIPE_MAX_WIDTH)},
    {AT(recipe_actions, horizon), .kind = FIELD_INT, RANGE(1, RECIPE_MAX_HORIZON)},
    {AT(recipe_actions, play_rows), .kind = FIELD_INT, RANGE(0, RECIPE_MAX_HORIZON)},
    {AT(recipe_actions, names), .kind = FIELD_TEXTS, RANGE(0, RECIPE_MAX_WIDTH)},
    {AT(recipe_actions, delta_from), .kind = FIELD_DELTAS},
    {AT(recipe_actions, normalization), .kind = FIELD_GROUP, .fields = normalization_fields},
    {AT(recipe_actions, previous), .kind = FIELD_PREVIOUS, .fields = normalization_fields},
    {0},
};

static const field limit_fields[] = {
    {AT(recipe_limits, low), .kind = FIELD_BOUNDS},      {AT(recipe_limits, high), .kind = FIELD_BOUNDS},
    {AT(recipe_limits, max_step), .kind = FIELD_BOUNDS}, {AT(recipe_limits, first_step), CHOICE(0, first_steps)},
    {AT(recipe_limits, on_breach), CHOICE(0, breaches)}, {0},
};

static const field prompt_fields[] = {
    {AT(recipe_prompt, template), .kind = FIELD_TEXT, RANGE(1, RECIPE_MAX_TEMPLATE_BYTES)},
    {AT(recipe_prompt, fallback), .kind = FIELD_TEXT, .optional = true, RANGE(0, RECIPE_MAX_TASK_BYTES)},
    {AT(recipe_prompt, clean), .kind = FIELD_BOOL},
    {AT(recipe_prompt, newline), CHOICE(0, newlines)},
    {AT(recipe_prompt, special_tokens), .kind = FIELD_BOOL},
    {AT(recipe_prompt, bos), .kind = FIELD_BOOL},
    {AT(recipe_prompt, split_digits), .kind = FIELD_BOOL},
    {AT(recipe_prompt, max_tokens), .kind = FIELD_INT, RANGE(1, RECIPE_MAX_TOKENS)},
    {AT(recipe_prompt, truncation), CHOICE(0, sides)},
    {AT(recipe_prompt, padded_state), .kind = FIELD_BOOL},
    {AT(recipe_prompt, binning), CHOICE(0, binnings)},
    {AT(recipe_prompt, padding_bin), .kind = FIELD_INT, RANGE(-1, 255)},
    {AT(recipe_prompt, state_lead), .kind = FIELD_TEXT, .optional = true, RANGE(0, MAX_NAME_BYTES)},
    {AT(recipe_prompt, state_trail), .kind = FIELD_TEXT, .optional = true, RANGE(0, MAX_NAME_BYTES)},
    {0},
};

static const field sampling_fields[] = {
    {AT(recipe_sampling, steps), .kind = FIELD_INT, RANGE(1, RECIPE_MAX_STEPS)},
    {AT(recipe_sampling, time), CHOICE(0, times)},
    {AT(recipe_sampling, min_period), .kind = FIELD_NUMBER, RANGE(1e-9, 1e9)},
    {AT(recipe_sampling, max_period), .kind = FIELD_NUMBER, RANGE(1e-9, 1e9)},
    {AT(recipe_sampling, max_delay), .kind = FIELD_INT, RANGE(0, RECIPE_MAX_HORIZON)},
    {AT(recipe_sampling, rtc_mode), CHOICE(PIRUN_RTC_GUIDED, RTC_MODE_NAMES)},
    {AT(recipe_sampling, rtc_horizon), .kind = FIELD_INT, RANGE(1, RECIPE_MAX_HORIZON)},
    {AT(recipe_sampling, rtc_schedule), CHOICE(PIRUN_RTC_LINEAR, RTC_SCHEDULE_NAMES)},
    {AT(recipe_sampling, rtc_guidance), .kind = FIELD_NUMBER, RANGE(0, RECIPE_MAX_GUIDANCE)},
    {0},
};

static const field network_fields[] = {
    {AT(recipe_network, vision_heads), .kind = FIELD_INT, RANGE(1, RECIPE_MAX_WIDTH)},
    {AT(recipe_network, vision_epsilon), .kind = FIELD_NUMBER, RANGE(1e-30, 1)},
    {AT(recipe_network, head_size), .kind = FIELD_INT, RANGE(2, RECIPE_MAX_WIDTH)},
    {AT(recipe_network, text_epsilon), .kind = FIELD_NUMBER, RANGE(1e-30, 1)},
    {AT(recipe_network, self_attention_every), .kind = FIELD_INT, RANGE(0, RECIPE_MAX_WIDTH)},
    {AT(recipe_network, shifted_positions), .kind = FIELD_BOOL},
    {AT(recipe_network, image_markers), .kind = FIELD_BOOL},
    {AT(recipe_network, empty_slots), .kind = FIELD_INT, RANGE(0, RECIPE_MAX_CAMERAS)},
    {AT(recipe_network, camera_slots), .kind = FIELD_INT, RANGE(0, RECIPE_MAX_CAMERAS)},
    {0},
};

static const field memory_fields[] = {
    {AT(recipe_memory, frames), .kind = FIELD_INT, RANGE(1, RECIPE_MAX_MEMORY_FRAMES)},
    {AT(recipe_memory, stride), .kind = FIELD_INT, RANGE(1, RECIPE_MAX_MEMORY_TICKS)},
    {AT(recipe_memory, images), .kind = FIELD_BOOL},
    {AT(recipe_memory, states), .kind = FIELD_BOOL},
    {AT(recipe_memory, attention_every), .kind = FIELD_INT, RANGE(1, RECIPE_MAX_WIDTH)},
    {0},
};

const field recipe_fields[] = {
    {AT(recipe, cameras), LIST(recipe, recipe_camera, camera_count), .fields = camera_fields,
     RANGE(1, RECIPE_MAX_CAMERAS)},
    {AT(recipe, ignored_cameras), .kind = FIELD_TEXTS, RANGE(0, 64)},
    {AT(recipe, images), .kind = FIELD_GROUP, .fields = image_fields},
    {AT(recipe, state), .kind = FIELD_GROUP, .fields = state_fields},
    {AT(recipe, actions), .kind = FIELD_GROUP, .fields = action_fields},
    {AT(recipe, limits), .kind = FIELD_GROUP, .fields = limit_fields},
    {AT(recipe, robot), CHOICE(0, robots)},
    {AT(recipe, float64), .kind = FIELD_BOOL},
    {AT(recipe, prompt), .kind = FIELD_GROUP, .fields = prompt_fields},
    {AT(recipe, sampling), .kind = FIELD_GROUP, .fields = sampling_fields},
    {AT(recipe, network), OPTIONAL_GROUP(recipe_network, network_fields)},
    {AT(recipe, memory), OPTIONAL_GROUP(recipe_memory, memory_fields)},
    {AT(recipe, metadata), .kind = FIELD_METADATA},
    {0},
};

static bool is_zero(const field *f, const void *owner)
{
    if (f->kind == FIELD_BOOL)
        return !*CONST_MEMBER(bool, owner, f);
    return f->kind == FIELD_NUMBER ? *CONST_MEMBER(double, owner, f) == 0 : *CONST_MEMBER(int, owner, f) == 0;
}

bool group_is_absent(const field *f, const void *owner)
{
    if (f->kind != FIELD_GROUP || !f->optional)
        return false;
    for (const field *member = f->fields; member->name; member++)
        if (!is_zero(member, CONST_MEMBER(char, owner, f)))
            return false;
    return true;
}

bool fail_inside(pirun_error *err, const char *name)
{
    pirun_error inner = *err;
    return inner.code != PIRUN_OUT_OF_MEMORY && fail(err, inner.code, "%s.%s", name, inner.message);
}

bool fail_inside_item(pirun_error *err, const char *list, int index)
{
    return fail_inside(err, text_format("%s[%d]", list, index).s);
}
