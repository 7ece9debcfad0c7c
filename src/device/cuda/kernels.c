/* Builds the kernels with NVRTC. A cubin, unlike PTX, also loads on a driver that is older than the compiler. */
#include "device/cuda/internal.h"

#include <inttypes.h>

extern const char prelude_cu[], sizes_cu[], quads_cu[], rows_cu[], finish_cu[], thin_cu[], attention_tiles_cu[],
    attention_cu[];

static const char *const KERNEL_NAMES[KERNEL_COUNT] = {
    [KERNEL_FINISH] = "pirun_finish",
    [KERNEL_NARROW_NORM] = "pirun_narrow_norm",
    [KERNEL_NARROW_CONCAT] = "pirun_narrow_concat",
    [KERNEL_NARROW_GATHER] = "pirun_narrow_gather",
    [KERNEL_WIDEN] = "pirun_widen",
    [KERNEL_ATTENTION_F32_RAGGED] = "pirun_attention_f32_ragged",
    [KERNEL_ATTENTION_F32] = "pirun_attention_f32",
    [KERNEL_ATTENTION_BF16_RAGGED] = "pirun_attention_bf16_ragged",
    [KERNEL_ATTENTION_BF16] = "pirun_attention_bf16",
    [KERNEL_THIN] = "pirun_thin_32x16",
    "pirun_thin_32x16_wide",
    "pirun_thin_64x32",
    "pirun_thin_64x32_wide",
    "pirun_thin_64x64",
    "pirun_thin_64x64_wide",
};

static bool nvrtc_check(nvrtcResult result, pirun_error *err)
{
    return result == NVRTC_SUCCESS || fail(err, PIRUN_DEVICE_ERROR, "NVRTC %d.%d cannot build the kernels: %s",
                                           nvidia.nvrtc_major, nvidia.nvrtc_minor, nvidia.nvrtcGetErrorString(result));
}

/* A GPU that is newer than NVRTC also runs what is built for an earlier one of the same major capability. */
static bool compile(const cuda_device *d, nvrtcProgram program, arena *memory, pirun_error *err)
{
    nvrtcResult result = NVRTC_ERROR_INVALID_OPTION;
    for (int minor = d->capability % 10; minor >= 0 && result == NVRTC_ERROR_INVALID_OPTION; minor--) {
        text architecture = text_format("--gpu-architecture=sm_%d%d", d->capability / 10, minor);
        const char *options[] = {architecture.s, "--std=c++17"};
        result = nvidia.nvrtcCompileProgram(program, COUNT_OF(options), options);
    }
    if (result == NVRTC_ERROR_INVALID_OPTION)
        return fail(err, PIRUN_UNSUPPORTED,
                    "NVRTC %d.%d does not know compute capability %d.%d; install a newer CUDA toolkit, and name "
                    "its libraries' folder in " CUDA_FOLDERS_SETTING,
                    nvidia.nvrtc_major, nvidia.nvrtc_minor, d->capability / 10, d->capability % 10);
    if (nvrtc_check(result, err))
        return true;
    size_t size = 0;
    nvidia.nvrtcGetProgramLogSize(program, &size);
    char *log = arena_alloc(memory, size + 1, 1, err);
    if (log && nvidia.nvrtcGetProgramLog(program, log) == NVRTC_SUCCESS)
        error_append(err, ": %.600s", log);
    return false;
}

static bool build(const cuda_device *d, const char *source, arena *memory, bytes *cubin, pirun_error *err)
{
    nvrtcProgram program;
    if (!nvrtc_check(nvidia.nvrtcCreateProgram(&program, source, "pirun.cu", 0, NULL, NULL), err))
        return false;
    bool ok = compile(d, program, memory, err) && nvrtc_check(nvidia.nvrtcGetCUBINSize(program, &cubin->size), err);
    char *image = ok ? arena_alloc(memory, cubin->size, 1, err) : NULL;
    ok = image && nvrtc_check(nvidia.nvrtcGetCUBIN(program, image), err);
    cubin->data = image;
    nvidia.nvrtcDestroyProgram(&program);
    return ok;
}

static const void *find_or_build(const cuda_device *d, arena *memory, pirun_error *err)
{
    const char *source =
        arena_format(memory, err, "%s%s%s%s%s%s%s%s%s%s%s%s", prelude_cu, attributes_cl, arguments_cl, sizes_cu,
                     common_cl, rows_cl, quads_cu, rows_cu, finish_cu, thin_cu, attention_tiles_cu, attention_cu);
    if (!source)
        return NULL;
    text key = text_format("sm_%d|%s|%" PRIx64, d->capability, d->base.info.driver,
                           hash_bytes(HASH_START, source, strlen(source)));
    bytes cubin;
    if (cache_read(d->base.settings.cache, "cuda", key.s, memory, &cubin))
        return arena_copy(memory, cubin.data, cubin.size, 1, err); /* aligned, as an ELF reader may expect */
    log_progress(d->base.settings.log, "Building kernels", 0);
    bool built = build(d, source, memory, &cubin, err);
    log_progress(d->base.settings.log, "Building kernels", 1);
    if (built)
        cache_write(d->base.settings.cache, "cuda", key.s, cubin);
    return built ? cubin.data : NULL;
}

bool cuda_build_kernels(cuda_device *d, arena *memory, pirun_error *err)
{
    const void *cubin = find_or_build(d, memory, err);
    bool ok = cubin && cuda_load_module(d, cubin, memory, err);
    for (int id = 0; ok && id < KERNEL_COUNT; id++)
        ok = DRIVER(err, cuModuleGetFunction, &d->kernels[id], d->module, KERNEL_NAMES[id]);
    for (opcode op = 0; ok && op < OP_COUNT; op++)
        ok =
            !gpu_row_kernel(op) || DRIVER(err, cuModuleGetFunction, &d->row_kernels[op], d->module, gpu_row_kernel(op));
    return ok;
}
