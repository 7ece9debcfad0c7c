/* The ONNX Runtime at $MOCK_REAL, made to seem to have the CUDA and Core ML providers. It prints what they are told.
 * $MOCK_FAIL names the provider that cannot be added, or is "session" to fail the loading of a model on either,
 * or "CoreML session" on that one alone. $MOCK_VERSION replaces its version. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    void *const *(*table)(uint32_t version);
    const char *(*version)(void);
} api_base;

enum { ENTRIES = 259, CREATE_STATUS = 0, CREATE_SESSION = 7, LIST = 125, RELEASE_LIST, APPEND_BY_NAME = 216 };
enum { CREATE_ENVIRONMENT = 4, APPEND_CUDA = 204, CREATE_CUDA, UPDATE_CUDA, RELEASE_CUDA = 208 };

static const api_base *real_base;
static void *const *real;
static bool added, added_coreml;

static void *status_of(const char *step)
{
    const char *failing = getenv("MOCK_FAIL");
    void *(*create)(int, const char *) = real[CREATE_STATUS];
    return failing && strcmp(failing, step) == 0 ? create(1, "no device") : NULL;
}

static void *list(const char ***names, int *count)
{
    static const char *all[] = {"CoreMLExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"};
    *names = all;
    *count = 3;
    return NULL;
}

static void *succeed(void)
{
    return NULL;
}

static void *update(void *settings, const char *const *keys, const char *const *values, size_t count)
{
    (void)settings;
    for (size_t i = 0; i < count; i++)
        fprintf(stderr, "mock: %s %s\n", keys[i], values[i]);
    return NULL;
}

static void *append(void *options, const char *name, const char *const *keys, const char *const *values, size_t count)
{
    update(options, keys, values, count);
    fprintf(stderr, "mock: %s\n", name);
    added = true;
    added_coreml = added_coreml || strcmp(name, "CoreML") == 0;
    return status_of(name);
}

static void *append_cuda(void *options)
{
    return append(options, "CUDA", NULL, NULL, 0);
}

static void *create_session(void *environment, const char *path, void *options, void **session)
{
    void *(*create)(void *, const char *, void *, void **) = real[CREATE_SESSION];
    void *status = added ? status_of("session") : NULL;
    status = status || !added_coreml ? status : status_of("CoreML session");
    added = added_coreml = false;
    return status ? status : create(environment, path, options, session);
}

/* This is where a recent one reads the variable, and starts its uploader. */
static void *create_environment(void *log, void *user, int level, const char *id, void **environment)
{
    void *(*create)(void *, void *, int, const char *, void **) = real[CREATE_ENVIRONMENT];
    const char *quiet = getenv("ORT_DISABLE_TELEMETRY");
    fprintf(stderr, "mock: telemetry %s\n", quiet && strcmp(quiet, "1") == 0 ? "off" : "on");
    return create(log, user, level, id, environment);
}

static const char *version(void)
{
    const char *pretended = getenv("MOCK_VERSION");
    return pretended ? pretended : real_base->version();
}

static void *const *table(uint32_t api_version)
{
    static void *own[ENTRIES];
    real = real_base->table(api_version);
    memcpy(own, real, sizeof own);
    own[CREATE_ENVIRONMENT] = create_environment;
    own[CREATE_SESSION] = create_session;
    own[LIST] = list;
    own[RELEASE_LIST] = own[CREATE_CUDA] = own[RELEASE_CUDA] = succeed;
    own[UPDATE_CUDA] = update;
    own[APPEND_CUDA] = append_cuda;
    own[APPEND_BY_NAME] = append;
    return own;
}

const api_base *OrtGetApiBase(void)
{
    static const api_base base = {table, version};
    const api_base *(*get_base)(void) = dlsym(dlopen(getenv("MOCK_REAL"), RTLD_NOW), "OrtGetApiBase");
    real_base = get_base();
    return &base;
}
