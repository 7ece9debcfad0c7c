#include "device/opencl/api.h"

#include "base/numbers.h"
#include "base/platform.h"

#include <pthread.h>
#include <unistd.h>

opencl_api opencl;

static bool loaded;
static pirun_error load_error;
static pid_t loading_process;

static bool find_functions(pirun_error *why)
{
#define ENTRY(result, name, ...) {#name, (void *)&opencl.name},
    static const struct {
        const char *name;
        void *slot;
    } functions[] = {OPENCL_FUNCTIONS(ENTRY)};

    void *library = platform_open_library("OpenCL", 1, why);
    if (!library)
        return fail_in(why, "there is no OpenCL loader; install one (ocl-icd-libopencl1 on Debian and Ubuntu) and "
                            "the GPU's OpenCL driver");
    for (int i = 0; i < COUNT_OF(functions); i++)
        if (!platform_find_function(library, functions[i].name, functions[i].slot))
            return fail(why, PIRUN_UNSUPPORTED, "the OpenCL loader lacks %s; install one for OpenCL 1.2 or later",
                        functions[i].name);
    return true;
}

static void load_once(void)
{
    loaded = find_functions(&load_error);
    loading_process = getpid();
}

bool opencl_load(pirun_error *why)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    if (!loaded)
        *why = load_error;
    /* The driver would wait for ever on threads that only the parent has. */
    if (loaded && getpid() != loading_process)
        return fail(why, PIRUN_BAD_ARGUMENT,
                    "OpenCL does not survive a fork, and the parent process has used it; start this process by "
                    "spawning, or open no policy before the fork");
    return loaded;
}

static const char *status_name(int32_t status)
{
#define NAME_CASE(name, value) \
    case name: return #name;
    switch (status) {
        OPENCL_ERRORS(NAME_CASE)
    default: return "an error of the driver's own";
    }
}

bool opencl_check(int32_t status, const char *function, pirun_error *err)
{
    bool no_room = status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY;
    return status == CL_SUCCESS ||
           fail(err, no_room ? PIRUN_OUT_OF_MEMORY : PIRUN_DEVICE_ERROR, "%s failed with %s (%d)%s", function,
                status_name(status), status, no_room ? "; close other programs or choose another device" : "");
}
