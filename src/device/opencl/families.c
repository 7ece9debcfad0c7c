/* Builds the kernels that can do a node's work, and keeps those that the device can run. */
#include "device/opencl/opencl.h"

/* What the driver says of a built kernel. */
typedef struct {
    size_t threads, lanes;
    uint64_t local_bytes;
} kernel_limits;

static bool query(const opencl_device *d, cl_kernel kernel, uint32_t what, void *value, size_t size, pirun_error *err)
{
    return OPENCL_CALL(err, clGetKernelWorkGroupInfo, kernel, d->hardware.id, what, size, value, NULL);
}

/* Most drivers count spilled registers as private memory, and Intel's by themselves. It is only a hint, so a query
 * may fail. */
static uint64_t memory_per_thread(const opencl_device *d, cl_kernel kernel)
{
    pirun_error ignored;
    uint64_t private_bytes = 0, spill_bytes = 0;
    query(d, kernel, CL_KERNEL_PRIVATE_MEM_SIZE, &private_bytes, sizeof private_bytes, &ignored);
    if (d->hardware.reports_spills)
        query(d, kernel, CL_KERNEL_SPILL_MEM_SIZE_INTEL, &spill_bytes, sizeof spill_bytes, &ignored);
    return private_bytes + spill_bytes;
}

static bool build_kernel(opencl_device *d, built_kernel *k, kernel_limits *limits, pirun_error *why)
{
    cl_kernel kernel = opencl_build(d, k, why);
    if (!kernel)
        return false;
    bool ok = query(d, kernel, CL_KERNEL_WORK_GROUP_SIZE, &limits->threads, sizeof limits->threads, why) &&
              query(d, kernel, CL_KERNEL_LOCAL_MEM_SIZE, &limits->local_bytes, sizeof limits->local_bytes, why) &&
              (k->spec.tiling.kind != WITH_SUBGROUPS || query(d, kernel, CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE,
                                                              &limits->lanes, sizeof limits->lanes, why));
    limits->threads = MIN(limits->threads, d->hardware.group_limit);
    k->private_bytes = memory_per_thread(d, kernel);
    opencl.clReleaseKernel(kernel);
    return ok;
}

/* A built kernel may allow a smaller group than its device does. A row kernel can make do with that. */
static bool fit_to_device(const opencl_device *d, kernel_spec *k, kernel_limits limits, pirun_error *why)
{
    while (k->source == rows_cl && (size_t)k->threads > limits.threads && k->threads > GPU_MIN_THREADS)
        k->threads /= 2;
    if ((size_t)k->threads > limits.threads || limits.local_bytes > d->hardware.local_bytes)
        return fail(why, PIRUN_UNSUPPORTED,
                    "its kernel needs groups of %d with %zu bytes of local memory, and the device allows %zu with %zu",
                    k->threads, (size_t)limits.local_bytes, limits.threads, (size_t)d->hardware.local_bytes);
    if (k->tiling.kind == WITH_SUBGROUPS && limits.lanes < MIN_SUBGROUP)
        return fail(why, PIRUN_UNSUPPORTED, "its kernel needs subgroups of %d", MIN_SUBGROUP);
    return true;
}

/* A kernel that is too large for the device is no fault, but one that its driver fails on is. Returns false, with the
 * first fault, if there was any. */
static bool add_kernels(opencl_device *d, const node *n, kernel_family *family, pirun_error *misfit, pirun_error *fault)
{
    kernel_spec specs[FAMILY_MAX_KERNELS];
    int count = opencl_list_kernels(&d->hardware, n, specs);
    size_t allowed = SIZE_MAX; /* once a kernel has been refused its group, those with larger ones are not built */
    bool faultless = true;
    for (int i = 0; i < count; i++) {
        bool wanted = specs[i].tiling.kind == LAST_RESORT ? family->count == 0 : (size_t)specs[i].threads <= allowed;
        if (!wanted)
            continue;
        built_kernel k = {specs[i], .id = opencl_family_of(n) * FAMILY_MAX_KERNELS + i};
        kernel_limits limits = {0};
        if (!build_kernel(d, &k, &limits, faultless ? fault : &(pirun_error){0}))
            faultless = false;
        else if (fit_to_device(d, &k.spec, limits, misfit))
            family->kernels[family->count++] = k;
        else
            allowed = MIN(allowed, limits.threads);
    }
    return faultless;
}

static void build_family(opencl_device *d, const node *n, kernel_family *family, pirun_error *why)
{
    pirun_error fault;
    error_set(why, PIRUN_UNSUPPORTED, "there is no OpenCL kernel for it");
    if (!add_kernels(d, n, family, why, &fault)) {
        *why = fault;
        if (d->base.settings.strict)
            family->count = 0;
        if (family->count > 0)
            log_warning(d->base.settings.log, "%s runs on %s without some of its tilings: %s", OPS[n->op].name,
                        d->base.info.name, fault.message);
    }
    if (family->count == 0)
        family->failure = arena_copy(d->memory, why, 1, sizeof *why, why);
}

static bool check_weights(const opencl_device *d, const matrix *m, pirun_error *why)
{
    size_t size = opencl_weight_bytes(&d->base, m);
    size_t limit = (size_t)MIN(d->hardware.buffer_limit, INT32_MAX); /* kernels index with ints */
    return size <= limit || fail(why, PIRUN_UNSUPPORTED, "its weights take %zu MiB, and a buffer holds at most %zu MiB",
                                 CEIL_DIV(size, MIB), limit / MIB);
}

bool opencl_supports(device *base, const node *n, pirun_error *why)
{
    opencl_device *d = (opencl_device *)base;
    if (n->attr.precision != PRECISION_F32 || has_narrow_values(n))
        return fail(why, PIRUN_UNSUPPORTED, "OpenCL computes in f32 only");
    if (n->op == OP_LINEAR && n->weights->format != FORMAT_AS_STORED)
        return fail(why, PIRUN_UNSUPPORTED, "OpenCL keeps weights as they are stored");
    if (n->op == OP_LINEAR && !check_weights(d, n->weights, why))
        return false;
    kernel_family *family = &d->families[opencl_family_of(n)];
    if (family->failure)
        *why = *family->failure;
    else if (family->count == 0)
        build_family(d, n, family, why);
    return family->count > 0;
}

/* Variant 0 is the choice in choice.c, and the others are the family's kernels. */
int opencl_variants(const device *d, const node *n)
{
    int count = ((const opencl_device *)d)->families[opencl_family_of(n)].count;
    return count > 1 ? 1 + count : 1;
}

bool opencl_drop_variant(device *d, const node *n, int variant)
{
    kernel_family *family = &((opencl_device *)d)->families[opencl_family_of(n)];
    if (family->count == 1)
        return false;
    for (int i = variant; i < family->count; i++)
        family->kernels[i - 1] = family->kernels[i];
    family->count--;
    return true;
}
