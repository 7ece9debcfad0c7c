#include "support/batches.h"

#include "base/random.h"

#include <stdlib.h>

const char *const BATCH_FIXTURES[] = {"lerobot-pi0",   "lerobot07-pi05-prefix", "opentau-pi05",
                                      "smolvla-so101", "smolvla-variants",      "lerobot07-pi05-mem"};

batch_rig *batch_rig_open(const char *fixture, int max_batch, compile_settings settings, precision p)
{
    pirun_error err;
    batch_rig *rig = calloc(1, sizeof *rig);
    assert_non_null(rig);
    rig->policy = read_fixture_for_batches(fixture, max_batch);
    for (int i = 0; i < TOWER_COUNT; i++)
        settings.precisions[i] = (stage_precision){rig->policy->parts.model.shape.towers[i].stage, p};
    rig->program = program_compile(build_fixture, rig->policy, &settings, &err);
    assert_ok(rig->program);
    rig->execution = program_open_execution(rig->program, &rig->memory, &err);
    assert_ok(rig->execution);
    return rig;
}

void batch_rig_close(batch_rig *rig)
{
    arena_free(&rig->memory);
    program_free(rig->program);
    pirun_policy_close(rig->policy);
    free(rig);
}

static void check_request(const batch_rig *single, uint64_t seed, const float *got, size_t floats, double tolerance)
{
    pirun_error err;
    float alone[CHUNK_MAX_FLOATS];
    assert_ok(run_made_up(single->policy, single->execution, seed, alone, &err));
    double difference = largest_difference(got, alone, floats);
    if (!(difference <= tolerance))
        fail_msg("request %d is off by %g in a batch", (int)seed, difference);
    if (tolerance == 0)
        assert_memory_equal(got, alone, floats * sizeof *got);
}

void check_batches(const char *fixture, int max_batch, compile_settings settings, precision p, int rounds,
                   double tolerance)
{
    pirun_error err;
    batch_rig *batched = batch_rig_open(fixture, max_batch, settings, p);
    batch_rig *single = batch_rig_open(fixture, 1, settings, p);
    size_t floats = (size_t)pirun_policy_horizon(single->policy) * (size_t)pirun_policy_noise_width(single->policy);
    float *chunks = arena_alloc(&batched->memory, (size_t)max_batch * floats, sizeof *chunks, &err);
    assert_ok(chunks);

    rng random = {hash_bytes(HASH_START, fixture, strlen(fixture)) + (uint64_t)p};
    for (int round = 0; round < rounds; round++) {
        int count = max_batch - round % max_batch;
        uint64_t seeds[PIRUN_MAX_BATCH];
        for (int i = 0; i < count; i++)
            seeds[i] = 1 + random_bits(&random) % 10000;
        if (round % 2 == 0 && count > 1)
            seeds[random_bits(&random) % (uint64_t)count] = 0;
        assert_ok(run_made_up_batch(batched->policy, batched->execution, seeds, count, chunks, &err));
        for (int i = 0; i < count; i++) {
            const float *chunk = chunks + (size_t)i * floats;
            if (seeds[i] == 0)
                assert_true(isnan(chunk[floats - 1]));
            else
                check_request(single, seeds[i], chunk, floats, tolerance);
        }
    }
    batch_rig_close(single);
    batch_rig_close(batched);
}
