/* What a flow step knows of its time. A step graph looks that up from its inputs `step` and `steps`, in tables of every
 * pair of them: the time's sines need more digits than a runtime that computes in 16 bits would keep. */
#pragma once

#include "model/model.h"
#include "onnx/contract.h"
#include "onnx/export/builder.h"

/* The most steps that a step graph can take. */
int schedule_most_steps(const recipe_sampling *sampling);

/* INPUT_TIME and INPUT_SCHEDULE. For a step that does not exist, the second makes the actions NaN. */
onnx_value schedule_time_embedding(onnx_builder *b, const model *m, const onnx_port *ports);
onnx_value schedule_time_and_length(onnx_builder *b, const model *m, const onnx_port *ports);

/* A column with guidance's gain at each step of the graph, whether it has one or all. */
onnx_value schedule_gains(onnx_builder *b, const model *m, const onnx_port *ports);
