#include "support/network.h"

#include "base/random.h"

pirun_policy *read_fixture_for_batches(const char *name, int max_batch)
{
    pirun_error err;
    bool demo = text_equal(name, "demo");
    text folder = demo ? text_format(FIXTURES "/../../demo/checkpoint") : text_format(FIXTURES "/%s/checkpoint", name);
    const char *given = demo || strstr(name, "smolvla") ? NULL : FIXTURES "/tokenizer/tokenizer.model";
    pirun_options options = {.checkpoint = {.tokenizer = given, .steps = 2}, .max_batch = max_batch};
    pirun_policy *policy = policy_read(folder.s, &options, false, &err);
    assert_ok(policy);
    return policy;
}

pirun_policy *read_fixture(const char *name)
{
    return read_fixture_for_batches(name, 1);
}

bool build_fixture(void *policy, graph *g, pirun_error *err)
{
    return model_build(&((pirun_policy *)policy)->parts.model, g, err);
}

static float *made_up_values(rng *random, size_t count, bool poisoned, arena *memory)
{
    float *values = arena_alloc(memory, count, sizeof *values, &(pirun_error){0});
    assert_non_null(values);
    for (size_t i = 0; i < count; i++)
        values[i] = poisoned ? NAN : (float)random_uniform(random);
    return values;
}

static const network_inputs *made_up_request(const model *m, uint64_t seed, arena *memory)
{
    const recipe *r = m->recipe;
    rng random = {seed};
    network_inputs *inputs = arena_alloc(memory, 1, sizeof *inputs, &(pirun_error){0});
    assert_non_null(inputs);
    inputs->camera_count = 1 + (int)(seed / 8 % (uint64_t)r->camera_count);
    inputs->token_count = seed < 8 ? 3 + (int)seed : 1 + (int)(random_bits(&random) % (uint64_t)r->prompt.max_tokens);
    inputs->tokens = arena_alloc(memory, (size_t)inputs->token_count, sizeof(int32_t), &(pirun_error){0});
    assert_non_null(inputs->tokens);
    for (int i = 0; i < inputs->token_count; i++)
        inputs->tokens[i] = (int32_t)(random_bits(&random) % (uint64_t)m->shape.vocabulary);

    inputs->past_count = (int)(seed % (uint64_t)(recipe_most_past(r) + 1));
    size_t frames = (size_t)inputs->camera_count * (size_t)recipe_camera_frames(r, inputs->past_count);
    size_t pixels = frames * 3 * (size_t)r->images.size * (size_t)r->images.size;
    inputs->pixels = made_up_values(&random, pixels, seed == 0, memory);
    inputs->state = inputs->states = made_up_values(&random, CHUNK_MAX_FLOATS, seed == 0, memory);
    inputs->noise = made_up_values(&random, CHUNK_MAX_FLOATS, seed == 0, memory);
    inputs->previous = made_up_values(&random, CHUNK_MAX_FLOATS, seed == 0, memory);
    inputs->pull = made_up_values(&random, CHUNK_MAX_FLOATS, seed == 0, memory);
    inputs->delay = (int)(seed % 3);
    inputs->guidance = (float)(seed % 4);
    return inputs;
}

bool run_made_up_batch(const pirun_policy *policy, execution *e, const uint64_t *seeds, int count, float *chunks,
                       pirun_error *err)
{
    const model *m = &policy->parts.model;
    arena memory = {0};
    const network_inputs *requests[PIRUN_MAX_BATCH];
    for (int i = 0; i < count; i++)
        requests[i] = made_up_request(m, seeds[i], &memory);
    float *buffers[MODEL_MAX_INPUTS];
    for (int i = 0; i < m->inputs.count; i++)
        buffers[i] = execution_input(e, m->inputs.items[i].name);

    int variables[GRAPH_VARIABLES];
    model_feed(m, requests, count, buffers, variables);
    arena_free(&memory); /* the caller's buffers may go at once */
    if (!execution_run(e, variables, err))
        return false;
    execution_read(e, 0, variables, chunks);
    return true;
}

bool run_made_up(const pirun_policy *policy, execution *e, uint64_t seed, float *chunk, pirun_error *err)
{
    return run_made_up_batch(policy, e, &seed, 1, chunk, err);
}

double largest_difference(const float *got, const float *expected, size_t count)
{
    double difference = 0, largest = 0;
    for (size_t i = 0; i < count; i++) {
        difference = isfinite(got[i]) ? fmax(difference, fabs((double)got[i] - expected[i])) : INFINITY;
        largest = fmax(largest, fabs((double)expected[i]));
    }
    assert_true(largest > 0);
    return difference / largest;
}
