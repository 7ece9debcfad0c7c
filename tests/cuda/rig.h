/* Small graphs on the CUDA double, for the tests that are linked with it. */
#pragma once

#include "base/random.h"
#include "compiler/program.h"
#include "cuda/control.h"
#include "device/cuda/cuda.h"
#include "graph/segment.h"
#include "support/check.h"

#include <stdlib.h>

enum { RIG_BLOCK = 6, RIG_WIDTH = 24, RIG_HEAD = 8, RIG_MAX_BLOCKS = 2, RIG_MAX_TOKENS = 70, RIG_ACTIONS = 5 };

/* A group set-up for cmocka. */
static inline int use_cuda_double(void **state)
{
    (void)state;
    return setenv("PIRUN_CUDA_LIBRARIES", DOUBLE_FOLDER, 1);
}

static inline float *rig_values(graph *g, int count, double size)
{
    rng random = {(uint64_t)g->count};
    float *values = graph_alloc(g, (size_t)count, sizeof *values);
    for (int i = 0; values && i < count; i++)
        values[i] = (float)(size * random_normal(&random));
    return values;
}

static inline node *rig_constant(graph *g, int rows, int cols)
{
    return graph_constant(g, NULL, rows, cols, rig_values(g, rows * cols, 1));
}

static inline node *rig_linear(graph *g, node *x, int cols, node *bias)
{
    tensor *t = graph_alloc(g, 1, sizeof *t);
    assert_non_null(t);
    *t = (tensor){.name = "weights", .rank = 2, .shape = {cols, x->cols}};
    t->memory = rig_values(g, cols * x->cols, 1 / sqrt(x->cols));
    return graph_linear(g, x, graph_matrix_of(g, t), bias);
}

/* A policy in miniature: blocks of rows and tokens make keys and values, which a few actions then attend to. */
static inline bool rig_build(void *user, graph *g, pirun_error *err)
{
    (void)user;
    g->stage = "all";
    g->limits[0] = g->typical[0] = RIG_MAX_BLOCKS;
    g->limits[1] = RIG_MAX_TOKENS;
    g->typical[1] = 40;
    node *blocks = graph_input(g, "blocks", (extent){.per = {RIG_BLOCK, 0}}, RIG_WIDTH);
    node *prefix = graph_concat(g, blocks, graph_input(g, "tokens", (extent){.per = {0, 1}}, RIG_WIDTH));
    prefix = graph_add(g, prefix, rig_linear(g, prefix, RIG_WIDTH, rig_constant(g, 1, RIG_WIDTH)));
    prefix = graph_norm(g, OP_LAYER_NORM, prefix, rig_constant(g, 1, RIG_WIDTH), rig_constant(g, 1, RIG_WIDTH), 1e-6F);
    attention_inputs heads = {.past_k = rig_linear(g, prefix, RIG_HEAD, NULL), .head_size = RIG_HEAD};
    heads.past_v = rig_linear(g, prefix, RIG_HEAD, NULL);
    heads.segments = (segment_table){graph_input(g, "segments", (extent){.fixed = 1}, SEGMENT_COLS), RIG_ACTIONS,
                                     extent_value(prefix->rows, g->limits) + RIG_ACTIONS};

    node *x = graph_input(g, "actions", (extent){.fixed = RIG_ACTIONS}, RIG_WIDTH);
    node *angles = rig_constant(g, RIG_ACTIONS, RIG_HEAD), *h = graph_norm(g, OP_RMS_NORM, x, NULL, NULL, 1e-6F);
    heads.q = graph_rope(g, rig_linear(g, h, 8 * RIG_HEAD, NULL), angles);
    heads.k = graph_rope(g, rig_linear(g, h, RIG_HEAD, NULL), angles);
    heads.v = rig_linear(g, h, RIG_HEAD, NULL);
    node *branch = rig_linear(g, graph_attention(g, heads), RIG_WIDTH, NULL);
    x = graph_add(g, x, graph_mul(g, branch, rig_constant(g, 1, RIG_WIDTH)));
    h = graph_norm(g, OP_RMS_NORM, x, NULL, NULL, 1e-6F);
    node *gate = graph_activation(g, ACTIVATION_GELU, rig_linear(g, h, 16, NULL));
    graph_output(g, graph_add(g, x, rig_linear(g, graph_mul(g, gate, rig_linear(g, h, 16, NULL)), RIG_WIDTH, NULL)));
    return graph_ok(g, err);
}

typedef struct {
    float values[RIG_ACTIONS * RIG_WIDTH];
} rig_result;

/* Input rows past those in use are NaN. */
static inline bool rig_run(execution *e, int blocks, int tokens, rig_result *result, pirun_error *err)
{
    const struct {
        const char *name;
        int rows, room;
    } inputs[] = {{"blocks", blocks * RIG_BLOCK, RIG_MAX_BLOCKS * RIG_BLOCK},
                  {"tokens", tokens, RIG_MAX_TOKENS},
                  {"actions", RIG_ACTIONS, RIG_ACTIONS}};
    rng random = {(uint64_t)tokens};
    for (int i = 0; i < COUNT_OF(inputs); i++)
        for (int at = 0; at < inputs[i].room * RIG_WIDTH; at++)
            execution_input(e, inputs[i].name)[at] =
                at / RIG_WIDTH < inputs[i].rows ? (float)random_normal(&random) : NAN;
    segment all = {.queries = RIG_ACTIONS, .past_keys = blocks * RIG_BLOCK + tokens, .own_keys = RIG_ACTIONS};
    segment_write(all, execution_input(e, "segments"));
    int variables[GRAPH_VARIABLES] = {blocks, tokens};
    if (!execution_run(e, variables, err))
        return false;
    execution_read(e, 0, variables, result->values);
    return true;
}

static inline compile_settings rig_settings(const char *on, const char *mode, precision p)
{
    return (compile_settings){.device = on, .mode = mode, .precisions = {{"all", p}}, .threads = 1, .strict = true};
}

/* Compiles, runs once and frees it all. */
static inline bool rig_once(const compile_settings *settings, int blocks, int tokens, rig_result *result,
                            pirun_error *err)
{
    program *p = program_compile(rig_build, NULL, settings, err);
    arena memory = {0};
    execution *e = p ? program_open_execution(p, &memory, err) : NULL;
    bool ok = e && rig_run(e, blocks, tokens, result, err);
    arena_free(&memory);
    program_free(p);
    return ok;
}
