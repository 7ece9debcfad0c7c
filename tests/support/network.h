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

/* The same seed gives the same inputs, with a previous chunk, one camera, and a prompt whose length depends on it. */
bool run_made_up(const pirun_policy *policy, execution *e, uint64_t seed, float *chunk, pirun_error *err);

/* As a share of the largest expected value. */
double largest_difference(const float *got, const float *expected, size_t count);
