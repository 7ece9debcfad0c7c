/* Policies whose MODEL is an ONNX file: one of pirun's exports, or one of OpenTau's with its checkpoint. */
#pragma once

#include "onnx/contract.h"
#include "onnx/outline.h"
#include "runner/parts.h"
#include "runner/runner.h"

typedef struct onnx_source {
    const char *path;
    onnx_outline outline;
    contract contract; /* only the ports that the file has */
    bool own;          /* else OpenTau's */
    const char *family;
    const cJSON *warnings; /* those of its export, by code; may be NULL */
} onnx_source;

/* For a checkpoint that failed to open: if it is really an export's folder, the error names the file. Returns false. */
bool fail_naming_export(const char *folder, pirun_error *err);

/* read.c: fills the checkpoint, the tokenizer and the processor. */
const onnx_source *onnx_policy_read(policy_parts *parts, const char *path, pirun_error *err);

/* runner.c */
const runner *onnx_runner_open(policy_parts *parts, const onnx_source *source, pirun_error *err);

/* Refuses the settings that only ONNX models take. */
bool check_no_onnx_settings(const pirun_options *options, pirun_error *err);
