/* Puts a range of launches on a queue's stream. Grids are for the rounded variables; kernels read the true ones. */
#include "device/cuda/internal.h"

_Static_assert((int)TYPE_BF16 == DTYPE_BF16, "as in sizes.cu");

enum { MAX_KEY_PARTS = 16, MAX_EXTRA_ARGUMENTS = 3 };

typedef struct {
    int x, y, z, threads;
} grid;

/* One launch, and how it meets its neighbours in this range. */
typedef struct {
    const cuda_queue *queue;
    const cuda_device *device;
    const launch *launch;
    const int *rounded;
    int index, rows;
    bool takes_over; /* the last launch left work to it */
    bool hands_over;
} task;

static bool start(const task *t, CUfunction kernel, grid g, void **arguments, pirun_error *err)
{
    return DRIVER(err, cuLaunchKernel, kernel, (unsigned)g.x, (unsigned)g.y, (unsigned)g.z, (unsigned)g.threads, 1, 1,
                  0, t->queue->stream, arguments, NULL);
}

/* `extra` points to the arguments that follow the usual three. */
typedef struct {
    const void *at[MAX_EXTRA_ARGUMENTS];
} extras;

static bool start_on(const task *t, CUfunction kernel, grid g, const launch *l, extras extra, pirun_error *err)
{
    gpu_arguments a = gpu_arguments_of(l);
    const void *arguments[3 + MAX_EXTRA_ARGUMENTS] = {&t->queue->work, &t->queue->prepared->constants, &a};
    memcpy(arguments + 3, extra.at, sizeof extra.at);
    return start(t, kernel, g, (void **)arguments, err);
}

/* Never fewer threads than the fused kernels need to hold their columns. */
static grid row_grid(const task *t, const launch *l)
{
    gpu_grid g = gpu_row_grid(l, t->rounded);
    return (grid){g.x, g.y, 1, MIN(GPU_MAX_THREADS, ROUND_UP(CEIL_DIV(l->out.cols, 4), WARP))};
}

static bool enqueue_norm(const task *t, pirun_error *err)
{
    int centered = t->launch->node->op == OP_LAYER_NORM;
    gpu_arguments linear = t->takes_over ? gpu_arguments_of(t->launch - 1) : (gpu_arguments){0};
    CUdeviceptr sums = t->takes_over ? t->queue->scratch[SCRATCH_SUMS] : 0;
    return start_on(t, t->device->kernels[KERNEL_FUSED_NORM], row_grid(t, t->launch), t->launch,
                    (extras){{&centered, &linear, &sums}}, err);
}

/* A thread for each column, as this launch is all latency. */
static bool enqueue_rope_pair(const task *t, pirun_error *err)
{
    gpu_arguments first = gpu_arguments_of(t->launch - 1);
    int cols = MAX(first.out.cols, t->launch->out.cols);
    grid g = {t->rows, CEIL_DIV(cols, GPU_CHUNK), 2, MIN(GPU_CHUNK, ROUND_UP(cols, WARP))};
    return start_on(t, t->device->kernels[KERNEL_ROPE_PAIR], g, t->launch, (extras){{&first}}, err);
}

static bool narrow_operand(const task *t, pirun_error *err)
{
    launch copy = {t->launch->node, .out = t->launch->in[0], .in = {t->launch->in[0]}};
    return start_on(t, t->device->kernels[KERNEL_NARROW], row_grid(t, &copy), &copy,
                    (extras){{&t->queue->scratch[SCRATCH_NARROW]}}, err);
}

static bool widen_weights(const task *t, const matrix *m, pirun_error *err)
{
    int count = m->rows * m->cols, is_half = m->type == DTYPE_F16;
    const void *arguments[] = {&t->queue->prepared->weights[m->id], &t->queue->scratch[SCRATCH_WEIGHTS], &count,
                               &is_half};
    return start(t, t->device->kernels[KERNEL_WIDEN], (grid){CEIL_DIV(count, WIDEN_CHUNK), 1, 1, GPU_MAX_THREADS},
                 (void **)arguments, err);
}

static bool enqueue_linear(const task *t, pirun_error *err)
{
    const launch *l = t->launch;
    if ((needs_narrowing(l) && !narrow_operand(t, err)) ||
        (needs_widening(t->device, l) && !widen_weights(t, l->node->weights, err)) ||
        !cuda_multiply(t->queue, t->index, t->rows, err))
        return false;
    return t->queue->prepared->notes[t->index].direct || t->hands_over ||
           start_on(t, t->device->kernels[KERNEL_FINISH], row_grid(t, l), l,
                    (extras){{&t->queue->scratch[SCRATCH_SUMS]}}, err);
}

