#pragma once

#include <cjson/cJSON.h>

/* Lists the "inputs" and "outputs" of an ONNX model. */
void print_onnx_ports(const cJSON *onnx);
