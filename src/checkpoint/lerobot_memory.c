/* MEM: LeRobot 0.7's pi0.5 with a memory of past frames, past states or both. */
#include "checkpoint/lerobot.h"

#define PROJECTION "proprio_history_proj.weight"

static bool read_fields(reader *r, recipe_memory *m)
{
    return json_get_int(r->config, "memory_frames", 1, RECIPE_MAX_MEMORY_FRAMES, &m->frames, r->err) &&
           json_get_int(r->config, "memory_stride", 1, RECIPE_MAX_MEMORY_TICKS, &m->stride, r->err) &&
           json_get_int(r->config, "memory_temporal_attention_every", 1, RECIPE_MAX_WIDTH, &m->attention_every, r->err);
}

/* Training from nothing makes its own steps, with one option that is then not saved. */
static bool review_state_in_prompt(reader *r)
{
    const cJSON *training;
    if (!reader_optional_json(r, "train_config.json", &training))
        return false;
    const cJSON *start = cJSON_GetObjectItemCaseSensitive(json_field(training, "policy"), "pretrained_path");
    return !cJSON_IsNull(start) || !strstr(r->recipe->prompt.template, "{state}") ||
           reader_assume(r, "train_config.json has no pretrained_path, so training left the state out of the prompt. "
                            "LeRobot puts it back when it loads the policy, and so does pirun.");
}

static bool review_state_memory(reader *r)
{
    if (!tensor_set_find(r->weights, PROJECTION))
        return fail(r->err, PIRUN_BAD_FILE,
                    "%s has use_proprioceptive_memory on, but the weights lack " PROJECTION
                    ", for which LeRobot would use random ones; use the weights that were trained with the memory",
                    r->config_path);
    if (r->recipe->actions.delta_from &&
        !reader_assume(r,
                       "With a memory of states, LeRobot trains relative actions from the oldest state, yet adds the "
                       "current one when it runs them. pirun does as LeRobot runs, so check the actions."))
        return false;
    return review_state_in_prompt(r);
}

bool lerobot_read_memory(reader *r)
{
    recipe_memory m = {.frames = 6, .stride = 30, .attention_every = 4};
    if (!json_get_bool(r->config, "use_visual_memory", &m.images, r->err) ||
        !json_get_bool(r->config, "use_proprioceptive_memory", &m.states, r->err))
        return fail_in(r->err, "%s", r->config_path);
    if (!m.images && !m.states)
        return true;
    if (!r->signs.pi05)
        return fail(r->err, PIRUN_UNSUPPORTED, "%s: %s is on, but pirun has MEM only for pi0.5", r->config_path,
                    m.images ? "use_visual_memory" : "use_proprioceptive_memory");
    if (r->settings->preprocessing && text_equal(r->settings->preprocessing, "0.4"))
        return fail(r->err, PIRUN_BAD_ARGUMENT, "`preprocessing` is 0.4, but MEM came with LeRobot 0.7; leave it out");
    if (!read_fields(r, &m))
        return fail_in(r->err, "%s", r->config_path);
    r->recipe->memory = m;
    if (m.states && !review_state_memory(r))
        return false;
    return reader_note(r,
                       "The memory's stride of %d counts the training data's frames, whose rate the checkpoint does "
                       "not state. Control ticks must come at that rate.",
                       m.stride);
}
