/* Attention as plain ONNX operators. */
#pragma once

#include "graph/graph.h"
#include "onnx/export/builder.h"

/* The node's table of segments is a constant. `operands` has the values of the others, by slot. */
onnx_value onnx_attention(onnx_builder *b, const node *n, const onnx_value *operands, const int *variables);
