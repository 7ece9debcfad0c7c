/* What goes into an export, from the settings that start with "export_". */
#pragma once

#include "onnx/contract.h"
#include "runner/parts.h"

typedef struct {
    text cameras_left_out;
    bool leaves_out[CONTRACT_PORTS];
    dtype weights;
    int batch; /* or ONNX_ANY */
} export_choices;

/* Also fits the policy's recipe and model to them. */
bool export_choose(policy_parts *p, export_choices *choices, pirun_error *err);
