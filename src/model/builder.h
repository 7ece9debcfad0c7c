/* What all layers share while they are built. Like the graph's own builder, it keeps its first error. */
#pragma once

#include "model/model.h"

typedef struct {
    graph *g;
    model *model;
} builder;

/* Marks the graph as failed, unless it has failed already. */
#define builder_fail(b, ...) ((b)->g->failed = (b)->g->failed || !fail(&(b)->g->error, __VA_ARGS__))

typedef struct {
    const matrix *weights;
    node *bias;
} dense;

static inline node *apply(builder *b, dense layer, node *x)
{
    return graph_linear(b->g, x, layer.weights, layer.bias);
}

/* ---- weights.c: each `take` finds the tensor `scope` + `name`, checks its shape and marks it as used ---- */

const tensor *take_tensor(builder *b, const char *scope, const char *name, int rank, const int *shape);

/* A vector (`rows` 0) or a table, plus `offset`. */
node *take_constant(builder *b, const char *scope, const char *name, int rows, int cols, float offset);

const matrix *take_matrix(builder *b, const char *scope, const char *name, int rows, int cols);
dense take_dense(builder *b, const char *scope, const char *name, int rows, int cols);

/* The same layer, marked to stay in float32. */
dense sensitive(builder *b, dense layer);

/* For matrices that are much of the work and little of the error, as docs/precision.md measures. */
void allow_8_bits(builder *b, const matrix *weights);

/* A layer outside the towers, which is small and so stays in float32. */
dense take_outer(builder *b, const char *name, int rows, int cols);

/* Rows of the token table, times `scale`. */
node *embed_tokens(builder *b, const char *scope, node *ids, float scale);
node *embed_fixed_tokens(builder *b, const char *scope, token_list tokens, float scale);

bool has_tensor(const tensor_set *weights, const char *name);

/* The size of a tensor's axis. The builder checks the rest of its shape later. */
bool read_size(const tensor_set *weights, const char *scope, const char *name, int axis, int *size, pirun_error *err);

/* Whether any tensor's name starts so. */
bool has_scope(const tensor_set *weights, const char *scope);

/* Goes by the largest index after `prefix`, so that a layer missing in between is reported as such. */
int count_layers(const tensor_set *weights, const char *prefix);

/* ---- inputs.c ---- */

/* An input of one of the kinds up to INPUT_SCHEDULE, which need no more description. */
node *declare_input(builder *b, input_kind kind);

node *declare_positions(builder *b, const char *name, extent before, extent rows);

/* NULL unless shapes are fixed. */
node *declare_mask(builder *b, extent rows);

/* `layout` has a name, its rows and columns, and the function that writes them. */
node *declare_layout(builder *b, model_input layout);

/* `count` equal segments, such as one for each camera or for each request. */
segment_table declare_segments(builder *b, const char *name, extent count, attention_rows rows);

/* Joins values so that each request has its rows of the first, then of the second, and so on. */
typedef struct {
    int count;
    node *order; /* NULL where there is only one request */
} joiner;

/* It serves any values with the same rows as these. */
joiner declare_joiner(builder *b, const char *name, node *const *values, int count);

/* The same in an order of the caller's. `order` is a layout, whose function finds the rows with turn_joined_row. */
joiner declare_ordered_joiner(builder *b, model_input order, node *const *values, int count);

/* Where the request's rows of a value start among the joined ones. */
int turn_joined_row(const layout_turn *t, int value);

node *join_rows(builder *b, joiner j, node *const *values);

static inline extent per_request(int rows)
{
    return (extent){.per[MODEL_REQUESTS] = rows};
}

static inline extent per_camera(int rows)
{
    return (extent){.per[MODEL_CAMERAS] = rows};
}

/* Without a visual memory, a camera has one frame. */
static inline extent per_frame(const model *m, int rows)
{
    return m->recipe->memory.images ? (extent){.per[MODEL_FRAMES] = rows} : per_camera(rows);
}

/* The most of these rows that one request can have. */
int most_in_a_request(const builder *b, extent rows);
