#include "support/network.h"

#include "base/random.h"

#include <stdlib.h>

pirun_policy *read_fixture(const char *name)
{
    pirun_error err;
    bool demo = text_equal(name, "demo");
    text folder = demo ? text_format(FIXTURES "/../../demo/checkpoint") : text_format(FIXTURES "/%s/checkpoint", name);
    pirun_options options = {
        .checkpoint = {.tokenizer = demo ? NULL : FIXTURES "/tokenizer/tokenizer.model", .steps = 2}};
    pirun_policy *policy = policy_read(folder.s, &options, false, &err);
    assert_ok(policy);
    return policy;
}

bool build_fixture(void *policy, graph *g, pirun_error *err)
{
    return model_build(&((pirun_policy *)policy)->parts.model, g, err);
}

static float *find_input(void *e, const char *name)
{
    return execution_input(e, name);
}

bool run_made_up(const pirun_policy *policy, execution *e, uint64_t seed, float *chunk, pirun_error *err)
{
    const recipe *r = &policy->parts.checkpoint.recipe;
    size_t count = 3 * (size_t)r->images.size * (size_t)r->images.size + 3 * (size_t)CHUNK_MAX_FLOATS;
    float *values = malloc(count * sizeof *values);
    assert_non_null(values);
    rng random = {seed};
    for (size_t i = 0; i < count; i++)
        values[i] = (float)random_uniform(&random);
    int32_t tokens[16];
    for (int i = 0; i < COUNT_OF(tokens); i++)
        tokens[i] = (int32_t)(random_bits(&random) % (uint64_t)policy->parts.model.shape.vocabulary);

    network_inputs inputs = {.camera_count = 1,
                             .pixels = values + 3 * (size_t)CHUNK_MAX_FLOATS,
                             .token_count = 3 + (int)(seed % 9),
                             .tokens = tokens,
                             .state = values,
                             .noise = values + CHUNK_MAX_FLOATS,
                             .previous = values + 2 * (size_t)CHUNK_MAX_FLOATS,
                             .delay = 2,
                             .pull = values,
                             .guidance = 1};
    int variables[GRAPH_VARIABLES];
    model_feed(&policy->parts.model, &inputs, find_input, e, variables);
    free(values); /* the caller's buffers may go at once */
    if (!execution_run(e, variables, err))
        return false;
    execution_read(e, 0, variables, chunk);
    return true;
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
