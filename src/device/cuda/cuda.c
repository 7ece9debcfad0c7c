/* The CUDA back end: finding and opening devices, and what they can run. */
#include "device/cuda/cuda.h"

#include "base/platform.h"
#include "device/cuda/internal.h"

#include <limits.h>

enum { OLDEST_CAPABILITY = 80, HOPPER = 90 };

#define DRIVER_RESERVE (256 * MIB) /* for cuBLASLt's kernels, which load as they are used, and for the graphs */

static const char *const WORKSPACES[] = {"0", "4", "32", "128", NULL}, *const BUCKETS[] = {"16", "32", "64", "128",
                                                                                           NULL};

static const option_spec OPTIONS[] = {
    {"cuda.workspace_mb", "4", WORKSPACES},
    {"cuda.row_bucket", "32", BUCKETS},
    {"cuda.widen_at_load", "false", OPTION_FLAG},
    {"cuda.fuse_launches", "true", OPTION_FLAG},
    {0},
};

static bool identify(int index, cuda_device *d, pirun_error *err)
{
    device_info *info = &d->base.info;
    *info = (device_info){.backend = &CUDA_BACKEND,
                          .index = index,
                          .vendor = "nvidia",
                          .is_gpu = true,
                          .async_copies = true,
                          .replays = true,
                          .inexact_variants = true,
                          .attention_has_state = true,
                          .linear_precisions = 1U << PRECISION_BF16,
                          .attention_precisions = 1U << PRECISION_BF16,
                          .auto_precision = PRECISION_BF16};
    char name[200] = "";
    int major, minor, integrated;
    if (!DRIVER(err, cuDeviceGet, &d->handle, index) ||
        !DRIVER(err, cuDeviceGetName, name, sizeof name - 1, d->handle) ||
        !DRIVER(err, cuDeviceTotalMem_v2, &info->memory, d->handle) ||
        !DRIVER(err, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, d->handle) ||
        !DRIVER(err, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, d->handle) ||
        !DRIVER(err, cuDeviceGetAttribute, &d->multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, d->handle) ||
        !DRIVER(err, cuDeviceGetAttribute, &integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, d->handle))
        return false;
    d->capability = 10 * major + minor;
    info->uses_host_memory = integrated;
    snprintf(info->name, sizeof info->name, "cuda:%d", index);
    snprintf(info->description, sizeof info->description, "%s", name);
    return true;
}

static bool check_usable(cuda_device *d, pirun_error *err)
{
    if (d->capability < OLDEST_CAPABILITY)
        return fail(err, PIRUN_UNSUPPORTED, "its compute capability is %d.%d, and CUDA needs 8.0; use device opencl",
                    d->capability / 10, d->capability % 10);
    if (!cuda_load_toolkit(err))
        return false;
    device_info *info = &d->base.info;
    size_t cublas = nvidia.cublasLtGetVersion();
    snprintf(info->driver, sizeof info->driver, "CUDA %d.%d, cuBLASLt %zu.%zu.%zu, NVRTC %d.%d",
             nvidia.driver_version / 1000, nvidia.driver_version % 1000 / 10, cublas / 10000, cublas / 100 % 100,
             cublas % 100, nvidia.nvrtc_major, nvidia.nvrtc_minor);
    snprintf(info->capabilities, sizeof info->capabilities,
             "compute capability %d.%d, %d multiprocessors, tensor cores, CUDA graphs", d->capability / 10,
             d->capability % 10, d->multiprocessors);
    return true;
}

/* A GPU that cannot be used is listed too, so that passing it over is announced with the reason. */
static int cuda_list(device_info *found, pirun_error *why)
{
    int count;
    if (!cuda_load_driver(why) || !DRIVER(why, cuDeviceGetCount, &count))
        return 0;
    count = MIN(count, BACKEND_MAX_DEVICES);
    for (int i = 0; i < count; i++) {
        cuda_device d = {0};
        if (!identify(i, &d, why))
            return 0;
        if (!check_usable(&d, why))
            snprintf(d.base.info.capabilities, sizeof d.base.info.capabilities, "unusable: %s", why->message);
        found[i] = d.base.info;
    }
    if (count == 0)
        error_set(why, PIRUN_NOT_FOUND, "the NVIDIA driver finds no GPU");
    return count;
}

/* Where the memory is the host's, the driver counts the file cache as used, although the system would give it up. */
static bool measure_memory(cuda_device *d, pirun_error *err)
{
    size_t available, total;
    if (!DRIVER(err, cuMemGetInfo_v2, &available, &total))
        return false;
    if (d->base.info.uses_host_memory)
        available = MIN(total, platform_available_memory(MEMORY_RESIDENT));
    d->base.info.memory = available - MIN(available, DRIVER_RESERVE);
    return true;
}

static void resolve_options(cuda_device *d)
{
    option_set *options = d->base.settings.options;
    option_suggest(options, "cuda.workspace_mb", d->capability >= HOPPER ? "32" : "4"); /* as NVIDIA advises */
    option_suggest(options, "cuda.fuse_launches", option_text(options, "epilogue_fusion"));
    d->workspace_bytes = (size_t)option_number(options, "cuda.workspace_mb") * MIB;
    d->row_bucket = option_number(options, "cuda.row_bucket");
    d->widens_at_load = option_flag(options, "cuda.widen_at_load");
    d->base.fuses_bf16 = option_flag(options, "cuda.fuse_launches");
}

static void cuda_spend_memory(device *d, bool freely)
{
    option_suggest(d->settings.options, "cuda.widen_at_load", OPTION_FLAG[freely]);
    ((cuda_device *)d)->widens_at_load = option_flag(d->settings.options, "cuda.widen_at_load");
}

