/* A graph laid out for running: where each value lives, and the kernels to launch, in order.
 *
 * There are two regions of floats: the constants, which all callers share, and each caller's working memory. Host and
 * device use the same offsets. Working memory starts with the graph's variables as int32, so that a recorded launch can
 * read them; then come the inputs and the outputs. Each value has room for its rows at the variables' limits.
 */
#pragma once

#include "graph/graph.h"

typedef struct device device;

typedef enum { REGION_WORK, REGION_CONSTANTS, REGION_COUNT } region;

/* The offset counts floats, and the stride elements of the type. An absent operand has no columns. */
typedef struct {
    region region;
    size_t offset;
    int stride, cols;
    extent rows;
    dtype type;
} view;

typedef struct {
    const node *node;
    const device *device;
    view out, in[NODE_MAX_INPUTS];
    int variant; /* among those that its back end offers; 0 is the back end's own choice */
    bool trial;  /* the tuner only compares variants, so a part of the work will do */
} launch;

typedef struct {
    const graph *graph;
    view *views; /* by node id */
    launch *launches;
    int launch_count;
    const float *constants;
    size_t constant_floats;
    size_t input_floats; /* all that the host writes before a call: variables, inputs and embedded rows */
    size_t io_floats;    /* the same and the outputs */
    size_t work_floats;
} plan;

/* Values start on multiples of this many floats, which is 256 bytes. */
enum { PLAN_ALIGNMENT = 64 };

/* The node whose memory a slice shares. */
const node *node_root(const node *n);

/* The floats from a view's start to just past its last element. */
size_t view_span(view v, const int *variables);

/* The matrices that a device's launches read, in the order of first use, ending with NULL. */
const matrix **plan_matrices(const plan *p, const device *d, arena *memory, pirun_error *err);
