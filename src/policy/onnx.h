/* Policies whose MODEL is an ONNX file: one of pirun's exports, or one of OpenTau's with its checkpoint. */
#pragma once

#include "onnx/contract.h"
#include "onnx/outline.h"
#include "policy/policy.h"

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

/* onnx_read.c: fills the policy's checkpoint, tokenizer, processor and `onnx`. */
bool onnx_policy_read(pirun_policy *policy, const char *path, pirun_error *err);

/* Adds the file's size, data files, inputs and outputs. */
void onnx_describe(const onnx_outline *outline, cJSON *into);

/* onnx_runner.c */
const runner *onnx_runner_open(pirun_policy *policy, pirun_error *err);

/* Refuses the settings that only ONNX models take. */
bool check_no_onnx_settings(const pirun_options *options, pirun_error *err);
