/* What runs a policy's network: a compiled program, or ONNX Runtime. */
#pragma once

#include "formats/json.h"
#include "process/process.h"

enum { MAX_STAGES = 8 };

typedef struct {
    int count;
    const char *names[MAX_STAGES];
    double seconds[MAX_STAGES];
} stage_times;

/* Adds to the stage of this name, which is appended if it is new. */
void stage_times_add(stage_times *times, const char *name, double seconds);

/* It is the first member of each kind's own struct. */
typedef struct runner runner;
struct runner {
    /* The most requests that one run takes. */
    int batch_limit;

    /* One caller's state. */
    void *(*open_session)(const runner *self, arena *memory, pirun_error *err);

    /* Refuses a request that `run` could not honour, so that it fails alone. May be NULL. */
    bool (*accepts)(const runner *self, const network_inputs *inputs, pirun_error *err);

    /* Returns the normalised chunks of `count` requests, one after another, dense and owned by the session. It may say
     * how its time divides into stages. */
    const float *(*run)(void *session, const network_inputs *const *inputs, int count, stage_times *times,
                        pirun_error *err);

    /* Adds its own fields to the policy's description. */
    void (*describe)(const runner *self, cJSON *into);

    /* NULL if its layers cannot be seen. */
    void *(*open_watched_session)(const runner *self, pirun_watch_fn *watch, void *user, arena *memory,
                                  pirun_error *err);
};

/* Adds the kinds of real-time chunking that a runner can do. */
void describe_rtc_modes(bool guided, bool trained, cJSON *into);
