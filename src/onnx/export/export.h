/* From a checkpoint to an ONNX file that carries its recipe and tokenizer. */
#pragma once

#include "runner/parts.h"

/* Changes the parts' recipe to that of the export. Unless `json` is NULL it receives a summary, for free(). */
bool onnx_export(policy_parts *parts, const char *output, char **json, pirun_error *err);
