/* Writes a graph's nodes as ONNX operators, with its variables at their limits. */
#pragma once

#include "graph/graph.h"
#include "onnx/export/builder.h"

/* Supplies an input of the graph: float32 [rows, cols] or, if it is used as indices, integers [rows]. */
typedef onnx_value onnx_input_fn(void *user, const node *input);

/* The graph has been through graph_optimize_portable. Returns its first output, as [rows, cols]. */
onnx_value onnx_lower(onnx_builder *b, const graph *g, onnx_input_fn *input, void *user);
