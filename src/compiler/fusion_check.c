/* Runs a small transformer layer with narrow values and joined launches, and without them. */
#include "base/random.h"
#include "compiler/compiler.h"
#include "graph/pass.h"
#include "graph/segment.h"

enum { ROWS = 70, WIDTH = 288, HEAD = 16, QUERIES = 8 * HEAD, HIDDEN = 24, OUTPUTS = 8 };

static const float EPSILON = 1e-6F;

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

static node *project(layer *l, node *x, int cols, bool gated, node *residual)
{
    int rows = gated ? 2 * cols : cols;
    tensor *t = graph_alloc(&l->graph, 1, sizeof *t);
    if (l->graph.failed)
        return x;
    *t = (tensor){.name = "check", .rank = 2, .shape = {rows, x->cols}};
    t->memory = random_values(l, rows, x->cols, 3 / sqrt(x->cols));
    matrix m = {.part_count = 1, .parts = {t}, .cols = x->cols, .gated = gated, .format = FORMAT_BF16};
    node n = {.op = OP_LINEAR, .rows = x->rows, .cols = cols, .in = {x}, .weights = graph_matrix(&l->graph, m)};
    n.in[LINEAR_GAIN] = residual ? random_constant(l, 1, cols) : NULL;
    n.in[LINEAR_RESIDUAL] = residual;
    n.attr.precision = PRECISION_BF16;
    n.attr.activation = gated ? ACTIVATION_GELU : ACTIVATION_NONE;
    n.attr.gated = gated;
    return graph_append(&l->graph, n);
}

static segment_table equal_segments(graph *g, int count)
{
    int rows = ROWS / count;
    float *table = graph_alloc(g, (size_t)count * SEGMENT_COLS, sizeof *table);
    segment s = {0};
    for (size_t i = 0; table && i < (size_t)count; i++) {
        s = segment_after(s, rows, 0, rows);
        segment_write(s, table + i * SEGMENT_COLS);
    }
    return (segment_table){graph_constant(g, NULL, count, SEGMENT_COLS, table), rows, rows};
}

static node *attend(layer *l, node *x, opcode norm, int segments)
{
    graph *g = &l->graph;
    node *gain = random_constant(l, 1, WIDTH), *shift = random_constant(l, 1, WIDTH);
    node *all = project(l, graph_norm(g, norm, x, gain, shift, EPSILON), QUERIES + 2 * HEAD, false, NULL);
    node *angles = random_constant(l, ROWS, HEAD);
    attention_inputs heads = {.segments = equal_segments(g, segments), .head_size = HEAD};
    heads.v = graph_slice_cols(g, all, QUERIES + HEAD, HEAD);
    heads.q = graph_rope(g, graph_slice_cols(g, all, 0, QUERIES), angles);
    heads.k = graph_rope(g, graph_slice_cols(g, all, QUERIES, HEAD), angles);
    return project(l, graph_attention(g, heads), WIDTH, false, x);
}

/* One segment is several tiles of keys, whose parts are merged. Each of two is one tile. */
static bool build(layer *l, pirun_error *err)
{
    node *x = attend(l, random_constant(l, ROWS, WIDTH), OP_RMS_NORM, 1);
    x = attend(l, x, OP_LAYER_NORM, 2);
    x = project(l, x, HIDDEN, true, NULL);
    graph_output(&l->graph, project(l, x, OUTPUTS, false, NULL));
    return graph_ok(&l->graph, err);
}

static bool has_kernel(void *user, const node *n)
{
    device *d = user;
    return d->info.backend->supports(d, n, &(pirun_error){0});
}

static bool compare_with_fusion(layer *l, device *d, pirun_error *why)
{
    float apart[ROWS * OUTPUTS], fused[ROWS * OUTPUTS];
    if (!build(l, why) || !run_graph_once(&l->graph, d, 0, NULL, &(float *){apart}, why))
        return false;
    d->fuses = true;
    narrow_values(&l->graph, &(pass_target){.user = d, .accepts_narrow = has_kernel});
    return graph_verify(&l->graph, why) && run_graph_once(&l->graph, d, 0, NULL, &(float *){fused}, why) &&
           probe_compare(fused, apart, COUNT_OF(fused), PRECISION_BF16, why);
}

/* In float32 the products take nearly all the time, so nothing is fused there. */
static bool wants_fusion(const program *p)
{
    const char *name = p->device->info.fusion_option;
    if (!name || !option_flag(&p->options, name))
        return false;
    for (int i = 0; i < PROGRAM_MAX_STAGES; i++)
        if (p->precisions[i].precision == PRECISION_BF16)
            return true;
    return false;
}

bool check_fusion(compiler *c, pirun_error *err)
{
    if (!wants_fusion(c->program))
        return true;
    device *d = c->placer.devices[0];
    layer l = {.random = {1}};
    pirun_error why;
    d->fuses = compare_with_fusion(&l, d, &why);
    graph_free(&l.graph);
    if (d->fuses)
        return true;
    if (c->settings->strict)
        return fail(err, PIRUN_UNSUPPORTED, "launches cannot be fused on %s (set %s=false): %s", d->info.name,
                    d->info.fusion_option, why.message);
    log_warning(&c->program->log, "launches cannot be fused on %s: %s. They run apart instead", d->info.name,
                why.message);
    return true;
}
