/* Runs a small transformer layer that has every kind of join, with and without them. */
#include "base/random.h"
#include "compiler/executable.h"
#include "compiler/probe.h"
#include "device/cuda/internal.h"

enum { ROWS = 70, WIDTH = 288, HEAD = 16, QUERIES = 8 * HEAD, HIDDEN = 24, OUTPUTS = 8 };

typedef struct {
    graph graph;
    rng random;
} layer;

static float *random_values(layer *l, int rows, int cols, double size)
{
    float *values = graph_alloc(&l->graph, (size_t)rows * (size_t)cols, sizeof *values);
    for (int i = 0; values && i < rows * cols; i++)
        values[i] = (float)(size * (2 * random_uniform(&l->random) - 1));
    return values;
}

static node *random_constant(layer *l, int rows, int cols)
{
    return graph_constant(&l->graph, NULL, rows, cols, random_values(l, rows, cols, 1));
}

static node *project(layer *l, node *x, int cols, activation kind, node *residual)
{
    bool gated = kind == ACTIVATION_GATED_GELU;
    int rows = gated ? 2 * cols : cols;
    tensor *t = graph_alloc(&l->graph, 1, sizeof *t);
    if (l->graph.failed)
        return x;
    *t = (tensor){.name = "check", .rank = 2, .shape = {rows, x->cols}};
    t->memory = random_values(l, rows, x->cols, 3 / sqrt(x->cols));
    matrix m = {.part_count = 1, .parts = {t}, .cols = x->cols, .gated = gated, .precision = PRECISION_BF16};
    return graph_append(&l->graph, (node){.op = OP_LINEAR,
                                          .rows = x->rows,
                                          .cols = cols,
                                          .in = {x, NULL, residual ? random_constant(l, 1, cols) : NULL, residual},
                                          .weights = graph_matrix(&l->graph, m),
                                          .activation = kind,
                                          .precision = PRECISION_BF16});
}

/* All rows are several tiles of keys, whose parts are merged; blocks of half the rows are one tile. */
static node *attend(layer *l, node *x, int block)
{
    graph *g = &l->graph;
    node *h = graph_norm(g, block ? OP_LAYER_NORM : OP_RMS_NORM, x, random_constant(l, 1, WIDTH),
                         random_constant(l, 1, WIDTH));
    node *all = project(l, h, QUERIES + 2 * HEAD, ACTIVATION_NONE, NULL), *angles = random_constant(l, ROWS, HEAD);
    attention_inputs heads = {.v = graph_slice_cols(g, all, QUERIES + HEAD, HEAD), .head_size = HEAD, .block = block};
    heads.q = graph_rope(g, graph_slice_cols(g, all, 0, QUERIES), angles);
    heads.k = graph_rope(g, graph_slice_cols(g, all, QUERIES, HEAD), angles);
    return project(l, graph_attention(g, heads), WIDTH, ACTIVATION_NONE, x);
}

static bool build(layer *l, pirun_error *err)
{
    node *x = attend(l, attend(l, random_constant(l, ROWS, WIDTH), 0), ROWS / 2);
    x = project(l, x, HIDDEN, ACTIVATION_GATED_GELU, NULL);
    graph_output(&l->graph, project(l, x, OUTPUTS, ACTIVATION_NONE, NULL));
    return graph_ok(&l->graph, err);
}

bool cuda_check_fusion(cuda_device *d, pirun_error *why)
{
    layer l = {.random = {1}};
    float results[2][ROWS * OUTPUTS];
    bool ok = build(&l, why);
    for (int fused = 0; ok && fused < 2; fused++) {
        d->fuses = fused;
        ok = run_graph_once(&l.graph, &d->base, 0, NULL, &(float *){results[fused]}, why);
    }
    graph_free(&l.graph);
    return ok && probe_compare(results[1], results[0], ROWS * OUTPUTS, PRECISION_BF16, why);
}
