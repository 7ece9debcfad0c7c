/* Which kernels there are, which of them a launch takes, and on what grid. */
#include "device/opencl/opencl.h"

extern const char linear_cl[], attention_cl[];

_Static_assert(DTYPE_F32 == 0 && DTYPE_BF16 == 1 && DTYPE_F16 == 2, "as in linear.cl");

/* Tiles of 16 x 32, 32 x 32, 64 x 64 and 64 x 128 results. */
static const tiling LINEAR_TILINGS[] = {{8, 8, 2, 1, 32}, {8, 8, 4, 1, 32}, {16, 8, 8, 1, 16}, {16, 8, 8, 2, 16}};

/* The first cuts a wide head among groups, each of which works out the scores again: that pays when there are too few
 * queries to fill the device. The second is made as wide as the head, up to 256. */
static const tiling ATTENTION_TILINGS[] = {{16, 8, 2, 1, 32}, {16, 8, 4, 1, 32}};

/* What a GPU needs in flight to hide its latencies. Intel counts much smaller units than the others, hence the cap. */
enum { THREADS_PER_UNIT = 256, MAX_UNITS = 128 };

static int tile_rows(tiling t)
{
    return t.down * t.rows;
}

static int tile_cols(tiling t)
{
    return t.across * t.vectors * 4;
}

static int attention_width(const node *n)
{
    int width = 0;
    while (width + 1 < ATTENTION_WIDTHS && tile_cols(ATTENTION_TILINGS[1]) << width < n->attr.head_size)
        width++;
    return width;
}

static int family_of(const node *n)
{
    if (n->op == OP_LINEAR)
        return FAMILY_LINEAR + (int)n->weights->type;
    return n->op == OP_ATTENTION ? FAMILY_ATTENTION + attention_width(n) : (int)n->op;
}

/* A built kernel may allow a smaller group than its device does. A row kernel can make do with that. */
static bool fit_to_device(const opencl_device *d, built_kernel *k, pirun_error *why)
{
    cl_kernel kernel = opencl_create_kernel(k, why);
    if (!kernel)
        return false;
    const opencl_hardware *h = &d->hardware;
    size_t limit = 0;
    uint64_t local = 0;
    bool ok =
        OPENCL_CALL(why, clGetKernelWorkGroupInfo, kernel, h->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof limit, &limit,
                    NULL) &&
        OPENCL_CALL(why, clGetKernelWorkGroupInfo, kernel, h->id, CL_KERNEL_LOCAL_MEM_SIZE, sizeof local, &local, NULL);
    opencl.clReleaseKernel(kernel);
    if (!ok)
        return false;
    limit = MIN(limit, h->group_limit);
    while (k->tiling.across == 0 && (size_t)k->threads > limit && k->threads > GPU_MIN_THREADS)
        k->threads /= 2;
    return ((size_t)k->threads <= limit && local <= h->local_bytes) ||
           fail(why, PIRUN_UNSUPPORTED,
                "its kernel needs groups of %d with %zu bytes of local memory, and the device allows %zu with %zu",
                k->threads, (size_t)local, limit, (size_t)h->local_bytes);
}

static bool add_kernel(opencl_device *d, const node *n, built_kernel k, const char *source, const char *definitions,
                       pirun_error *why)
{
    kernel_family *family = &d->families[family_of(n)];
    k.id = family_of(n) * FAMILY_MAX_KERNELS + family->count;
    k.program = opencl_build(d, source, definitions, why);
    if (!k.program || !fit_to_device(d, &k, why))
        return false;
    family->kernels[family->count++] = k;
    return true;
}

static bool add_tiling(opencl_device *d, const node *n, tiling t, pirun_error *why)
{
    bool linear = n->op == OP_LINEAR;
    text definitions = text_format("-DACROSS=%d -DDOWN=%d -DROWS=%d -DVECTORS=%d -DDEPTH=%d", t.across, t.down, t.rows,
                                   t.vectors, t.depth);
    if (linear)
        text_append(&definitions, " -DPANEL=%d -DWEIGHT_TYPE=%d", PANEL, (int)n->weights->type);
    built_kernel k = {.name = linear ? "pirun_linear" : "pirun_attention", .threads = t.across * t.down, .tiling = t};
    return add_kernel(d, n, k, linear ? linear_cl : attention_cl, definitions.s, why);
}

