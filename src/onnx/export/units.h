/* From the network's chunk to actions in robot units. */
#pragma once

#include "onnx/contract.h"
#include "onnx/export/builder.h"

/* Gives the last node, which is not yet added. `chunk` is [requests, rows, cols], and `robot_state` is the input that
 * deltas are added to, or NULL. */
onnx_node onnx_robot_units(onnx_builder *b, const recipe *r, onnx_value chunk, onnx_value robot_state);
