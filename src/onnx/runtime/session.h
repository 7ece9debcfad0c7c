/* A model loaded in ONNX Runtime. */
#pragma once

#include "base/log.h"
#include "onnx/outline.h"
#include "onnx/runtime/providers.h"

#include <pthread.h>

typedef struct {
    const char *library;                      /* see ort_api_open */
    const char *providers, *provider_options; /* see providers_parse */
    int threads;                              /* 0 for all that the process may use */
    bool strict;                              /* a fallback is an error */
    bool plan_only;                           /* choose the providers, but load nothing; the result cannot run */
    bool optional_inputs;                     /* the model has some */
    const onnx_outline *outline;
    const logger *log;
} onnx_settings;

typedef struct {
    ort_api api;
    ort_environment *environment;
    ort_memory_info *host;
    ort_session *session;
    pthread_mutex_t *turn; /* not every provider allows several runs at once */
    const provider *used[MAX_PROVIDERS];
    int used_count; /* the last is the CPU */
    int threads;
    bool fixes_defaults;       /* a provider may ignore what is given for an optional input */
    const input_file **mapped; /* data files that it may still read, and that must therefore not change */
    int mapped_count;
} onnx_session;

/* It closes with the arena. */
bool onnx_session_open(const char *path, const onnx_settings *settings, arena *memory, onnx_session *s,
                       pirun_error *err);

enum { ONNX_MAX_BOUND = 32 };

/* One caller's buffers, as ONNX Runtime sees them. The last one bound is the output. */
typedef struct {
    const char *names[ONNX_MAX_BOUND];
    ort_value *values[ONNX_MAX_BOUND];
    int count;
} onnx_bindings;

/* The port's shape is fixed, and `buffer` has room for it. */
bool onnx_bind(const onnx_session *s, const onnx_port *port, void *buffer, arena *memory, onnx_bindings *bound,
               pirun_error *err);

bool onnx_session_run(const onnx_session *s, onnx_bindings *bound, pirun_error *err);
