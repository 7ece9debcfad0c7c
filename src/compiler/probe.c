#include "compiler/probe.h"

#include "base/random.h"
#include "compiler/made_up_segments.h"
#include "compiler/variants.h"

/* More than any kernel takes in one tile of rows or one step of keys, and than any slice of the depth. */
enum { PROBE_ROWS = 100, PROBE_DEPTH = 2080, PROBE_OUTPUTS = 64, PROBE_COLS = 1024, PROBE_KV_HEADS = 2 };
/* Two uneven segments of that many rows leave the longer one two steps of keys, or with the second number three. */
enum { PROBE_SEGMENTS = 2, PROBE_ATTENTION_ROWS = 112, PROBE_MANY_KEYS = 152 };
enum { PROBE_GATHERED = 3 }; /* rows side by side */
enum { OPERAND_MARGIN = 16 };

node_shape node_shape_of(const node *n, const int *variables)
{
    node_shape shape = {.op = (int)n->op, .rows = extent_value(n->rows, variables), .cols = n->cols, .attr = n->attr};
    if (n->weights) {
        shape.weight_type = (int)n->weights->type;
        shape.weight_format = (int)n->weights->format;
    }
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++) {
        if (!n->in[slot])
            continue;
        shape.operand_rows[slot] = extent_value(n->in[slot]->rows, variables);
        shape.operand_cols[slot] = n->in[slot]->cols;
        shape.operand_types[slot] = n->in[slot]->attr.type;
    }
    return shape;
}

/* As bytes, so that no new attribute can be left out. */
bool node_shape_equal(const node_shape *a, const node_shape *b)
{
    return memcmp((const char *)a, (const char *)b, sizeof *a) == 0;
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

static void shrink_attention(const node *n, node_shape *shape)
{
    int kv_heads = n->in[ATTENTION_K]->cols / n->attr.head_size;
    shape->rows = PROBE_ATTENTION_ROWS;
    shape->cols = n->cols / kv_heads * MIN(kv_heads, PROBE_KV_HEADS);
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++) {
        if (!n->in[slot])
            continue;
        shape->operand_rows[slot] = extent_equal(n->in[slot]->rows, n->rows) ? shape->rows : shape->rows + 1;
        if (slot != ATTENTION_SEGMENTS && slot != ATTENTION_MASK)
            shape->operand_cols[slot] = n->in[slot]->cols / kv_heads * MIN(kv_heads, PROBE_KV_HEADS);
    }
    if (n->attr.most_keys > PROBE_ATTENTION_ROWS && !n->in[ATTENTION_PAST_K] && !n->attr.causal)
        shape->operand_rows[ATTENTION_K] = shape->operand_rows[ATTENTION_V] = PROBE_MANY_KEYS;
    shape->operand_rows[ATTENTION_SEGMENTS] = PROBE_SEGMENTS;
    shape->attr.most_queries = shape->attr.most_keys = 0; /* they are sizes too, which follow from the probe's table */
}

static int probe_cols(const node *n, int cols)
{
    return n->op == OP_ROPE ? cols : shrink(cols, n->op == OP_LINEAR ? PROBE_OUTPUTS : PROBE_COLS);
}

/* One head is rotated, and one more is not, if the node has such. */
static void shrink_rotated(const node *n, node_shape *shape)
{
    int head = shrink(n->in[LINEAR_ANGLES]->cols, PROBE_OUTPUTS / 2);
    shape->operand_cols[LINEAR_ANGLES] = shape->attr.rotated_cols = head;
    shape->cols = n->attr.rotated_cols < n->cols ? 2 * head : head;
    shape->operand_cols[LINEAR_BIAS] = n->in[LINEAR_BIAS] ? shape->cols : 0;
}

static void shrink_linear(const node *n, node_shape *shape)
{
    shape->operand_cols[0] = shrink(n->in[0]->cols, PROBE_DEPTH);
    shape->operand_rows[LINEAR_BIAS] = n->in[LINEAR_BIAS] ? 1 : 0;
    for (int slot = LINEAR_NORM_GAIN; slot <= LINEAR_NORM_SHIFT; slot++) {
        shape->operand_rows[slot] = n->in[slot] ? 1 : 0;
        shape->operand_cols[slot] = n->in[slot] ? shape->operand_cols[0] : 0;
    }
    if (n->in[LINEAR_ANGLES])
        shrink_rotated(n, shape);
}

node_shape probe_shape(const node *n)
{
    node_shape shape = node_shape_of(n, (int[GRAPH_VARIABLES]){0});
    if (n->op == OP_ATTENTION) {
        shrink_attention(n, &shape);
        return shape;
    }
    shape.rows = extent_is_fixed(n->rows) ? MIN(ROUND_UP(n->rows.fixed, 2), PROBE_ROWS) : PROBE_ROWS;
    shape.cols = probe_cols(n, n->cols);
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++) {
        if (!n->in[slot])
            continue;
        shape.operand_rows[slot] = probe_rows(n->in[slot], n, shape.rows);
        shape.operand_cols[slot] = probe_cols(n, n->in[slot]->cols);
    }
    if (n->op == OP_LINEAR)
        shrink_linear(n, &shape);
    if (n->op == OP_GATHER) {
        shape.operand_cols[1] = MIN(n->in[1]->cols, PROBE_GATHERED);
        shape.cols = shape.operand_cols[0] * shape.operand_cols[1];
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
        return row % 3 == 1 ? 0 : 1; /* the first key may be all that a query sees */
    float value = (float)(4 * random_uniform(&p->random) - 2);
    return shape->attr.precision == PRECISION_BF16 ? near_bf16(value) : value;
}

