#pragma once

#include "base/log.h"
#include "onnx/export/builder.h"

/* Writes the model, reading one weight at a time. The weights go into a file beside it if `external_data` is set, or
 * if the model would pass protobuf's limit of 2 GB. */
bool onnx_save(onnx_builder *b, const char *path, bool external_data, const logger *log, pirun_error *err);