static bool start_up(cuda_device *d, arena *memory, pirun_error *err)
{
    if (!cuda_build_kernels(d, memory, err) || !cuda_open_cublas(d, memory, err) || !measure_memory(d, err))
        return false;
    resolve_options(d);
    return true;
}

static device *cuda_open(const device_info *info, const device_settings *settings, arena *memory, pirun_error *err)
{
    cuda_device *d = arena_copy(memory, &(cuda_device){.base.settings = *settings}, 1, sizeof *d, err);
    if (!d || !identify(info->index, d, err))
        return NULL;
    if (check_usable(d, err) && cuda_open_context(d, memory, err) && cuda_enter(d, err) &&
        cuda_leave(start_up(d, memory, err)))
        return &d->base;
    error_prefix(err, "%s cannot be opened", info->name);
    return NULL;
}

static bool can_write_bf16(const node *n)
{
    if (n->op == OP_RMS_NORM || n->op == OP_LAYER_NORM)
        return n->cols <= NARROW_NORM_MAX_COLS;
    return n->op == OP_LINEAR || n->op == OP_ATTENTION || n->op == OP_CONCAT || n->op == OP_GATHER;
}

static bool has_product(const node *n)
{
    weight_format format = n->weights->format;
    if (n->attr.precision == PRECISION_BF16)
        return format == FORMAT_BF16;
    return n->attr.precision == PRECISION_F32 && (format == FORMAT_AS_STORED || format == FORMAT_BF16);
}

static bool cuda_supports(device *base, const node *n, pirun_error *why)
{
    (void)base;
    if (n->op == OP_ATTENTION && n->attr.head_size > ATTENTION_MAX_HEAD)
        return fail(why, PIRUN_UNSUPPORTED, "its heads are %d wide, and the kernel takes %d at most", n->attr.head_size,
                    ATTENTION_MAX_HEAD);
    if (n->op == OP_LINEAR && (int64_t)n->weights->rows * n->weights->cols > INT_MAX / 2)
        return fail(why, PIRUN_UNSUPPORTED, "its matrix has more than 2^30 weights");
    if (n->op == OP_LINEAR && !has_product(n))
        return fail(why, PIRUN_UNSUPPORTED, "it has no %s product for %s weights", PRECISION_NAMES[n->attr.precision],
                    FORMAT_NAMES[n->weights->format]);
    if (n->attr.normed && n->weights->cols > NARROW_NORM_MAX_COLS)
        return fail(why, PIRUN_UNSUPPORTED, "its norm is more than %d wide", NARROW_NORM_MAX_COLS);
    if (n->attr.type != DTYPE_F32 && !can_write_bf16(n))
        return fail(why, PIRUN_UNSUPPORTED, "its kernel writes float32 only");
    return n->op == OP_LINEAR || n->op == OP_ATTENTION || gpu_row_kernel(n->op) ||
           fail(why, PIRUN_UNSUPPORTED, "it has no such kernel");
}

static int cuda_variants(const device *d, const node *n)
{
    if (n->op == OP_LINEAR)
        return cuda_offers_thin((const cuda_device *)d, n) ? LINEAR_VARIANTS : PRODUCT_CANDIDATES;
    return n->op == OP_ATTENTION ? ATTENTION_VARIANTS : 1;
}

/* cuBLASLt can do all that thin.cu does. Its tiles share their source, so they go together. */
static bool cuda_drop_variant(device *d, const node *n, int variant)
{
    if (n->op != OP_LINEAR || variant < VARIANT_THIN)
        return false;
    ((cuda_device *)d)->thin_is_wrong = true;
    return true;
}

static size_t cuda_scratch_bytes(const device *d, const plan *p)
{
    size_t sizes[SCRATCH_COUNT], total = 0;
    cuda_scratch_sizes((const cuda_device *)d, p, sizes);
    for (int i = 0; i < SCRATCH_COUNT; i++)
        total += sizes[i];
    return total;
}

static bool load(cuda_prepared *p, arena *memory, pirun_error *err)
{
    const plan *layout = p->base.plan;
    bool ok = cuda_load_weights(p, memory, err);
    for (int i = 0; ok && i < layout->launch_count; i++)
        if (layout->launches[i].device == p->base.device && layout->launches[i].node->op == OP_LINEAR)
            ok = cuda_plan_product(p, i, memory, err);
    return ok;
}

static prepared *cuda_prepare(const device *d, const plan *layout, arena *memory, pirun_error *err)
{
    cuda_prepared *p = arena_copy(memory, &(cuda_prepared){{d, layout}, (const cuda_device *)d}, 1, sizeof *p, err);
    if (!p)
        return NULL;
    p->buckets = buckets_for(layout, p->device->row_bucket);
    p->notes = arena_alloc(memory, (size_t)layout->launch_count, sizeof *p->notes, err);
    p->is_warm = arena_alloc(memory, 1, sizeof *p->is_warm, err);
    return p->notes && p->is_warm && cuda_enter(p->device, err) && cuda_leave(load(p, memory, err)) ? &p->base : NULL;
}

const backend CUDA_BACKEND = {
    .name = "cuda",
    .options = OPTIONS,
    .list = cuda_list,
    .open = cuda_open,
    .supports = cuda_supports,
    .variants = cuda_variants,
    .drop_variant = cuda_drop_variant,
    .weight_bytes = cuda_weight_bytes,
    .check_plan = gpu_check_plan,
    .scratch_bytes = cuda_scratch_bytes,
    .spend_memory = cuda_spend_memory,
    .call_cost = cuda_call_cost,
    .prepare = cuda_prepare,
    .open_queue = cuda_open_queue,
    .run = cuda_run,
    .copy = cuda_copy,
    .synchronize = cuda_synchronize,
    .time_replay = cuda_time_replay,
};
