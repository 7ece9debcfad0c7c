/* Writes a graph's nodes as ONNX operators. The graph is of one request, with its variables at their limits, and has
 * been through graph_optimize_portable.
 *
 * A value is [requests x rows, cols], or [rows, cols] if all requests share it. It is float32, except that an input
 * which is used as indices is a list of integers. */
#pragma once

#include "graph/graph.h"
#include "onnx/export/builder.h"

typedef struct {
    onnx_builder *b;
    const graph *g;
    onnx_value *values;  /* by node id; constants need none */
    const bool *batched; /* by node id: each request has its own */
} lowering;

/* For a node that is no input and no constant, once its operands have values. */
onnx_value onnx_lower(const lowering *l, const node *n);
