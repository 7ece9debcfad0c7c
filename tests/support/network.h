/* A fixture's network with made-up inputs, for tests below the public API. */
#pragma once

#include "compiler/program.h"
#include "policy/policy.h"
#include "support/check.h"

enum { CHUNK_MAX_FLOATS = 50 * 32 };

/* `name` is a set among the fixtures, or "demo". The network has two flow steps. */
pirun_policy *read_fixture(const char *name);

/* A graph_builder_fn for such a policy. */
bool build_fixture(void *policy, graph *g, pirun_error *err);

/* The same for batches of up to `max_batch`. */
pirun_policy *read_fixture_for_batches(const char *name, int max_batch);

/* Each seed gives one request, always the same, with a previous chunk. Its cameras, its history, the length of its
 * prompt and its kind of real-time chunking depend on the seed. Seed 0 has NaN in all its numbers. */
bool run_made_up_batch(const pirun_policy *policy, execution *e, const uint64_t *seeds, int count, float *chunks,
                       pirun_error *err);

bool run_made_up(const pirun_policy *policy, execution *e, uint64_t seed, float *chunk, pirun_error *err);

/* As a share of the largest expected value. */
double largest_difference(const float *got, const float *expected, size_t count);
