/* Policies whose MODEL is an ONNX file: one of pirun's exports, or one of OpenTau's with its checkpoint. */
#pragma once

#include "onnx/contract.h"
#include "onnx/outline.h"
#include "runner/parts.h"
#include "runner/runner.h"

enum { SOURCE_MAX_FILES = 2 };

typedef struct {
    const char *path;
    export_graph part;
    onnx_outline outline;
} onnx_source_file;

typedef struct onnx_source {
    onnx_source_file files[SOURCE_MAX_FILES]; /* the one that was named, and for a split export its step graph */
    int file_count;
    contract contract; /* only the ports that the files have */
    int batch;         /* or ONNX_ANY */
    bool own;          /* else OpenTau's */
    const char *family, *weights;
    int max_steps;         /* 0 unless it is split */
    const cJSON *warnings; /* those of its export, by code; may be NULL */
} onnx_source;

/* For a checkpoint that failed to open: if it is really an export's folder, the error names the file. Returns false. */
bool fail_naming_export(const char *folder, pirun_error *err);

/* read.c: fills the checkpoint, the tokenizer and the processor. */
const onnx_source *onnx_policy_read(policy_parts *parts, const char *path, pirun_error *err);

/* match.c: checks the files' ports against the recipe, and sets the source's contract and batch. */
bool onnx_match_contract(const recipe *r, onnx_source *source, pirun_error *err);

/* runner.c */
const runner *onnx_runner_open(policy_parts *parts, const onnx_source *source, pirun_error *err);

/* Refuses the settings that only ONNX models take. */
bool check_no_onnx_settings(const pirun_options *options, pirun_error *err);
