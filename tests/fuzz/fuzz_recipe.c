/* The input edits a sound recipe. One that passes the check must survive its JSON form, and be safe to carry out. */
#include "process/process.h"

#include <stdlib.h>

static pirun_error err;

static char *written(const recipe *r)
{
    cJSON *json = recipe_to_json(r, &err);
    char *printed = json_print(json, &err);
    cJSON_Delete(json);
    return printed;
}

static void check_round_trip(const recipe *r, arena *memory)
{
    char *first = written(r);
    recipe copy = recipe_defaults();
    const cJSON *json = json_parse((bytes){first, strlen(first)}, memory, &err);
    if (!json || !recipe_update(&copy, json, memory, &err) || !recipe_check(&copy, &err))
        abort();
    char *second = written(&copy);
    if (!text_equal(first, second))
        abort();
    free(first);
    free(second);
}

static void carry_out(const recipe *r, const tokenizer *t, arena *memory)
{
    static const logger silent;
    static const double values[RECIPE_MAX_WIDTH] = {0.5, -1e6};
    static const float previous[RECIPE_MAX_WIDTH] = {1, 1e6F};
    size_t width = (size_t)(r->state.min_width > 0 ? r->state.min_width : recipe_state_width(r));
    pirun_state state = {sizeof state, NULL, values, width};
    pirun_image image = {.size = sizeof image, .key = r->cameras[0].name, .pixels = "abcdef", .width = 2, .height = 1};
    pirun_request request = {.size = sizeof request,
                             .prompt = r->prompt.fallback ? NULL : " pick_it ",
                             .states = &state,
                             .state_count = 1,
                             .images = &image,
                             .image_count = 1,
                             .use_seed = true,
                             .previous = previous,
                             .previous_rows = 1,
                             .delay = 1};
    guard_rules *rules = guard_rules_open(r, ALL_ALLOWABLE, &silent, memory, &err);
    guard *g = arena_copy(memory, &(guard){rules}, 1, sizeof *g, &err);
    observation *o = observation_open(processor_open(rules, t, tokenizer_size(t), memory, &err), g, memory, &err);
    guard_begin(g, &request);
    const network_inputs *inputs = observation_prepare(o, &request, &err);
    float *actions = arena_alloc(memory, (size_t)r->actions.horizon * (size_t)r->actions.width, sizeof *actions, &err);
    if (inputs)
        observation_finish(o, inputs->noise, actions, &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static arena kept;
    static const tokenizer *t;
    static recipe sound;
    if (!t) {
        t = tokenizer_read(FIXTURES "/tokenizer/tokenizer.model", &kept, &err);
        recipe_update(&sound, json_read(FIXTURES "/process/recipe.json", &kept, &err), &kept, &err);
    }
    arena memory = {0};
    recipe r = sound;
    const cJSON *json = json_parse((bytes){(const char *)data, size}, &memory, &err);
    if (json && recipe_update(&r, json, &memory, &err) && recipe_check(&r, &err)) {
        check_round_trip(&r, &memory);
        carry_out(&r, t, &memory);
    }
    arena_free(&memory);
    return 0;
}
