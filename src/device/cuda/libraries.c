#include "device/cuda/libraries.h"

#include "base/file.h"
#include "base/numbers.h"
#include "base/platform.h"

#include <glob.h>
#include <pthread.h>
#include <stdlib.h>

#define PIP_PACKAGES "lib/python3*/*-packages/nvidia/*/lib"

enum { OLDEST_CUDA = 12, NEWEST_CUDA = 13 };

nvidia_libraries nvidia;

/* Their codes stay PIRUN_OK if all went well. */
static pirun_error driver_error, toolkit_error;

typedef struct {
    text file;
    void *handle;
    text folder; /* where it was found; empty if the system's loader found it */
} search;

static void look_in(search *s, const char *folder)
{
    if (s->handle)
        return;
    s->handle = platform_open_library_file(path_join(folder, s->file.s).s, &(pirun_error){0});
    s->folder = text_format("%s", s->handle ? folder : "");
}

static void look_under(search *s, const char *root, const char *pattern)
{
    glob_t folders = {0};
    if (s->handle || !root || !root[0])
        return;
    if (glob(path_join(root, pattern).s, 0, NULL, &folders) == 0)
        for (size_t i = 0; i < folders.gl_pathc; i++)
            look_in(s, folders.gl_pathv[i]);
    globfree(&folders);
}

static void look_in_chosen_folders(search *s)
{
    for (const char *at = getenv(CUDA_FOLDERS_SETTING); at && *(at += strspn(at, ":")); at += strcspn(at, ":"))
        look_in(s, text_format("%.*s", (int)strcspn(at, ":"), at).s);
}

static void look_in_usual_places(search *s)
{
    s->handle = s->handle ? s->handle : platform_open_library_file(s->file.s, &(pirun_error){0});
    look_under(s, getenv("CUDA_HOME"), "lib*");
    look_under(s, "/usr/local", "cuda*/lib64");
    look_under(s, getenv("CONDA_PREFIX"), "lib");
    look_under(s, getenv("VIRTUAL_ENV"), PIP_PACKAGES);
    look_under(s, getenv("CONDA_PREFIX"), PIP_PACKAGES);
    look_under(s, path_parent(platform_own_path().s).s, "../nvidia/*/lib"); /* when pip installed pirun too */
    look_under(s, getenv("HOME"), ".local/" PIP_PACKAGES);
    look_under(s, "/usr/local", PIP_PACKAGES);
}

static bool find_function(const search *library, const char *name, void *slot, pirun_error *err)
{
    return platform_find_function(library->handle, name, slot) ||
           fail(err, PIRUN_UNSUPPORTED, "%s lacks %s; update it to one for CUDA %d or later", library->file.s, name,
                OLDEST_CUDA);
}

#define FIND(result, name, parameters) find_function(&library, #name, &nvidia.name, err) &&

static bool open_driver(pirun_error *err)
{
    search library = {{"libcuda.so.1"}};
    look_in_chosen_folders(&library);
    library.handle = library.handle ? library.handle : platform_open_library("cuda", 1, err);
    if (!library.handle)
        return fail_in(err, "no NVIDIA driver is installed");
    if (!(DRIVER_FUNCTIONS(FIND) DRIVER(err, cuDriverGetVersion, &nvidia.driver_version)))
        return false;
    if (nvidia.driver_version < OLDEST_CUDA * 1000)
        return fail(err, PIRUN_UNSUPPORTED,
                    "the NVIDIA driver is for CUDA %d.%d; update it to one for CUDA %d or later (525, or JetPack 6)",
                    nvidia.driver_version / 1000, nvidia.driver_version % 1000 / 10, OLDEST_CUDA);
    CUresult result = nvidia.cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE)
        return fail(err, PIRUN_NOT_FOUND, "the NVIDIA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
    *err = (pirun_error){0};
    return cuda_check(result, "cuInit", err) || fail_also(err, "; check the driver with nvidia-smi");
}

/* A driver runs the libraries of its own major version and of older ones. */
static bool find_library(const char *name, const char *package, search *s, pirun_error *err)
{
    int newest = MIN(nvidia.driver_version / 1000, NEWEST_CUDA);
    *s = (search){0};
    for (int usual = 0; usual < 2; usual++) {
        for (int major = newest; major >= OLDEST_CUDA && !s->handle; major--) {
            s->file = text_format("lib%s.so.%d", name, major);
            (usual ? look_in_usual_places : look_in_chosen_folders)(s);
        }
    }
    return s->handle || fail(err, PIRUN_NOT_FOUND,
                             "lib%s.so.%d is missing; install the CUDA %d toolkit, or run `pip install %s%s` (not on "
                             "a Jetson Orin), or name its folder in " CUDA_FOLDERS_SETTING,
                             name, newest, newest, package, newest == 12 ? "-cu12" : "");
}

static bool open_nvrtc(pirun_error *err)
{
    search library;
    if (!find_library("nvrtc", "nvidia-cuda-nvrtc", &library, err) || !(NVRTC_FUNCTIONS(FIND) true))
        return false;
    nvidia.nvrtcVersion(&nvidia.nvrtc_major, &nvidia.nvrtc_minor);
    /* NVRTC opens this by name alone, which off the loader's path works only if it is already open. */
    search builtins = {text_format("libnvrtc-builtins.so.%d.%d", nvidia.nvrtc_major, nvidia.nvrtc_minor)};
    if (library.folder.s[0])
        look_in(&builtins, library.folder.s);
    return true;
}

static bool open_cublas(pirun_error *err)
{
    search library;
    return find_library("cublasLt", "nvidia-cublas", &library, err) && (CUBLASLT_FUNCTIONS(FIND) true);
}

static void load_driver(void)
{
    open_driver(&driver_error);
}

static void load_toolkit(void)
{
    if (open_nvrtc(&toolkit_error))
        open_cublas(&toolkit_error);
}

static bool load_once(pthread_once_t *once, void (*load)(void), const pirun_error *outcome, pirun_error *err)
{
    pthread_once(once, load);
    if (outcome->code != PIRUN_OK)
        *err = *outcome;
    return outcome->code == PIRUN_OK;
}

bool cuda_load_driver(pirun_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    return load_once(&once, load_driver, &driver_error, err);
}

bool cuda_load_toolkit(pirun_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    return load_once(&once, load_toolkit, &toolkit_error, err);
}

static bool fail_out_of_memory(const char *function, pirun_error *err)
{
    return fail(err, PIRUN_OUT_OF_MEMORY,
                "CUDA is out of memory (in %s); close other programs that use the GPU, or choose precision bf16",
                function);
}

bool cuda_check(CUresult result, const char *function, pirun_error *err)
{
    if (result == CUDA_SUCCESS)
        return true;
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return fail_out_of_memory(function, err);
    const char *words = NULL;
    nvidia.cuGetErrorString(result, &words);
    return fail(err, PIRUN_DEVICE_ERROR, "CUDA failed in %s: %s (error %d)", function, words ? words : "unknown error",
                (int)result);
}

bool cublas_check(cublasStatus_t status, const char *function, pirun_error *err)
{
    if (status == CUBLAS_STATUS_ALLOC_FAILED)
        return fail_out_of_memory(function, err);
    return status == CUBLAS_STATUS_SUCCESS || fail(err, PIRUN_DEVICE_ERROR, "CUDA failed in %s: %s (status %d)",
                                                   function, nvidia.cublasLtGetStatusString(status), (int)status);
}
