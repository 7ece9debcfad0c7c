#include "graph/graph.h"

#include <stdarg.h>

const op_info OPS[OP_COUNT] = {
    [OP_INPUT] = {"input", 0, 0, false, false},
    [OP_CONSTANT] = {"constant", 0, 0, false, false},
    [OP_SLICE] = {"slice", 1, 1, false, false},
    [OP_EMBED] = {"embed", 1, 1, true, true},
    [OP_GATHER] = {"gather", 2, 2, true, false},
    [OP_CONCAT] = {"concat", 2, 2, true, false},
    [OP_LINEAR] = {"linear", 1, 7, true, false},
    [OP_LAYER_NORM] = {"layer_norm", 1, 3, true, false},
    [OP_RMS_NORM] = {"rms_norm", 1, 3, true, false},
    [OP_ROPE] = {"rope", 2, 2, true, false},
    [OP_ATTENTION] = {"attention", 4, 7, true, false},
    [OP_ADD] = {"add", 2, 2, true, false},
    [OP_MUL] = {"mul", 2, 2, true, false},
    [OP_GELU] = {"gelu", 1, 1, true, false},
    [OP_SILU] = {"silu", 1, 1, true, false},
};

void graph_free(graph *g)
{
    arena_free(&g->memory);
    *g = (graph){0};
}

bool graph_ok(const graph *g, pirun_error *err)
{
    if (g->failed)
        *err = g->error;
    return !g->failed;
}

void *graph_alloc(graph *g, size_t count, size_t size)
{
    void *memory = g->failed ? NULL : arena_alloc(&g->memory, count, size, &g->error);
    g->failed = !memory;
    return memory;
}

/* Returns a list of pointers with room for one more, or NULL. */
static void *grow(graph *g, void *list, int count)
{
    list = g->failed ? NULL : arena_grow(&g->memory, list, (size_t)count, sizeof(void *), &g->error);
    g->failed = !list;
    return list;
}

node *graph_append(graph *g, node n)
{
    g->failed = g->failed || !node_verify(&n, &g->error);
    node *added = graph_alloc(g, 1, sizeof *added);
    node **nodes = grow(g, g->nodes, g->count);
    if (!added || !nodes)
        return &g->placeholder;
    *added = n;
    added->id = g->count;
    added->stage = n.stage ? n.stage : g->stage;
    added->replacement = NULL;
    g->nodes = nodes;
    return nodes[g->count++] = added;
}

void graph_output(graph *g, node *n)
{
    node **outputs = grow(g, g->outputs, g->output_count);
    if (outputs) {
        g->outputs = outputs;
        outputs[g->output_count++] = n;
    }
}

node *graph_tap(graph *g, node *n, const char *format, ...)
{
    enum { LONGEST = 64 };
    char *name = graph_alloc(g, LONGEST, 1);
    va_list args;
    va_start(args, format);
    if (name)
        vsnprintf(name, LONGEST, format, args);
    va_end(args);
    n->tap = name;
    return n;
}

static bool same_matrix(const matrix *a, const matrix *b)
{
    bool same = a->part_count == b->part_count && a->first_col == b->first_col && a->cols == b->cols &&
                a->column_scale == b->column_scale && a->gated == b->gated && a->format == b->format;
    for (int i = 0; same && i < a->part_count; i++)
        same = a->parts[i] == b->parts[i];
    return same;
}

const matrix *graph_matrix(graph *g, matrix m)
{
    if (g->failed)
        return &g->placeholder_matrix;
    for (int i = 0; i < g->matrix_count; i++)
        if (same_matrix(g->matrices[i], &m))
            return g->matrices[i];
    matrix *added = graph_alloc(g, 1, sizeof *added);
    matrix **matrices = grow(g, g->matrices, g->matrix_count);
    if (!added || !matrices)
        return &g->placeholder_matrix;
    m.id = g->matrix_count;
    m.type = m.parts[0]->type;
    m.rows = 0;
    for (int i = 0; i < m.part_count; i++)
        m.rows += tensor_rows(m.parts[i]);
    *added = m;
    g->matrices = matrices;
    return matrices[g->matrix_count++] = added;
}

const matrix *graph_matrix_of(graph *g, const tensor *t)
{
    return graph_matrix(g, (matrix){.part_count = 1, .parts = {t}, .cols = tensor_cols(t)});
}

node *graph_input(graph *g, const char *name, extent rows, int cols)
{
    return graph_append(g, (node){.op = OP_INPUT, .name = name, .rows = rows, .cols = cols});
}

