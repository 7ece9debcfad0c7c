/* A policy joins a checkpoint, the processing around the network, and a means of running that network. */
#pragma once

#include "runner/parts.h"
#include "runner/runner.h"

struct pirun_policy {
    policy_parts parts;
    const struct onnx_source *onnx; /* NULL for a checkpoint */
    const runner *runner;
    uint64_t fingerprint; /* 0 when inspecting */
    char *description;
};

/* Reads a checkpoint as far as the model, and compiles nothing. Close it with pirun_policy_close. */
pirun_policy *policy_read(const char *path, const pirun_options *options, bool inspecting, pirun_error *err);

/* context.c: for a queue, which logs the context's warnings with its own. */
void context_leave_logging(pirun_context *context);

/* native.c: compiles the model for a device. */
const runner *native_runner_open(policy_parts *parts, pirun_error *err);

/* fingerprint.c: a hash that is the same for every copy of a policy, whatever machine, device or precision runs it. */
bool policy_take_fingerprint(pirun_policy *policy, pirun_error *err);

/* describe.c: JSON for free(). */
char *policy_describe(const pirun_policy *policy, pirun_error *err);

/* describe.c: the checked recipe of such a description. */
recipe *recipe_from_description(const cJSON *description, arena *memory, pirun_error *err);
