/* A policy joins a checkpoint, the processing around the network, and a means of running that network. */
#pragma once

#include "model/model.h"
#include "policy/settings.h"

enum { MAX_STAGES = 8 };

typedef struct {
    int count;
    const char *names[MAX_STAGES];
    double seconds[MAX_STAGES];
} stage_times;

/* Adds to the stage of this name, which is appended if it is new. */
void stage_times_add(stage_times *times, const char *name, double seconds);

/* What runs the network. It is the first member of each kind's own struct. */
typedef struct runner runner;
struct runner {
    /* One caller's state. */
    void *(*open_session)(const runner *self, arena *memory, pirun_error *err);
    /* Returns the normalised chunk, dense and owned by the session. It may say how its time divides into stages. */
    const float *(*run)(void *session, const network_inputs *inputs, stage_times *times, pirun_error *err);
    /* Adds its own fields to the policy's description. */
    void (*describe)(const runner *self, cJSON *into);
    /* NULL if its layers cannot be seen. */
    void *(*open_watched_session)(const runner *self, pirun_watch_fn *watch, void *user, arena *memory,
                                  pirun_error *err);
};

struct pirun_policy {
    arena memory;
    pirun_options options;
    checkpoint checkpoint;
    guard_rules *guard;
    const tokenizer *tokenizer; /* NULL only when inspecting */
    processor *processor;       /* likewise */
    model model;
    const struct onnx_source *onnx; /* NULL for a checkpoint; else `model` is not for use */
    const runner *runner;
    uint64_t fingerprint; /* 0 when inspecting */
    char *description;
};

/* Reads a checkpoint as far as the model, and compiles nothing. Close it with pirun_policy_close. */
pirun_policy *policy_read(const char *path, const pirun_options *options, bool inspecting, pirun_error *err);

/* Once the checkpoint's recipe is settled: opens the guard, and if there is a tokenizer, the processor. */
bool policy_open_processing(pirun_policy *policy, pirun_error *err);

/* context.c: for a queue, which logs the context's warnings with its own. */
void context_leave_logging(pirun_context *context);

/* native.c: compiles the model for a device. */
const runner *native_runner_open(pirun_policy *policy, pirun_error *err);

/* fingerprint.c: a hash that is the same for every copy of a policy, whatever machine, device or precision runs it. */
bool policy_take_fingerprint(pirun_policy *policy, pirun_error *err);

/* describe.c: JSON for free(). */
char *policy_describe(const pirun_policy *policy, pirun_error *err);

/* For runners: adds the kinds of real-time chunking that they can do. */
void describe_rtc_modes(bool guided, bool trained, cJSON *into);

/* Text for free(). NULL for `json` counts as a lack of memory. */
char *print_and_delete(cJSON *json, pirun_error *err);
