#include "onnx/runtime/api.h"

#include "base/file.h"
#include "base/numbers.h"
#include "base/platform.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdlib.h>

#define HOW_TO_GET_IT                                                                                              \
    "get it with `pip install onnxruntime` (onnxruntime-gpu for CUDA and TensorRT) in the active Python, or name " \
    "its library with `onnxruntime` or PIRUN_ONNXRUNTIME"

enum { API_VERSION = 16 };          /* the first that has ROCm's options; the other entries are older */
enum { FIRST_WITH_TELEMETRY = 29 }; /* on Linux and macOS */

/* Places in the OrtApi struct of onnxruntime_c_api.h, which only ever grows at its end. */
#define ENTRY(index, member) index, offsetof(ort_api, member)
static const struct {
    int index;
    size_t offset;
} ENTRIES[] = {
    {ENTRY(2, status_message)},                    /* GetErrorMessage */
    {ENTRY(4, create_environment)},                /* CreateEnvWithCustomLogger */
    {ENTRY(7, create_session)},                    /* CreateSession */
    {ENTRY(9, run)},                               /* Run */
    {ENTRY(10, create_options)},                   /* CreateSessionOptions */
    {ENTRY(17, disable_memory_pattern)},           /* DisableMemPattern */
    {ENTRY(24, set_threads)},                      /* SetIntraOpNumThreads */
    {ENTRY(49, wrap_tensor)},                      /* CreateTensorWithDataAsOrtValue */
    {ENTRY(69, create_memory_info)},               /* CreateCpuMemoryInfo */
    {ENTRY(92, release_environment)},              /* ReleaseEnv */
    {ENTRY(93, release_status)},                   /* ReleaseStatus */
    {ENTRY(94, release_memory_info)},              /* ReleaseMemoryInfo */
    {ENTRY(95, release_session)},                  /* ReleaseSession */
    {ENTRY(96, release_value)},                    /* ReleaseValue */
    {ENTRY(100, release_options)},                 /* ReleaseSessionOptions */
    {ENTRY(125, list_providers)},                  /* GetAvailableProviders */
    {ENTRY(126, release_provider_list)},           /* ReleaseAvailableProviders */
    {ENTRY(153, providers[ORT_ROCM].append)},      /* SessionOptionsAppendExecutionProvider_ROCM */
    {ENTRY(170, providers[ORT_TENSORRT].append)},  /* SessionOptionsAppendExecutionProvider_TensorRT_V2 */
    {ENTRY(171, providers[ORT_TENSORRT].create)},  /* CreateTensorRTProviderOptions */
    {ENTRY(172, providers[ORT_TENSORRT].update)},  /* UpdateTensorRTProviderOptions */
    {ENTRY(174, providers[ORT_TENSORRT].release)}, /* ReleaseTensorRTProviderOptions */
    {ENTRY(204, providers[ORT_CUDA].append)},      /* SessionOptionsAppendExecutionProvider_CUDA_V2 */
    {ENTRY(205, providers[ORT_CUDA].create)},      /* CreateCUDAProviderOptions */
    {ENTRY(206, providers[ORT_CUDA].update)},      /* UpdateCUDAProviderOptions */
    {ENTRY(208, providers[ORT_CUDA].release)},     /* ReleaseCUDAProviderOptions */
    {ENTRY(216, append_provider)},                 /* SessionOptionsAppendExecutionProvider */
    {ENTRY(255, providers[ORT_ROCM].create)},      /* CreateROCMProviderOptions */
    {ENTRY(256, providers[ORT_ROCM].update)},      /* UpdateROCMProviderOptions */
    {ENTRY(258, providers[ORT_ROCM].release)},     /* ReleaseROCMProviderOptions */
};

typedef struct {
    void *const *(*table)(uint32_t version);
    const char *(*version)(void);
} api_base;

static bool is_older(const ort_api *api, int minor)
{
    const char *own_minor = text_after(api->version.s, "1.");
    return own_minor && strtol(own_minor, NULL, 10) < minor;
}

static bool read_table(void *library, const char *path, ort_api *api, pirun_error *err)
{
    const api_base *(*get_base)(void);
    if (!platform_find_function(library, "OrtGetApiBase", &get_base))
        return fail(err, PIRUN_BAD_FILE, "%s is not ONNX Runtime's library", path);
    const api_base *base = get_base();
    *api = (ort_api){text_format("%s", base->version()), text_format("%s", path)};
    bool old = is_older(api, API_VERSION); /* if asked, it would print a complaint */
    void *const *table = old ? NULL : base->table(API_VERSION);
    if (!table)
        return fail(err, PIRUN_UNSUPPORTED, "%s is ONNX Runtime %s, but pirun needs 1.%d or later", path,
                    api->version.s, API_VERSION);
    for (int i = 0; i < COUNT_OF(ENTRIES); i++)
        memcpy((char *)api + ENTRIES[i].offset, &table[ENTRIES[i].index], sizeof *table);
    return true;
}

static bool open_file(const char *path, ort_api *api, pirun_error *err)
{
    void *library = dlopen(strchr(path, '/') ? path : path_join(".", path).s, RTLD_NOW | RTLD_LOCAL);
    return library ? read_table(library, path, api, err) : fail(err, PIRUN_BAD_FILE, "%s", dlerror());
}

/* ---- The search. `err` keeps the reason that the last library found was of no use. ---- */