/* Stops at the first tiling that fails, since the later ones ask more of the device. */
static bool build_kernels(opencl_device *d, const node *n, pirun_error *why)
{
    if (n->op == OP_LINEAR) {
        for (int i = 0; i < COUNT_OF(LINEAR_TILINGS); i++)
            if (!add_tiling(d, n, LINEAR_TILINGS[i], why))
                return false;
        return true;
    }
    if (n->op == OP_ATTENTION) {
        tiling wide = ATTENTION_TILINGS[1];
        wide.vectors <<= attention_width(n);
        return add_tiling(d, n, ATTENTION_TILINGS[0], why) && add_tiling(d, n, wide, why);
    }
    built_kernel k = {.name = gpu_row_kernel(n->op), .threads = GPU_MAX_THREADS};
    return k.name ? add_kernel(d, n, k, rows_cl, text_format("-DSELECTED -DWITH_%s", k.name).s, why)
                  : fail(why, PIRUN_UNSUPPORTED, "there is no OpenCL kernel for it");
}

/* A tile that is too large for the device is no fault, but one that its compiler fails on is. */
static void build_family(opencl_device *d, const node *n, kernel_family *family, pirun_error *why)
{
    if (build_kernels(d, n, why) || (family->count > 0 && why->code == PIRUN_UNSUPPORTED))
        return;
    if (family->count > 0 && !d->base.settings.strict) {
        log_warning(d->base.settings.log, "%s runs on %s with its smaller tiles only: %s", OPS[n->op].name,
                    d->base.info.name, why->message);
        return;
    }
    family->count = 0;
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
    kernel_family *family = &d->families[family_of(n)];
    if (family->failure)
        *why = *family->failure;
    else if (family->count == 0)
        build_family(d, n, family, why);
    return family->count > 0;
}

int opencl_variants(const device *d, const node *n)
{
    int count = ((const opencl_device *)d)->families[family_of(n)].count;
    return count > 1 ? 1 + count : 1;
}

/* No tile spans two segments. */
static gpu_grid attention_grid(tiling t, const launch *l, const int *variables)
{
    attention_bounds bounds = gpu_attention_bounds(l, variables);
    return (gpu_grid){bounds.segments * CEIL_DIV(bounds.stacked_queries, tile_rows(t)),
                      bounds.kv_heads * CEIL_DIV(l->node->attr.head_size, tile_cols(t))};
}

gpu_grid opencl_grid(const built_kernel *k, const launch *l, const int *variables)
{
    int rows = MAX(1, extent_value(l->out.rows, variables));
    if (l->node->op == OP_LINEAR)
        return (gpu_grid){CEIL_DIV(rows, tile_rows(k->tiling)), CEIL_DIV(l->node->weights->rows, tile_cols(k->tiling))};
    return l->node->op == OP_ATTENTION ? attention_grid(k->tiling, l, variables) : gpu_row_grid(l, variables);
}

/* Whether a tiling gives the device enough threads, without spending over a third of them outside the result. */
static bool suits(const opencl_device *d, const built_kernel *k, const launch *l, const int *variables)
{
    gpu_grid grid = opencl_grid(k, l, variables);
    double threads = (double)grid.x * grid.y * k->threads;
    double results =
        (double)extent_value(l->out.rows, variables) * (l->node->weights ? l->node->weights->rows : l->out.cols);
    return threads >= (double)MIN(d->hardware.compute_units, MAX_UNITS) * THREADS_PER_UNIT &&
           (l->node->op == OP_ATTENTION || 3 * results >= 2 * threads * k->tiling.rows * k->tiling.vectors * 4);
}

/* Unless it is told which, it takes the largest tile that suits: that reads the least memory for each sum. Tuning
 * times single requests, so its choice does not hold for a batch. */
const built_kernel *opencl_kernel_for(const opencl_device *d, const launch *l, const int *variables)
{
    const kernel_family *family = &d->families[family_of(l->node)];
    if (l->variant > 0 && l->variant <= family->count && variables[GRAPH_BATCH] <= 1)
        return &family->kernels[l->variant - 1];
    int choice = family->count - 1;
    while (choice > 0 && !suits(d, &family->kernels[choice], l, variables))
        choice--;
    return &family->kernels[choice];
}
