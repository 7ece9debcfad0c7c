/* What a policy is made of before anything runs it. Runners and the exporter start from these. */
#pragma once

#include "model/model.h"
#include "settings/settings.h"

typedef struct {
    arena memory;
    pirun_options options;
    checkpoint checkpoint;
    guard_rules *guard;
    const tokenizer *tokenizer; /* NULL only when inspecting */
    processor *processor;       /* likewise */
    model model;                /* of an ONNX file, only the vocabulary is known */
} policy_parts;

/* Starts with the settings alone. `parts` is zeroed, must not move afterwards, and needs parts_close even on failure.
 */
bool parts_begin(policy_parts *parts, const char *path, const pirun_options *options, bool inspecting,
                 pirun_error *err);

/* Once `checkpoint` is open: reads the model's shape and the tokenizer, and opens the processing. */
bool parts_read_model(policy_parts *parts, pirun_error *err);

/* Once the recipe is settled: opens the guard, and if there is a tokenizer, the processor. */
bool parts_open_processing(policy_parts *parts, pirun_error *err);

void parts_close(policy_parts *parts);
