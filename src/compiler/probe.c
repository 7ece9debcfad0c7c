#include "compiler/probe.h"

#include "base/random.h"
#include "compiler/executable.h"

/* More than any kernel takes in one tile of rows or one step of keys, and than any slice of the depth. */
enum { PROBE_ROWS = 100, PROBE_DEPTH = 2080, PROBE_OUTPUTS = 64, PROBE_COLS = 1024, PROBE_KV_HEADS = 2 };
enum { OPERAND_MARGIN = 16 };

node_shape node_shape_of(const node *n, const int *variables)
{
    node_shape shape = {.op = (int)n->op,
                        .rows = extent_value(n->rows, variables),
                        .cols = n->cols,
                        .activation = (int)n->activation,
                        .type = n->weights ? (int)n->weights->type : 0,
                        .precision = (int)n->precision,
                        .head_size = n->head_size,
                        .block = n->block};
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++) {
        shape.operand_rows[slot] = n->in[slot] ? extent_value(n->in[slot]->rows, variables) : 0;
        shape.operand_cols[slot] = n->in[slot] ? n->in[slot]->cols : 0;
    }
    return shape;
}

static int shrink(int size, int limit)
{
    return size < limit + 32 ? size : limit + size % 32;
}

static int probe_rows(const node *operand, const node *n, int rows)
{
    if (n->op != OP_CONCAT && extent_equal(operand->rows, n->rows))
        return rows;
    return n->op != OP_CONCAT && extent_equal(operand->rows, (extent){.fixed = 1}) ? 1 : rows / 2;
}

static int probe_cols(const node *n, int cols)
{
    if (n->op == OP_ATTENTION) {
        int kv_heads = n->in[ATTENTION_K]->cols / n->head_size;
        return cols == 1 ? 1 : cols / kv_heads * MIN(kv_heads, PROBE_KV_HEADS);
    }
    return n->op == OP_ROPE ? cols : shrink(cols, n->op == OP_LINEAR ? PROBE_OUTPUTS : PROBE_COLS);
}

node_shape probe_shape(const node *n)
{
    node_shape shape = node_shape_of(n, (int[GRAPH_VARIABLES]){0});
    shape.block = MIN(n->block, PROBE_ROWS);
    shape.rows = n->block                   ? 2 * shape.block
                 : extent_is_fixed(n->rows) ? MIN(ROUND_UP(n->rows.fixed, 2), PROBE_ROWS)
                                            : PROBE_ROWS;
    shape.cols = probe_cols(n, n->cols);
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++) {
        if (n->in[slot]) {
            bool past = n->op == OP_ATTENTION && slot >= ATTENTION_PAST_K && n->in[ATTENTION_PAST_K];
            shape.operand_rows[slot] = past ? PROBE_ROWS + 1 : probe_rows(n->in[slot], n, shape.rows);
            shape.operand_cols[slot] = probe_cols(n, n->in[slot]->cols);
        }
    }
    if (n->op == OP_LINEAR) {
        shape.operand_cols[0] = shrink(n->in[0]->cols, PROBE_DEPTH);
        shape.operand_rows[LINEAR_BIAS] = n->in[LINEAR_BIAS] ? 1 : 0;
    }
    return shape;
}

double probe_tolerance(precision p)
{
    static const double tolerances[PRECISION_COUNT] = {
        [PRECISION_F32] = 2e-5, [PRECISION_BF16] = 2e-2, [PRECISION_INT16] = 2e-3, [PRECISION_INT8] = 3e-2};
    return tolerances[p];
}

typedef struct {
    graph graph;
    rng random;
    const float *inputs[NODE_MAX_INPUTS];
    int input_count;
} probe;

/* A softmax magnifies the rounding of its operands, which is no fault of the kernel. This leaves an eighth of it at
 * most, and keeps the lowest bits, so that a conversion that lets them through is still caught. */
static float near_bf16(float value)
{
    return float_from_bits(bits_from_float(value) & 0xFFFF0FFF);
}

static float random_operand(probe *p, const node_shape *shape, int slot, size_t row)
{
    if (shape->op == OP_GATHER && slot == 1)
        return (float)(random_bits(&p->random) % (uint64_t)shape->operand_rows[0]);
    if (shape->op == OP_ATTENTION && slot == ATTENTION_MASK)
        return row % 3 == 0 && row + 1 < (size_t)shape->operand_rows[slot] ? 0 : 1;
    float value = (float)(4 * random_uniform(&p->random) - 2);
    return shape->precision == PRECISION_BF16 ? near_bf16(value) : value;
}

/* Where the shape allows it, the row count depends on a variable, as most in a real graph do. */
static extent rows_of(const node_shape *shape, int rows)
{
    bool varies = rows == shape->rows && rows % 2 == 0 && shape->op != OP_CONCAT &&
                  (!shape->block || rows / 2 % shape->block == 0);
    return varies ? (extent){.per = {rows / 2}} : (extent){.fixed = rows};
}