/* Where the shape allows it, the row count depends on a variable, as most in a real graph do. */
static extent rows_of(const node_shape *shape, int rows)
{
    bool varies = rows == shape->rows && rows % 2 == 0 && shape->op != OP_CONCAT;
    return varies ? (extent){.per = {rows / 2}} : (extent){.fixed = rows};
}

static segment_sharing sharing_of(const node_shape *shape)
{
    return (segment_sharing){.queries = shape->rows,
                             .past_keys = shape->operand_rows[ATTENTION_PAST_K],
                             .own_keys = shape->operand_rows[ATTENTION_K],
                             .count = shape->operand_rows[ATTENTION_SEGMENTS],
                             .uneven = true};
}

static void write_segments(const node_shape *shape, float *table, int stride)
{
    segment_sharing sharing = sharing_of(shape);
    for (int i = 0; i < sharing.count; i++)
        segment_write(made_up_segment(&sharing, i), table + (size_t)i * (size_t)stride);
}

static void bound_segments(const node_shape *shape, node_attributes *attr)
{
    segment_sharing sharing = sharing_of(shape);
    for (int i = 0; i < sharing.count; i++) {
        segment s = made_up_segment(&sharing, i);
        attr->most_queries = MAX(attr->most_queries, s.queries);
        attr->most_keys = MAX(attr->most_keys, s.past_keys + s.own_keys);
    }
}

/* Operands are windows on wider inputs, so a kernel that ignores a stride or an offset is caught. */
static node *add_operand(probe *p, const node_shape *shape, int slot)
{
    dtype type = (dtype)shape->operand_types[slot];
    int rows = shape->operand_rows[slot], cols = shape->operand_cols[slot];
    int width = OPERAND_MARGIN + cols;
    size_t count = (size_t)rows * (size_t)width;
    float *values = graph_alloc(&p->graph, count, sizeof *values);
    for (size_t i = 0; values && i < count; i++)
        dtype_store(type, values, i, random_operand(p, shape, slot, i / (size_t)width));
    if (values && shape->op == OP_ATTENTION && slot == ATTENTION_SEGMENTS)
        write_segments(shape, values + OPERAND_MARGIN, width);
    p->inputs[p->input_count++] = values;

    node *whole = graph_input(&p->graph, "operand", rows_of(shape, rows), width);
    whole->attr.type = (int)type;
    return graph_slice_cols(&p->graph, whole, OPERAND_MARGIN, cols);
}

static const matrix *add_weights(probe *p, const node_shape *shape)
{
    dtype type = (dtype)shape->weight_type;
    int rows = shape->cols * (shape->attr.gated ? 2 : 1), cols = shape->operand_cols[0];
    tensor *t = graph_alloc(&p->graph, 1, sizeof *t);
    void *values = graph_alloc(&p->graph, (size_t)rows * (size_t)cols, dtype_size(type));
    if (!t || !values)
        return &p->graph.placeholder_matrix;
    *t = (tensor){.name = "probe", .type = type, .rank = 2, .shape = {rows, cols}, .memory = values};
    for (size_t i = 0; i < tensor_count(t); i++)
        dtype_store(type, values, i, (float)((4 * random_uniform(&p->random) - 2) / sqrt(cols)));
    matrix m = {.part_count = 1,
                .parts = {t},
                .cols = cols,
                .gated = shape->attr.gated,
                .format = (weight_format)shape->weight_format};
    return graph_matrix(&p->graph, m);
}

static const node *build_probe(probe *p, const node_shape *shape)
{
    node n = {.op = (opcode)shape->op, .rows = rows_of(shape, shape->rows), .cols = shape->cols, .attr = shape->attr};
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++)
        n.in[slot] = shape->operand_cols[slot] > 0 ? add_operand(p, shape, slot) : NULL;
    if (n.op == OP_LINEAR)
        n.weights = add_weights(p, shape);
    if (n.op == OP_ATTENTION)
        bound_segments(shape, &n.attr);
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

bool probe_run(const node_shape *shape, device *d, const device *reference, pirun_error *why)
{
    probe p = {.graph = {.limits = {2, [GRAPH_BATCH] = 1}, .typical = {2, [GRAPH_BATCH] = 1}},
               .random = {hash_bytes(HASH_START, shape, sizeof *shape)}};
    bool ok = variants_check(&p.graph, build_probe(&p, shape), p.inputs, d, reference, why);
    graph_free(&p.graph);
    return ok;
}
