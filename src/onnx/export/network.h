/* A policy's network as an ONNX graph: from the contract's inputs, through the model's graph, to its outputs. */
#pragma once

#include "model/model.h"
#include "onnx/contract.h"
#include "onnx/export/builder.h"

/* What each node of the model's graph is, by its id. */
typedef struct {
    const model *model;
    const graph *g;
    bool *batched;              /* each request has its own value */
    bool *per_step;             /* it depends on the flow, and not on the observation alone */
    bool *cached;               /* it does not, but one that does reads it */
    int cache_rows, cache_cols; /* of those side by side, for each request */
} network_plan;

/* `g` is the model's masked graph, after graph_optimize_portable. The plan lives as long as that. */
bool onnx_plan_network(const model *m, graph *g, network_plan *plan, pirun_error *err);

/* The builder borrows the graph's weights, and the contract. */
void onnx_network(onnx_builder *b, const network_plan *plan, const contract *c, export_graph part);
