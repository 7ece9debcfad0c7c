/* Assembles an ONNX model. It keeps its first error and ignores later calls, so a caller checks once, at the end.
 *
 * Asking twice for the same node, constant or weight gives the same value, so nothing is stored or computed twice.
 */
#pragma once

#include "formats/protobuf.h"
#include "graph/matrix.h"
#include "onnx/schema.h"

/* Values are known by their names. */
typedef const char *onnx_value;

/* An initializer whose values are read only when the file is written. */
typedef struct {
    const char *name;
    onnx_shape shape;
    dtype type;
    const matrix *view;  /* its values are these, */
    const tensor *whole; /* or else these */
} onnx_weight;

static inline onnx_type onnx_type_of(dtype type)
{
    return type == DTYPE_F32 ? ONNX_FLOAT : type == DTYPE_F16 ? ONNX_FLOAT16 : ONNX_BFLOAT16;
}

enum { ONNX_BUCKETS = 4096, ONNX_MAX_OPERANDS = 16 };

/* Start with a zeroed one, which must not move. Free it with arena_free(&b->memory). */
typedef struct {
    arena memory;
    wire_message graph;    /* its fields, all but the weights */
    wire_message metadata; /* fields of the model */
    onnx_weight *weights;
    int weight_count, serial;
    dtype weight_type;      /* of matrices and tables; all else is float32 */
    const onnx_port *batch; /* an input whose first axis counts the requests */
    const char *stage;      /* starts the names of new nodes */
    struct onnx_entry *known[ONNX_BUCKETS];
    bool failed;
    pirun_error error;
} onnx_builder;

void onnx_begin(onnx_builder *b);
bool onnx_ok(const onnx_builder *b, pirun_error *err);

/* Memory that lives as long as the builder, or NULL after marking it as failed. */
void *onnx_alloc(onnx_builder *b, size_t count, size_t size);

/* An empty message in the builder's memory. */
wire_message onnx_message(onnx_builder *b);

/* These serve save.c too. */
wire_message onnx_tensor_head(onnx_builder *b, const char *name, onnx_type type, onnx_shape shape);
void onnx_put_entry(wire_message *into, int number, const char *key, const char *value);

typedef struct {
    const char *op;
    onnx_value in[ONNX_MAX_OPERANDS];
    const char *attribute; /* may be NULL. Its value is `list` if that has a rank, else `real` if that is not 0 */
    int64_t integer;
    onnx_shape list;
    float real;
    const char *name; /* of its result; NULL for a serial one */
} onnx_node;

onnx_value onnx_add(onnx_builder *b, onnx_node n);

#define onnx_op(b, operator, ...) onnx_add(b, (onnx_node){operator, {__VA_ARGS__}})

onnx_value onnx_cast(onnx_builder *b, onnx_value x, onnx_type type);
onnx_value onnx_concat(onnx_builder *b, onnx_value first, onnx_value second, int axis);
onnx_value onnx_reshape(onnx_builder *b, onnx_value x, onnx_shape shape);
onnx_value onnx_slice(onnx_builder *b, onnx_value x, int axis, int first, int count);
onnx_value onnx_transpose(onnx_builder *b, onnx_value x, onnx_shape order);

/* [rows, cols] for each request, one after another, as [requests, rows, cols]; and the way back. A value that all
 * requests share counts as one request's. */
onnx_value onnx_by_request(onnx_builder *b, onnx_value x, int rows, int cols);
onnx_value onnx_flatten(onnx_builder *b, onnx_value x, int cols);

/* Adds zeros before and after, along one axis of a value that has `rank`. */
onnx_value onnx_pad(onnx_builder *b, onnx_value x, int rank, int axis, int before, int after);

/* Repeats a shared value of two or three axes, to give [requests, rows, cols]. */
onnx_value onnx_for_each_request(onnx_builder *b, onnx_value x);

/* Broadcasts `x` against that shape. */
onnx_value onnx_expand(onnx_builder *b, onnx_value x, onnx_shape shape);

/* These copy the data. `label` may be NULL. */
onnx_value onnx_constant(onnx_builder *b, const char *label, onnx_type type, onnx_shape shape, const void *data);
onnx_value onnx_scalar(onnx_builder *b, float value);

/* first, first + step, ... as int32. */
onnx_value onnx_series(onnx_builder *b, onnx_shape shape, int first, int step);

/* These borrow it, and have the builder's weight_type. A matrix is [outputs, inputs]. */
onnx_value onnx_matrix(onnx_builder *b, const matrix *m);
onnx_value onnx_table(onnx_builder *b, const tensor *t);

/* From that type to float32. */
onnx_value onnx_widen(onnx_builder *b, onnx_value weights);

void onnx_input(onnx_builder *b, const onnx_port *port);

/* `last` computes it, and takes the port's name. With a node more that does nothing, OpenVINO would list the output
 * under the name of the one before. */
void onnx_output(onnx_builder *b, const onnx_port *port, onnx_node last);

/* For a value that has the port's name already. Callers get the outputs in the order in which they are declared. */
void onnx_declare_output(onnx_builder *b, const onnx_port *port);

void onnx_metadata(onnx_builder *b, const char *key, const char *value);
