/* The OpenCL back end, for GPUs from AMD, Apple and Intel. */
#include "device/opencl/opencl.h"

static const option_spec OPTIONS[] = {{"opencl.build_options", ""}, {"opencl.subgroups", "true", OPTION_FLAG}, {0}};

#define FOR_INTEL "install intel-opencl-icd, or for Mesa's driver set RUSTICL_ENABLE=iris"
#define FOR_AMD "install ROCm's OpenCL runtime, or for Mesa's driver set RUSTICL_ENABLE=radeonsi"

static const device_alias ALIASES[] = {
    {"mps", "apple"}, {"xpu", "intel", FOR_INTEL}, {"hip", "amd", FOR_AMD}, {"rocm", "amd", FOR_AMD}, {0}};

static void release_context(void *context)
{
    opencl.clReleaseContext(context);
}

static device *opencl_open(const device_info *info, const device_settings *settings, arena *memory, pirun_error *err)
{
    opencl_device *d = arena_alloc(memory, 1, sizeof *d, err);
    if (!d || !opencl_find(info, &d->hardware, err))
        return NULL;
    d->base = (device){*info, *settings};
    d->memory = memory;
    if (!option_flag(settings->options, "opencl.subgroups")) {
        d->hardware.subgroup_language = NULL;
        d->hardware.lanes = 0;
    }
    int32_t status;
    intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)d->hardware.platform, 0};
    d->context = opencl.clCreateContext(properties, 1, &d->hardware.id, NULL, NULL, &status);
    bool ok = opencl_check(status, "clCreateContext", err) && arena_defer(memory, release_context, d->context, err);
    return ok ? &d->base : NULL;
}

const backend OPENCL_BACKEND = {.name = "opencl",
                                .options = OPTIONS,
                                .aliases = ALIASES,
                                .list = opencl_list,
                                .open = opencl_open,
                                .supports = opencl_supports,
                                .variants = opencl_variants,
                                .drop_variant = opencl_drop_variant,
                                .weight_bytes = opencl_weight_bytes,
                                .check_plan = gpu_check_plan,
                                .prepare = opencl_prepare,
                                .open_queue = opencl_open_queue,
                                .run = opencl_run,
                                .copy = opencl_copy,
                                .synchronize = opencl_synchronize};
