#include "device/gpu/launch.h"

#include "base/numbers.h"

_Static_assert((int)GPU_VARIABLES == GRAPH_VARIABLES && (int)GPU_OPERANDS == NODE_MAX_INPUTS, "as in arguments.cl");
_Static_assert((int)SLOT_SEGMENTS == ATTENTION_SEGMENTS && (int)SLOT_MASK == ATTENTION_MASK, "as in arguments.cl");
_Static_assert((int)SLOT_X_GAIN == LINEAR_NORM_GAIN && (int)SLOT_ANGLES == LINEAR_ANGLES, "as in arguments.cl");

/* Half of an int's range, which leaves room for the tiles that hang over a value's end. */
#define MAX_FLOATS ((size_t)1 << 30)

bool gpu_check_plan(const plan *p, pirun_error *err)
{
    size_t floats = MAX(p->work_floats, p->constant_floats);
    return floats <= MAX_FLOATS ||
           fail(err, PIRUN_UNSUPPORTED,
                "this policy needs %.2f GB for its intermediate values, and GPU kernels address %.2f GB; %suse the CPU",
                gigabytes(floats * sizeof(float)), gigabytes(MAX_FLOATS * sizeof(float)),
                p->graph->limits[GRAPH_BATCH] > 1 ? "lower `max_batch`, or " : "");
}

static gpu_view view_for_kernel(view v)
{
    gpu_view made = {.is_constant = v.region == REGION_CONSTANTS,
                     .offset = (int)v.offset,
                     .stride = v.stride,
                     .cols = v.cols,
                     .is_narrow = v.type == DTYPE_BF16,
                     .rows = v.rows.fixed};
    memcpy(made.rows_per, v.rows.per, sizeof made.rows_per);
    return made;
}

gpu_arguments gpu_arguments_of(const launch *l)
{
    gpu_arguments a = {.out = view_for_kernel(l->out), .attr = l->node->attr};
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++)
        a.in[slot] = view_for_kernel(l->in[slot]);
    return a;
}

const char *gpu_row_kernel(opcode op)
{
    static const char *const names[OP_COUNT] = {
        [OP_GATHER] = "pirun_gather",     [OP_CONCAT] = "pirun_concat", [OP_LAYER_NORM] = "pirun_layer_norm",
        [OP_RMS_NORM] = "pirun_rms_norm", [OP_ROPE] = "pirun_rope",     [OP_ADD] = "pirun_add",
        [OP_MUL] = "pirun_mul",           [OP_GELU] = "pirun_gelu",     [OP_SILU] = "pirun_silu"};
    return names[op];
}

gpu_grid gpu_row_grid(const launch *l, const int *variables)
{
    bool whole_rows = l->node->op == OP_LAYER_NORM || l->node->op == OP_RMS_NORM;
    return (gpu_grid){MAX(1, extent_value(l->out.rows, variables)), whole_rows ? 1 : CEIL_DIV(l->out.cols, GPU_CHUNK)};
}

attention_bounds gpu_attention_bounds(const launch *l, const int *variables)
{
    const node_attributes *attr = &l->node->attr;
    int kv_cols = l->in[ATTENTION_K].cols;
    int rows = MAX(1, extent_value(l->out.rows, variables));
    int keys = MAX(1, extent_value(extent_sum(l->in[ATTENTION_PAST_K].rows, l->in[ATTENTION_K].rows), variables));
    return (attention_bounds){
        .segments = MAX(1, extent_value(l->in[ATTENTION_SEGMENTS].rows, variables)),
        .kv_heads = kv_cols / attr->head_size,
        .stacked_queries = MIN(attr->most_queries, rows) * (l->out.cols / kv_cols),
        .keys = MIN(attr->most_keys, keys),
    };
}