static bool open_matching(const char *folder, const char *below, ort_api *api, pirun_error *err)
{
    text pattern = {""};
    for (const char *at = folder; *at; at++)
        text_append(&pattern, strchr("*?[\\", *at) ? "\\%c" : "%c", *at);
    text_append(&pattern, "/%slibonnxruntime.*", below);
    glob_t found = {0};
    bool ok = false;
    for (size_t i = glob(pattern.s, 0, NULL, &found) == 0 ? found.gl_pathc : 0; i > 0 && !ok; i--)
        ok = !text_ends_with(found.gl_pathv[i - 1], ".a") && open_file(found.gl_pathv[i - 1], api, err);
    globfree(&found);
    return ok;
}

/* `prefix` is an installation's root, such as a virtual environment. */
static bool open_under(const char *prefix, ort_api *api, pirun_error *err)
{
    return prefix && prefix[0] &&
           (open_matching(prefix, "lib*/python*/*-packages/onnxruntime/capi/", api, err) ||
            open_matching(prefix, "lib/", api, err));
}

static bool open_among_packages(const char *folder, ort_api *api, pirun_error *err)
{
    return open_matching(folder, "onnxruntime/capi/", api, err);
}

static bool open_beside_programs(const char *folder, ort_api *api, pirun_error *err)
{
    return open_under(path_join(folder, "..").s, api, err);
}

/* Relative entries are skipped, so that no library is loaded from wherever the user happens to be. */
static bool open_along(const char *variable, bool (*open_at)(const char *, ort_api *, pirun_error *), ort_api *api,
                       pirun_error *err)
{
    for (const char *at = getenv(variable); at && *at; at += strspn(at, ":")) {
        size_t length = strcspn(at, ":");
        if (at[0] == '/' && open_at(text_format("%.*s", (int)length, at).s, api, err))
            return true;
        at += length;
    }
    return false;
}

/* When pip installed pirun, its code lies a folder or two below the other packages. */
static bool open_beside_pirun(ort_api *api, pirun_error *err)
{
    text folder = path_parent(platform_own_path().s);
    if (folder.s[0] != '/' || !strstr(folder.s, "-packages/"))
        return false;
    while (folder.s[1] && !text_ends_with(folder.s, "-packages"))
        folder = path_parent(folder.s);
    return open_among_packages(folder.s, api, err);
}

static bool open_in_home(ort_api *api, pirun_error *err)
{
    const char *home = getenv("HOME");
    return home && home[0] &&
           (open_under(path_join(home, ".local").s, api, err) ||
            open_matching(home, "Library/Python/*/lib/python/site-packages/onnxruntime/capi/", api, err) ||
            open_matching(home, ".pyenv/versions/*/lib/python*/site-packages/onnxruntime/capi/", api, err));
}

static bool open_anywhere(ort_api *api, pirun_error *err)
{
    pirun_error absent, unusable = {0};
    void *library = platform_open_library("onnxruntime", 1, &absent);
    if ((library && read_table(library, "the system's library", api, &unusable)) || open_beside_pirun(api, &unusable) ||
        open_along("PYTHONPATH", open_among_packages, api, &unusable) ||
        open_along("VIRTUAL_ENV", open_under, api, &unusable) ||
        open_along("CONDA_PREFIX", open_under, api, &unusable) ||
        open_along("PATH", open_beside_programs, api, &unusable) || open_in_home(api, &unusable))
        return true;
    return fail(err, PIRUN_NOT_FOUND, "an ONNX model needs ONNX Runtime, %s%s; " HOW_TO_GET_IT,
                unusable.code ? "but " : "which was not found", unusable.message);
}

static bool open_given(const char *place, ort_api *api, pirun_error *err)
{
    error_set(err, PIRUN_NOT_FOUND, "ONNX Runtime's library is not at %s", place);
    bool ok = is_file(place) ? open_file(place, api, err)
                             : open_matching(place, "", api, err) || open_matching(place, "capi/", api, err) ||
                                   open_among_packages(place, api, err) || open_under(place, api, err);
    return ok || fail_also(err, "; " HOW_TO_GET_IT);
}

/* Official builds start an uploader as their environment is created, which is before DisableTelemetryEvents can be
 * called. Only the variable stops that. A library cannot set it, as other threads may be reading the variables. */
static bool check_telemetry_is_chosen(const ort_api *api, pirun_error *err)
{
    const char *choice = getenv("ORT_DISABLE_TELEMETRY");
    bool disabled;
    if (is_older(api, FIRST_WITH_TELEMETRY) || (choice && text_to_bool(choice, &disabled)))
        return true;
    return fail(err, PIRUN_UNSUPPORTED,
                "ONNX Runtime %s may upload usage data; set the environment variable ORT_DISABLE_TELEMETRY to 1 to "
                "prevent that, or to 0 to allow it",
                api->version.s);
}

bool ort_api_open(const char *place, ort_api *api, pirun_error *err)
{
    place = place && place[0] ? place : getenv("PIRUN_ONNXRUNTIME");
    bool opened = place && place[0] ? open_given(place, api, err) : open_anywhere(api, err);
    return opened && check_telemetry_is_chosen(api, err);
}

bool ort_ok(const ort_api *api, ort_status *status, pirun_status code, pirun_error *err)
{
    if (!status)
        return true;
    const char *message = api->status_message(status);
    size_t length = strlen(message);
    while (length > 0 && strchr(" .\n", message[length - 1]))
        length--;
    error_set(err, code, "%.*s", (int)MIN(length, 1000), message);
    api->release_status(status);
    return false;
}
