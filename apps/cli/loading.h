/* From the command line to a policy. */
#pragma once

#include "cli/arguments.h"

#include <cjson/cJSON.h>

/* Each flag in these groups is a setting of pirun_options_set, so a new setting needs only a line in its group and
 * one in flag_names.c. */
extern const flag_group loading_flags, running_flags, batch_flags;

bool flag_is_setting(const flag *f);

/* Options that have the settings given, and report to the console. They are freed with the arena. */
pirun_options *options_from_flags(const arguments *args, arena *memory, pirun_error *err);

/* A policy with one context. It closes with the arena. */
typedef struct {
    pirun_policy *policy;
    pirun_context *context;
    const cJSON *description; /* pirun_policy_describe's */
    int horizon, action_width;
    float *actions; /* of the last call */
    double load_ms;
} loaded_policy;

bool policy_load(const char *model, const pirun_options *options, arena *memory, loaded_policy *loaded,
                 pirun_error *err);

static inline size_t policy_chunk_floats(const loaded_policy *loaded)
{
    return (size_t)loaded->horizon * (size_t)loaded->action_width;
}

/* Fills `actions`. */
bool policy_run(const loaded_policy *loaded, const pirun_request *request, pirun_error *err);

/* Parses JSON that the library returned, with flags for the settings in its sentences, and frees the text. */
const cJSON *adopt_json(char *json, arena *memory, pirun_error *err);
