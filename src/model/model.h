/* The pi0 and pi0.5 networks as a graph: SigLIP, a Gemma over the prefix, and all the flow steps of a second Gemma.
 *
 * The graph's variables are the cameras present and the text tokens. Its one output is the normalised chunk,
 * [horizon, padded width]. With P for the prefix's rows and H for the horizon, its inputs are:
 *
 *     patches           [patches of each camera, 3 x patch x patch]   row-major; each in (channel, y, x) order
 *     tokens            [tokens, 1]
 *     prefix_positions  [P, 1]
 *     suffix_positions  [H, 1], or [1 + H, 1] for pi0, whose state row comes first
 *     prefix_mask       [P, 1]                    only if `masked`: 0 hides a row
 *     state             [1, padded state width]   only if the network has a state row
 *     noise, previous   [H, padded width]
 *     free              [H, padded width]         with a max_delay: 0 in the rows that `previous` fixes, else 1
 *     pull              [H, padded width]         each row's weight in guided chunking
 *     guidance          [steps, padded width]     each step's gain in it
 */
#pragma once

#include "graph/graph.h"
#include "process/process.h"

enum { MODEL_CAMERAS, MODEL_TOKENS }; /* the graph's variables */
enum { TOWER_VISION, TOWER_LANGUAGE, TOWER_EXPERT, TOWER_COUNT };

typedef struct {
    const char *name;
    const char *stage; /* of its nodes */
    int layers, width, mlp, head_size;
} tower_shape;

/* The sizes that the weights give. */
typedef struct {
    bool pi05;
    bool prefix_state; /* the state is a row of the prefix */
    tower_shape towers[TOWER_COUNT];
    int patch, patches; /* a patch's side, and how many a picture has */
    int vocabulary;
} model_shape;

bool model_read_shape(const tensor_set *weights, model_shape *shape, pirun_error *err);

typedef struct {
    tensor_set *weights;
    const recipe *recipe;
    model_shape shape;
    token_list state_lead, state_trail;
    bool masked; /* for fixed shapes, where absent cameras and padding stay in the prefix */
} model;

/* Fails on any tensor that is missing, misshapen or left over. The graph borrows the weights. */
bool model_build(const model *m, graph *g, pirun_error *err);

/* The rows that follow the text in the prefix. */
int model_state_rows(const model *m);

/* The flow time at a step, from 1 down. */
float model_time(const recipe_sampling *sampling, int step);

/* The gain of guided chunking at a step, before the caller's limit. */
double model_guidance_gain(const recipe_sampling *sampling, int step);

/* Gives the dense buffer of a graph input, or NULL if the graph has no such input. */
typedef float *model_input_fn(void *user, const char *name);

/* Fills the inputs of a graph that is not masked, and its variables. */
void model_feed(const model *m, const network_inputs *from, model_input_fn *input, void *user, int *variables);
