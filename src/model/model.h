/* A policy's network as a graph: a vision tower, a decoder over the prefix, and all the flow steps of an action expert.
 *
 * The graph's one output is the normalised chunks of a batch, one after another, each [horizon, padded width]. Which
 * family the network is of shows nowhere outside this folder.
 */
#pragma once

#include "model/inputs.h"
#include "process/process.h"

enum { TOWER_VISION, TOWER_LANGUAGE, TOWER_EXPERT, TOWER_COUNT };
enum { TOWER_MAX_LAYERS = 256 };

typedef struct {
    const char *name;
    const char *stage; /* of its nodes */
    int layers, width, mlp;
    int heads, kv_heads, head_size;
    int activation; /* of its MLPs */
    float epsilon;  /* of its norms */

    /* Decoders only. */
    float gain_offset; /* what a norm adds to its stored gain: 1 for Gemma, 0 for Llama */
    float rope_base;
    bool cross[TOWER_MAX_LAYERS]; /* the layers that attend to a projection of the past keys, and not to their own */
} tower_shape;

typedef struct model_family model_family;

/* What the weights and the recipe tell. */
typedef struct {
    const model_family *family;
    const char *name; /* for people: "pi0.5" */
    bool takes_state; /* as numbers, and not only as text in the prompt */
    tower_shape towers[TOWER_COUNT];
    int patch, patches;  /* a patch's side, and how many a picture has */
    int positions;       /* the rows of the vision tower's position table, which is a square too */
    int camera_rows;     /* of the prefix, for each camera */
    int empty_slot_rows; /* and for each empty slot, which follow the cameras */
    int vocabulary;
} model_shape;

bool model_read_shape(const tensor_set *weights, const recipe *r, model_shape *shape, pirun_error *err);

typedef struct model {
    tensor_set *weights;
    const recipe *recipe;
    model_shape shape;
    fixed_tokens tokens; /* all empty when inspecting without a tokenizer */
    int max_batch;

    /* If not 0, the graph has fixed shapes: one request, with all cameras and this many tokens. What is absent or
     * padding is then masked. */
    int padded_tokens;

    /* With fixed shapes, the graph may take a single flow step, whose time is an input. */
    bool single_step;

    model_inputs inputs; /* of the graph that was last built */
} model;

static inline int model_unrolled_steps(const model *m)
{
    return m->single_step ? 1 : m->recipe->sampling.steps;
}

/* Fails on any tensor that is missing, misshapen or left over. The graph borrows the weights. */
bool model_build(model *m, graph *g, pirun_error *err);

/* Adds the variables of a request with so many cameras, tokens and past observations. */
void model_add_variables(const model *m, int cameras, int tokens, int past_count, int *variables);

/* The flow time at a step, from 1 down. */
float model_time(const recipe_sampling *sampling, int step);

/* Writes the `width` sines and cosines that stand for time `t`. */
void model_embed_time(const recipe_sampling *sampling, double t, int width, float *into);

/* The gain of guided chunking at a step, before the caller's limit. */
double model_guidance_gain(const recipe_sampling *sampling, int step);

/* feed.c: fills the inputs of a graph whose shapes are not fixed, and its variables. `buffers` has a dense one for each
 * of the model's inputs, in their order. */
void model_feed(const model *m, const network_inputs *const *requests, int count, float *const *buffers,
                int *variables);
