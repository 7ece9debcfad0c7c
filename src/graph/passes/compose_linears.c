/* B (A x + a) + b becomes (B A) x + (B a + b) where that is less work. Both must be float32: a product stored in 16
 * bits would be rounded a second time. */
#include "graph/pass.h"

/* Flow steps repeat the same pair, which is multiplied only once. */
typedef struct {
    const matrix *inner, *outer, *product;
} last_pair;

static float *read_whole(graph *g, const matrix *m)
{
    float *values = graph_alloc(g, (size_t)m->rows * (size_t)m->cols, sizeof *values);
    matrix_reader reader;
    g->failed = !values || !matrix_open(m, &reader, &g->error);
    if (g->failed)
        return NULL;
    for (int row = 0; row < m->rows; row++)
        matrix_read(&reader, row, 0, m->cols, values + (size_t)row * (size_t)m->cols);
    matrix_close(&reader);
    return values;
}

static const matrix *multiply(graph *g, const matrix *outer, const matrix *inner)
{
    const float *b = read_whole(g, outer), *a = read_whole(g, inner);
    size_t rows = (size_t)outer->rows, depth = (size_t)outer->cols, cols = (size_t)inner->cols;
    float *values = graph_alloc(g, rows * cols, sizeof *values);
    tensor *product = graph_alloc(g, 1, sizeof *product);
    if (!a || !b || !values || !product)
        return &g->placeholder_matrix;
    for (size_t i = 0; i < rows * cols; i++) {
        double sum = 0;
        for (size_t k = 0; k < depth; k++)
            sum += (double)b[i / cols * depth + k] * a[k * cols + i % cols];
        values[i] = (float)sum;
    }
    *product =
        (tensor){.name = outer->parts[0]->name, .rank = 2, .shape = {outer->rows, inner->cols}, .memory = values};
    matrix composed = {.part_count = 1, .parts = {product}, .cols = inner->cols};
    composed.sensitive = outer->sensitive || inner->sensitive;
    composed.needs_16_bits = outer->needs_16_bits || inner->needs_16_bits;
    return graph_matrix(g, composed);
}

static bool worth_composing(const matrix *outer, const matrix *inner)
{
    int64_t apart = (int64_t)inner->rows * (inner->cols + outer->rows), together = (int64_t)outer->rows * inner->cols;
    return outer->type == DTYPE_F32 && inner->type == DTYPE_F32 && together < apart;
}

static node *visit(graph *g, node *n, void *state)
{
    last_pair *last = state;
    node *inner = n->in[0];
    if (!is_plain_linear(n) || !is_plain_linear(inner) || inner->uses != 1 || inner->tap ||
        !worth_composing(n->weights, inner->weights))
        return NULL;
    if (last->inner != inner->weights || last->outer != n->weights)
        *last = (last_pair){inner->weights, n->weights, multiply(g, n->weights, inner->weights)};
    node *bias = n->in[LINEAR_BIAS];
    if (inner->in[LINEAR_BIAS])
        bias = graph_linear(g, inner->in[LINEAR_BIAS], n->weights, bias);
    return graph_linear(g, inner->in[0], last->product, bias);
}

void compose_linears(graph *g, const pass_target *target)
{
    (void)target;
    graph_rewrite(g, visit, &(last_pair){0});
}
