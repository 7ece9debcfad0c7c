/* What an ONNX file says of itself, read without a runtime and without its weights. */
#pragma once

#include "formats/json.h"
#include "onnx/schema.h"

enum { OUTLINE_MAX_PORTS = 64, OUTLINE_MAX_DATA_FILES = 4096 };

typedef struct {
    const char *name; /* relative to the model's folder, and inside it */
    size_t size;      /* the least that it must have */
} onnx_data_file;

typedef struct {
    onnx_port inputs[OUTLINE_MAX_PORTS], outputs[OUTLINE_MAX_PORTS]; /* a size that is not fixed is ONNX_ANY */
    int input_count, output_count;
    onnx_data_file *data_files;
    int data_file_count;
    bytes about, recipe, tokenizer, pair; /* pirun's metadata; `data` is NULL for what is absent */
    size_t size;                          /* of the model and its data files, if it was read from a path */
} onnx_outline;

/* The result lives as long as the arena. */
bool onnx_outline_parse(bytes model, arena *memory, onnx_outline *outline, pirun_error *err);

/* Also checks that the data files are there. Errors name the path. */
bool onnx_outline_read(const char *path, arena *memory, onnx_outline *outline, pirun_error *err);

/* The input or output of this name, or NULL. */
const onnx_port *onnx_outline_port(const onnx_outline *outline, const char *name);

/* Whether they are the two files of one split export. */
bool onnx_outlines_pair(const onnx_outline *a, const onnx_outline *b);

/* "float32 [1, 50, 32]" */
text onnx_port_text(const onnx_port *port);

/* Adds the file's size, data files, inputs and outputs. */
void onnx_describe(const onnx_outline *outline, cJSON *into);
