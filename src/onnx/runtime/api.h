/* The few entries of ONNX Runtime's C API that pirun uses, found at run time. */
#pragma once

#include "base/text.h"

#include <stdint.h>

/* All of its objects are opaque. A call returns NULL, or a status that ort_ok releases. */
typedef struct ort_status ort_status;
typedef struct ort_environment ort_environment;
typedef struct ort_options ort_options;
typedef struct ort_session ort_session;
typedef struct ort_memory_info ort_memory_info;
typedef struct ort_value ort_value;

typedef void ort_log_fn(void *user, int severity, const char *category, const char *id, const char *where,
                        const char *message);

enum { ORT_LOG_FATAL = 4, ORT_DEVICE_ALLOCATOR = 0, ORT_DEFAULT_MEMORY = 0 };

/* A provider that is not added by name has an object for its options. */
typedef struct {
    ort_status *(*create)(void **settings);
    ort_status *(*update)(void *settings, const char *const *keys, const char *const *values, size_t count);
    ort_status *(*append)(ort_options *options, const void *settings);
    void (*release)(void *settings);
} ort_provider_calls;

enum { ORT_BY_NAME, ORT_CUDA, ORT_TENSORRT, ORT_ROCM, ORT_PROVIDER_KINDS };

typedef struct {
    text version, path;

    const char *(*status_message)(const ort_status *status);
    void (*release_status)(ort_status *status);

    ort_status *(*create_environment)(ort_log_fn *log, void *user, int level, const char *id, ort_environment **out);
    void (*release_environment)(void *environment);

    ort_status *(*create_options)(ort_options **out);
    ort_status *(*set_threads)(ort_options *options, int threads);
    ort_status *(*disable_memory_pattern)(ort_options *options);
    void (*release_options)(void *options);

    ort_status *(*list_providers)(char ***names, int *count);
    ort_status *(*release_provider_list)(char **names, int count);
    ort_status *(*append_provider)(ort_options *options, const char *name, const char *const *keys,
                                   const char *const *values, size_t count);
    ort_provider_calls providers[ORT_PROVIDER_KINDS];

    ort_status *(*create_session)(const ort_environment *environment, const char *path, const ort_options *options,
                                  ort_session **out);
    ort_status *(*run)(ort_session *session, const void *run_options, const char *const *input_names,
                       ort_value *const *inputs, size_t input_count, const char *const *output_names,
                       size_t output_count, ort_value **outputs);
    void (*release_session)(void *session);

    ort_status *(*create_memory_info)(int allocator, int memory, ort_memory_info **out);
    void (*release_memory_info)(void *info);
    ort_status *(*wrap_tensor)(const ort_memory_info *info, void *data, size_t size, const int64_t *shape, size_t rank,
                               int type, ort_value **out);
    void (*release_value)(void *value);
} ort_api;

/* Looks at `place` (the library, or a folder that leads to it) or else $PIRUN_ONNXRUNTIME. Without either it tries the
 * system's library, then pip's packages. The library is never closed. One that may upload usage data is
 * refused, unless $ORT_DISABLE_TELEMETRY says whether it should. */
bool ort_api_open(const char *place, ort_api *api, pirun_error *err);

bool ort_ok(const ort_api *api, ort_status *status, pirun_status code, pirun_error *err);
