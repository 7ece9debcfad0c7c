/* From an export's inputs to those of the model's graph. */
#pragma once

#include "model/model.h"
#include "onnx/contract.h"
#include "onnx/export/builder.h"

/* In the form that lower.h describes. `variables` are the graph's limits. */
onnx_value onnx_supply_input(onnx_builder *b, const model *m, const contract *c, const int *variables,
                             const model_input *input);
