/* What a plan needs of the device: scratch memory, launches and traffic. None of it needs the weights. */
#include "device/cuda/internal.h"

/* What one launch of the plan leaves in each kind of scratch memory, in bytes. */
typedef struct {
    size_t of[SCRATCH_COUNT];
} scratch_use;

static scratch_use cublas_scratch(const cuda_device *d, const launch *l, int rows)
{
    const matrix *m = l->node->weights;
    scratch_use use = {0};
    use.of[SCRATCH_SUMS] = (size_t)rows * (size_t)m->rows * dtype_size(sums_type(l));
    if (needs_narrowing(l))
        use.of[SCRATCH_NARROW] = (size_t)rows * (size_t)m->cols * sizeof(uint16_t);
    if (needs_widening(d, l))
        use.of[SCRATCH_WEIGHTS] = ROUND_UP((size_t)m->rows * (size_t)m->cols, WIDEN_RUN) * sizeof(float);
    return use;
}

static size_t attention_part_count(const cuda_device *d, const launch *l, const int *rounded)
{
    attention_split split;
    cuda_grid g = cuda_attention_grid(d, l, rounded, &split);
    return split.parts > 1 ? (size_t)(g.x * g.y * g.z) : 0;
}

/* Fewer queries may be divided further, so the largest call need not have the most parts. */
static scratch_use attention_scratch(const cuda_device *d, const launch *l, const buckets *b)
{
    launch divided = *l;
    divided.variant = KEYS_DIVIDED;
    size_t most = 0;
    int rounded[GRAPH_VARIABLES];
    buckets_first(b, rounded);
    do
        most = MAX(most, attention_part_count(d, &divided, rounded));
    while (buckets_next(b, rounded));
    return (scratch_use){
        {[SCRATCH_SUMS] = most * sizeof(attention_part), [SCRATCH_ARRIVALS] = most * sizeof(unsigned)}};
}

void cuda_scratch_sizes(const cuda_device *d, const plan *p, size_t sizes[SCRATCH_COUNT])
{
    buckets b = buckets_for(p, d->row_bucket);
    memset(sizes, 0, SCRATCH_COUNT * sizeof *sizes);
    for (const launch *l = p->launches; l < p->launches + p->launch_count; l++) {
        scratch_use use = {0};
        if (l->node->op == OP_ATTENTION)
            use = attention_scratch(d, l, &b);
        if (l->node->op == OP_LINEAR) {
            use = cublas_scratch(d, l, extent_value(l->out.rows, p->graph->limits));
            use.of[SCRATCH_CUBLAS] = d->workspace_bytes;
        }
        for (int i = 0; l->device == &d->base && i < SCRATCH_COUNT; i++)
            sizes[i] = MAX(sizes[i], use.of[i]);
    }
}

static size_t view_bytes(view v, const int *variables)
{
    return (size_t)extent_value(v.rows, variables) * (size_t)v.cols * dtype_size(v.type);
}

/* A kernel that writes into scratch memory, from which another one reads it again. */
static void add_detour(call_cost *cost, size_t size)
{
    cost->launches += size > 0;
    cost->bytes += 2 * size;
}

static void add_linear(const cuda_device *d, const launch *l, const int *rounded, call_cost *cost)
{
    cost->bytes += cuda_weight_bytes(&d->base, l->node->weights);
    if (cuda_thin_route(d, l, rounded, &(kernel_id){0}, &(cuda_grid){0}))
        return;
    scratch_use use = cublas_scratch(d, l, extent_value(l->out.rows, rounded));
    add_detour(cost, use.of[SCRATCH_NARROW]);
    add_detour(cost, use.of[SCRATCH_WEIGHTS]);
    add_detour(cost, cuda_can_be_direct(l) ? 0 : use.of[SCRATCH_SUMS]);
}

static void add_launch(const cuda_device *d, const launch *l, const int *rounded, call_cost *cost)
{
    cost->launches++;
    cost->bytes += view_bytes(l->out, rounded);
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++) {
        bool is_table = l->node->op == OP_GATHER && slot == 0; /* of which it reads only what it writes */
        cost->bytes += view_bytes(is_table ? l->out : l->in[slot], rounded);
    }
    if (l->node->op == OP_LINEAR)
        add_linear(d, l, rounded, cost);
    if (l->node->op == OP_ATTENTION)
        cost->bytes += 2 * attention_part_count(d, l, rounded) * ATTENTION_QUERIES * (size_t)l->node->attr.head_size *
                       sizeof(float);
}

call_cost cuda_call_cost(const device *base, const plan *p, const int *variables)
{
    const cuda_device *d = (const cuda_device *)base;
    buckets b = buckets_for(p, d->row_bucket);
    int rounded[GRAPH_VARIABLES];
    buckets_round(&b, variables, rounded);
    call_cost cost = {0};
    for (const launch *l = p->launches; l < p->launches + p->launch_count; l++)
        if (l->device == base && extent_value(l->out.rows, rounded) > 0)
            add_launch(d, l, rounded, &cost);
    return cost;
}