node *graph_constant(graph *g, const char *name, int rows, int cols, const float *data)
{
    return graph_append(g,
                        (node){.op = OP_CONSTANT, .name = name, .rows = {.fixed = rows}, .cols = cols, .data = data});
}

node *graph_filled(graph *g, int cols, float value)
{
    float *data = graph_alloc(g, (size_t)cols, sizeof *data);
    for (int i = 0; data && i < cols; i++)
        data[i] = value;
    return graph_constant(g, NULL, 1, cols, data);
}

node *graph_slice_rows(graph *g, node *x, int first, int count)
{
    node_attributes attr = {.type = x->attr.type, .first_row = first};
    return graph_append(g, (node){.op = OP_SLICE, .rows = {.fixed = count}, .cols = x->cols, .in = {x}, .attr = attr});
}

node *graph_slice_cols(graph *g, node *x, int first, int count)
{
    node_attributes attr = {.type = x->attr.type, .first_col = first};
    return graph_append(g, (node){.op = OP_SLICE, .rows = x->rows, .cols = count, .in = {x}, .attr = attr});
}

node *graph_embed(graph *g, const tensor *table, node *ids, float scale)
{
    return graph_append(g, (node){.op = OP_EMBED,
                                  .name = table->name,
                                  .rows = ids->rows,
                                  .cols = tensor_cols(table),
                                  .in = {ids},
                                  .table = table,
                                  .attr.scale = scale});
}

node *graph_gather(graph *g, node *table, node *indices)
{
    int cols = indices->cols * table->cols;
    return graph_append(g, (node){.op = OP_GATHER, .rows = indices->rows, .cols = cols, .in = {table, indices}});
}

node *graph_concat(graph *g, node *a, node *b)
{
    return graph_append(g,
                        (node){.op = OP_CONCAT, .rows = extent_sum(a->rows, b->rows), .cols = a->cols, .in = {a, b}});
}

node *graph_linear(graph *g, node *x, const matrix *weights, node *bias)
{
    const char *name = weights->part_count > 0 ? weights->parts[0]->name : NULL;
    return graph_append(g, (node){.op = OP_LINEAR,
                                  .name = name,
                                  .rows = x->rows,
                                  .cols = weights->rows,
                                  .in = {x, bias},
                                  .weights = weights});
}

static node *same_shape(graph *g, opcode op, node *x, node *second)
{
    return graph_append(g, (node){.op = op, .rows = x->rows, .cols = x->cols, .in = {x, second}});
}

node *graph_norm(graph *g, opcode op, node *x, node *gain, node *shift, float epsilon)
{
    return graph_append(
        g, (node){.op = op, .rows = x->rows, .cols = x->cols, .in = {x, gain, shift}, .attr.epsilon = epsilon});
}

node *graph_rope(graph *g, node *x, node *angles)
{
    return same_shape(g, OP_ROPE, x, angles);
}

node *graph_add(graph *g, node *a, node *b)
{
    return same_shape(g, OP_ADD, a, b);
}

node *graph_mul(graph *g, node *a, node *b)
{
    return same_shape(g, OP_MUL, a, b);
}

node *graph_silu(graph *g, node *x)
{
    return same_shape(g, OP_SILU, x, NULL);
}

node *graph_activation(graph *g, int activation, node *x)
{
    return same_shape(g, activation_op(activation), x, NULL);
}

node *graph_attention(graph *g, attention_inputs a)
{
    return graph_append(g, (node){.op = OP_ATTENTION,
                                  .rows = a.q->rows,
                                  .cols = a.q->cols,
                                  .in = {a.q, a.k, a.v, a.segments.table, a.past_k, a.past_v, a.mask},
                                  .attr = {.head_size = a.head_size,
                                           .causal = a.causal,
                                           .most_queries = a.segments.most_queries,
                                           .most_keys = a.segments.most_keys}});
}

bool reads_in_bf16(const node *n, int slot)
{
    switch (n->op) {
    case OP_LINEAR: return n->attr.precision == PRECISION_BF16 && slot == 0 && !n->attr.normed;
    case OP_ATTENTION:
        return n->attr.precision == PRECISION_BF16 && slot != ATTENTION_SEGMENTS && slot != ATTENTION_MASK;
    case OP_SLICE:
    case OP_GATHER: return n->attr.type == DTYPE_BF16 && slot == 0;
    case OP_CONCAT: return n->attr.type == DTYPE_BF16;
    default: return false;
    }
}

bool has_narrow_values(const node *n)
{
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++)
        if (n->in[slot] && n->in[slot]->attr.type != DTYPE_F32)
            return true;
    return n->attr.type != DTYPE_F32;
}
