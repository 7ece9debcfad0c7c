/* A policy's network as an ONNX graph: from the contract's inputs, through the model's graph, to its outputs. */
#pragma once

#include "model/model.h"
#include "onnx/contract.h"
#include "onnx/export/builder.h"

/* `g` is the model's masked graph, after graph_optimize_portable. The builder borrows its weights. */
void onnx_network(onnx_builder *b, const model *m, const graph *g, const contract *c);