/* With too few queries for the device, the keys are divided so that about every multiprocessor has a block. */
static grid attention_grid(const cuda_device *d, const launch *l, int variant, const int *rounded,
                           attention_split *split)
{
    attention_bounds bounds = gpu_attention_bounds(l, rounded);
    int query_tiles = CEIL_DIV(bounds.stacked_queries, ATTENTION_QUERIES);
    int tiles = CEIL_DIV(bounds.keys, ATTENTION_KEYS);
    grid g = {bounds.segments * query_tiles, bounds.kv_heads, .threads = ATTENTION_THREADS};
    int most_parts = MAX(1, MIN(MAX_KEY_PARTS, 3 * d->multiprocessors / 2 / (g.x * g.y)));
    int tiles_per_part = variant == KEYS_WHOLE ? tiles : CEIL_DIV(tiles, most_parts);
    g.z = CEIL_DIV(tiles, tiles_per_part);
    *split = (attention_split){.parts = g.z,
                               .keys_per_part = tiles_per_part * ATTENTION_KEYS,
                               .rows = extent_value(l->out.rows, rounded),
                               .tiles = query_tiles};
    return g;
}

static bool enqueue_attention(const task *t, pirun_error *err)
{
    const launch *l = t->launch;
    bool aligned = l->node->attr.head_size % 4 == 0 && view_is_aligned(l->out);
    for (int slot = ATTENTION_Q; slot < ATTENTION_MASK; slot++)
        aligned = aligned && (slot == ATTENTION_SEGMENTS || view_is_aligned(l->in[slot]));
    int kernel = l->node->attr.precision == PRECISION_BF16 ? KERNEL_ATTENTION_BF16_RAGGED : KERNEL_ATTENTION_F32_RAGGED;
    attention_split split;
    grid g = attention_grid(t->device, l, l->variant, t->rounded, &split), merge = row_grid(t, l);
    merge.y = CEIL_DIV(l->out.cols, merge.threads);
    extras extra = {{&split, &t->queue->scratch[SCRATCH_SUMS]}};
    return start_on(t, t->device->kernels[kernel + aligned], g, l, extra, err) &&
           (split.parts == 1 || start_on(t, t->device->kernels[KERNEL_MERGE], merge, l, extra, err));
}

static bool enqueue_task(const task *t, pirun_error *err)
{
    opcode op = t->launch->node->op;
    if (op == OP_LINEAR)
        return enqueue_linear(t, err);
    if (op == OP_ATTENTION)
        return enqueue_attention(t, err);
    if (op == OP_ROPE && (t->hands_over || t->takes_over))
        return t->hands_over || enqueue_rope_pair(t, err);
    if (is_fusable_norm(t->launch->node) && t->launch->out.type == DTYPE_BF16)
        return enqueue_norm(t, err);
    return start_on(t, t->device->row_kernels[op], row_grid(t, t->launch), t->launch, (extras){0}, err);
}

bool cuda_enqueue(const cuda_queue *q, int first, int count, const int *rounded, pirun_error *err)
{
    const cuda_prepared *p = q->prepared;
    task t = {q, p->device, .rounded = rounded};
    for (t.index = first; t.index < first + count; t.index++) {
        t.launch = &p->base.plan->launches[t.index];
        t.rows = extent_value(t.launch->out.rows, rounded);
        t.takes_over = t.hands_over;
        t.hands_over = p->notes[t.index].joins && t.index + 1 < first + count;
        if (t.rows > 0 && !enqueue_task(&t, err))
            return false;
    }
    return true;
}

static size_t attention_scratch(const cuda_device *d, const launch *l, const buckets *b)
{
    size_t most = 0, per_row = (size_t)l->out.cols + 2 * (size_t)(l->out.cols / l->node->attr.head_size);
    int rounded[GRAPH_VARIABLES];
    buckets_first(b, rounded);
    do {
        attention_split split;
        attention_grid(d, l, KEYS_DIVIDED, rounded, &split);
        most = MAX(most, split.parts > 1 ? (size_t)split.parts * (size_t)split.rows * per_row : 0);
    } while (buckets_next(b, rounded));
    return most * sizeof(float);
}

void cuda_scratch_sizes(const cuda_device *d, const plan *p, size_t sizes[SCRATCH_COUNT])
{
    buckets b = buckets_for(p, d->row_bucket);
    memset(sizes, 0, SCRATCH_COUNT * sizeof *sizes);
    for (const launch *l = p->launches; l < p->launches + p->launch_count; l++) {
        const matrix *m = l->node->weights;
        size_t needs[SCRATCH_COUNT] = {0}, rows = (size_t)extent_value(l->out.rows, p->graph->limits);
        if (l->node->op == OP_ATTENTION)
            needs[SCRATCH_SUMS] = attention_scratch(d, l, &b);
        if (m) {
            needs[SCRATCH_SUMS] = rows * (size_t)m->rows * sizeof(float);
            needs[SCRATCH_NARROW] = needs_narrowing(l) ? rows * (size_t)m->cols * sizeof(uint16_t) : 0;
            needs[SCRATCH_WEIGHTS] = needs_widening(d, l) ? (size_t)m->rows * (size_t)m->cols * sizeof(float) : 0;
            needs[SCRATCH_CUBLAS] = d->workspace_bytes;
        }
        for (int i = 0; l->device == &d->base && i < SCRATCH_COUNT; i++)
            sizes[i] = MAX(sizes[i], needs[i]);
    }
}
