/* Writes assembled models, with one weight in memory at a time. */
#pragma once

#include "base/log.h"
#include "onnx/export/builder.h"

enum { SAVE_MAX_FILES = 2 };

typedef struct {
    onnx_builder *b;
    const char *path;
} onnx_file;

/* No file is replaced until all are written, and two get the same EXPORT_PAIR. Weights go into a data file beside their
 * model past protobuf's limit of 2 GB, or always with `external_data`. */
bool onnx_save(const onnx_file *files, int count, bool external_data, const logger *log, pirun_error *err);
