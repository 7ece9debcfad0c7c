/* Which of its family's kernels a launch takes, and on what grid. */
#include "device/opencl/opencl.h"

/* What a GPU needs in flight to hide its latencies. Intel counts much smaller units than the others, hence the cap. */
enum { THREADS_PER_UNIT = 256, MAX_UNITS = 128 };

static int outputs_of(const launch *l)
{
    return l->node->attr.gated ? 2 * l->out.cols : l->out.cols;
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
    tiling t = k->spec.tiling;
    int rows = MAX(1, extent_value(l->out.rows, variables));
    if (l->node->op == OP_LINEAR)
        return (gpu_grid){CEIL_DIV(rows, tile_rows(t)), CEIL_DIV(outputs_of(l), tile_cols(t))};
    return l->node->op == OP_ATTENTION ? attention_grid(t, l, variables) : gpu_row_grid(l, variables);
}

/* Whether a tiling gives the device enough threads, without spending over a third of them outside the result. */
static bool suits(const opencl_device *d, const built_kernel *k, const launch *l, const int *variables)
{
    gpu_grid grid = opencl_grid(k, l, variables);
    double groups = (double)grid.x * grid.y;
    if (groups * k->spec.threads < (double)MIN(d->hardware.compute_units, MAX_UNITS) * THREADS_PER_UNIT)
        return false;
    double results = (double)extent_value(l->out.rows, variables) * outputs_of(l);
    double covered = groups * tile_rows(k->spec.tiling) * tile_cols(k->spec.tiling);
    return l->node->op == OP_ATTENTION || 3 * results >= 2 * covered;
}

/* A larger tile that has spilled its registers is likely to be the slower, and the subgroups' tile depends on the
 * caches. Either runs only where the tuner has found it fastest. */
static bool needs_timing(const kernel_family *family, const built_kernel *k)
{
    return k->private_bytes > family->kernels[0].private_bytes || k->spec.tiling.kind == WITH_SUBGROUPS;
}

/* Unless it is told which, it takes the largest tile that suits: that reads the least memory for each sum. Tuning
 * times single requests, so its choice does not hold for a batch. */
const built_kernel *opencl_kernel_for(const opencl_device *d, const launch *l, const int *variables)
{
    const kernel_family *family = &d->families[opencl_family_of(l->node)];
    if (l->variant > 0 && l->variant <= family->count && variables[GRAPH_BATCH] <= 1)
        return &family->kernels[l->variant - 1];
    const built_kernel *k = &family->kernels[family->count - 1];
    while (k > family->kernels && (needs_timing(family, k) || !suits(d, k, l, variables)))
        k--;
    return k;
}

/* The largest products would use up the tuner's time on a slow GPU. Cutting the depth leaves the grid as it is, so that
 * comes first. The kernel then takes the start of the weights for a smaller matrix. */
launch opencl_shortened(const launch *l, const int *variables)
{
    enum { TRIAL_MIN_DEPTH = 512, TRIAL_OUTPUTS = 8192 };
    const double trial_terms = 2e9;
    launch shorter = *l;
    if (!l->trial || l->node->op != OP_LINEAR)
        return shorter;
    double results = (double)MAX(1, extent_value(l->out.rows, variables)) * outputs_of(l);
    int depth = (int)MIN(trial_terms / results, l->in[0].cols);
    shorter.in[0].cols = MIN(l->in[0].cols, ROUND_UP(MAX(depth, TRIAL_MIN_DEPTH), PANEL));
    if (results * shorter.in[0].cols > 2 * trial_terms)
        shorter.out.cols = MIN(l->out.cols, l->node->attr.gated ? TRIAL_OUTPUTS / 2 : TRIAL_OUTPUTS);
    return shorter;
}