/* Operands are windows on wider inputs, so a kernel that ignores a stride or an offset is caught. */
static node *add_operand(probe *p, const node_shape *shape, int slot)
{
    int rows = shape->operand_rows[slot], cols = shape->operand_cols[slot], width = cols + OPERAND_MARGIN;
    size_t count = (size_t)rows * (size_t)width;
    float *values = graph_alloc(&p->graph, count, sizeof *values);
    for (size_t i = 0; values && i < count; i++)
        values[i] = random_operand(p, shape, slot, i / (size_t)width);
    p->inputs[p->input_count++] = values;
    node *whole = graph_input(&p->graph, "operand", rows_of(shape, rows), width);
    return graph_slice_cols(&p->graph, whole, OPERAND_MARGIN, cols);
}

static void store_weight(dtype type, void *array, size_t index, float value)
{
    uint32_t bits = bits_from_float(value * 0x1p-112F); /* float16's exponent, in float32's place */
    if (type == DTYPE_F32)
        ((float *)array)[index] = value;
    else if (type == DTYPE_BF16)
        ((uint16_t *)array)[index] = bf16_from_float(value);
    else
        ((uint16_t *)array)[index] = (uint16_t)((bits >> 16 & 0x8000) | (bits >> 13 & 0x7FFF));
}

static const matrix *add_weights(probe *p, const node_shape *shape)
{
    bool gated = shape->activation == ACTIVATION_GATED_GELU;
    int rows = shape->cols * (gated ? 2 : 1), cols = shape->operand_cols[0];
    tensor *t = graph_alloc(&p->graph, 1, sizeof *t);
    void *values = graph_alloc(&p->graph, (size_t)rows * (size_t)cols, dtype_size((dtype)shape->type));
    if (!t || !values)
        return &p->graph.placeholder_matrix;
    *t = (tensor){.name = "probe", .type = (dtype)shape->type, .rank = 2, .shape = {rows, cols}, .memory = values};
    for (size_t i = 0; i < tensor_count(t); i++)
        store_weight(t->type, values, i, (float)((4 * random_uniform(&p->random) - 2) / sqrt(cols)));
    return graph_matrix(
        &p->graph,
        (matrix){
            .part_count = 1, .parts = {t}, .cols = cols, .gated = gated, .precision = (precision)shape->precision});
}

static const node *build_probe(probe *p, const node_shape *shape)
{
    node n = {.op = (opcode)shape->op,
              .rows = rows_of(shape, shape->rows),
              .cols = shape->cols,
              .activation = (activation)shape->activation,
              .precision = (precision)shape->precision,
              .head_size = shape->head_size,
              .block = shape->block};
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++)
        n.in[slot] = shape->operand_cols[slot] > 0 ? add_operand(p, shape, slot) : NULL;
    n.weights = n.op == OP_LINEAR ? add_weights(p, shape) : NULL;
    node *added = graph_append(&p->graph, n);
    graph_output(&p->graph, added);
    return added;
}

bool probe_compare(const float *got, const float *expected, size_t count, precision p, pirun_error *why)
{
    double largest = 1e-30, worst = 0;
    for (size_t i = 0; i < count; i++) {
        largest = fmax(largest, fabs((double)expected[i]));
        worst = isfinite(got[i]) ? fmax(worst, fabs((double)got[i] - expected[i])) : INFINITY;
        if (isinf(worst))
            break;
    }
    return worst <= probe_tolerance(p) * largest ||
           fail(why, PIRUN_DEVICE_ERROR, "its kernel gives wrong results (off by %.1e where values reach %.1e)", worst,
                largest);
}

static bool check_variants(probe *p, const node *n, device *d, const device *reference, pirun_error *why)
{
    size_t count = (size_t)extent_value(n->rows, p->graph.limits) * (size_t)n->cols;
    float *expected = graph_alloc(&p->graph, 3 * count, sizeof *expected);
    if (!graph_ok(&p->graph, why) || !d->info.backend->supports(d, n, why) ||
        !run_graph_once(&p->graph, reference, 0, p->inputs, &expected, why))
        return false;
    float *first = expected + count, *other = first + count;
    for (int variant = 0; variant < d->info.backend->variants(d, n); variant++) {
        float *got = variant == 0 ? first : other;
        if (!run_graph_once(&p->graph, d, variant, p->inputs, &got, why) ||
            !probe_compare(got, expected, count, n->precision, why))
            return false;
        if (!d->info.inexact_variants && memcmp(got, first, count * sizeof *got) != 0)
            return fail(why, PIRUN_DEVICE_ERROR, "the variants of its kernel round differently");
    }
    return true;
}

bool probe_run(const node_shape *shape, device *d, const device *reference, pirun_error *why)
{
    probe p = {.graph = {.limits = {2, 1}, .typical = {2, 1}},
               .random = {hash_bytes(HASH_START, shape, sizeof *shape)}};
    bool ok = check_variants(&p, build_probe(&p, shape), d, reference, why);
    graph_free(&p.graph);
    return ok;
}
