/* An OpenCL device beside the reference, and a small network to run on either. */
#pragma once

#include "compiler/executable.h"
#include "compiler/probe.h"

typedef struct {
    arena memory;
    logger log;
    int notes, warnings; /* that it has logged */
    text last_message;
    option_set options;
    cache cache;
    device *device, *reference;
    graph network;
} opencl_rig;

/* Call it first. PoCL's compiler is slow, so all tests keep what it builds in one folder beside their programs. */
void share_pocl_cache(void);

void skip_without_opencl(void);

/* Whether PIRUN_TEST_FULL is 1. */
bool whole_sweeps(void);

/* Opens the first device, strictly. A NULL `cache_folder` is the one that tests share. Close the rig even if this
 * fails. */
bool rig_open(opencl_rig *rig, const char *cache_folder, const char *build_options, pirun_error *err);
void rig_close(opencl_rig *rig);

/* The network has row counts that vary, operands that are not aligned, a constant, past keys and a mask. */
enum { NETWORK_LIMIT_0 = 70, NETWORK_LIMIT_1 = 2, NETWORK_FLOATS = 2048 };

const executable *rig_load(opencl_rig *rig, device *d, int variant, pirun_error *err);

/* Runs it on inputs drawn from `seed`. What its result leaves of the NETWORK_FLOATS is zeroed. */
bool network_run(execution *e, int seed, const int *variables, float *result, pirun_error *err);

/* Asserts that a variant agrees with the reference at these variables, which one execution takes in turn. */
void check_network(opencl_rig *rig, int variant, bool replay, const int (*variables)[GRAPH_VARIABLES], int count);

/* Asserts the same of every variant of a kernel, and that none was dropped. */
void check_shape(opencl_rig *rig, const node_shape *shape);
void check_ragged_shape(opencl_rig *rig, int index, int scale);
