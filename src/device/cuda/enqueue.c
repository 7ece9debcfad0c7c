/* Puts a range of launches on a queue's stream. Grids are for the rounded variables; kernels read the true ones. */
#include "device/cuda/internal.h"

enum { MAX_EXTRA_ARGUMENTS = 3 };

/* One launch of the plan. */
typedef struct {
    const cuda_queue *queue;
    const cuda_device *device;
    const launch *launch;
    const int *rounded;
    int index, rows;
} task;

static bool start(const task *t, CUfunction kernel, cuda_grid g, const void **arguments, pirun_error *err)
{
    return DRIVER(err, cuLaunchKernel, kernel, (unsigned)g.x, (unsigned)g.y, (unsigned)g.z, (unsigned)g.threads, 1, 1,
                  0, t->queue->stream, (void **)arguments, NULL);
}

/* They point to the arguments that follow the usual three. */
typedef struct {
    const void *at[MAX_EXTRA_ARGUMENTS];
} extras;

static bool start_on(const task *t, CUfunction kernel, cuda_grid g, const launch *l, extras extra, pirun_error *err)
{
    gpu_arguments a = gpu_arguments_of(l);
    const void *arguments[3 + MAX_EXTRA_ARGUMENTS] = {&t->queue->work, &t->queue->prepared->constants, &a};
    memcpy(arguments + 3, extra.at, sizeof extra.at);
    return start(t, kernel, g, arguments, err);
}

static int threads_for(int items)
{
    return MIN(GPU_MAX_THREADS, ROUND_UP(items, WARP));
}

/* A thread for every four columns of a chunk. */
static cuda_grid row_grid(const task *t, int cols)
{
    return (cuda_grid){t->rows, CEIL_DIV(cols, GPU_CHUNK), 1, threads_for(CEIL_DIV(cols, 4))};
}

static bool start_narrow_norm(const task *t, const launch *norm, const CUdeviceptr *into, pirun_error *err)
{
    int centered = norm->node->op == OP_LAYER_NORM;
    cuda_grid g = row_grid(t, norm->out.cols);
    g.y = 1;
    return start_on(t, t->device->kernels[KERNEL_NARROW_NORM], g, norm, (extras){{into, &centered}}, err);
}

static bool start_narrow_concat(const task *t, const launch *concat, const CUdeviceptr *into, pirun_error *err)
{
    return start_on(t, t->device->kernels[KERNEL_NARROW_CONCAT], row_grid(t, concat->out.cols), concat,
                    (extras){{into}}, err);
}

static bool narrow_x(const task *t, pirun_error *err)
{
    const launch *l = t->launch;
    const CUdeviceptr *into = &t->queue->scratch[SCRATCH_NARROW];
    launch first = {l->node, .out = l->in[0], .in = {l->in[0], l->in[LINEAR_NORM_GAIN], l->in[LINEAR_NORM_SHIFT]}};
    return l->node->attr.normed ? start_narrow_norm(t, &first, into, err) : start_narrow_concat(t, &first, into, err);
}

static bool widen_weights(const task *t, pirun_error *err)
{
    const matrix *m = t->launch->node->weights;
    int runs = CEIL_DIV(m->rows * m->cols, WIDEN_RUN);
    int is_half = cuda_weight_type(t->device, m) == DTYPE_F16;
    const void *arguments[] = {&t->queue->prepared->weights[m->id], &t->queue->scratch[SCRATCH_WEIGHTS], &runs,
                               &is_half};
    cuda_grid g = {CEIL_DIV(runs, GPU_MAX_THREADS), 1, 1, GPU_MAX_THREADS};
    return start(t, t->device->kernels[KERNEL_WIDEN], g, arguments, err);
}

static bool finish_product(const task *t, pirun_error *err)
{
    int pairs = cuda_quad_pairs(t->launch);
    int is_narrow = sums_type(t->launch) == DTYPE_BF16;
    cuda_grid g = {t->rows, CEIL_DIV(pairs, GPU_MAX_THREADS), 1, threads_for(pairs)};
    return start_on(t, t->device->kernels[KERNEL_FINISH], g, t->launch,
                    (extras){{&t->queue->scratch[SCRATCH_SUMS], &is_narrow}}, err);
}

static bool enqueue_linear(const task *t, pirun_error *err)
{
    const launch *l = t->launch;
    const cuda_prepared *p = t->queue->prepared;
    kernel_id thin;
    cuda_grid g;
    if (cuda_thin_route(t->device, l, t->rounded, &thin, &g))
        return start_on(t, t->device->kernels[thin], g, l, (extras){{&p->weights[l->node->weights->id]}}, err);

    if (needs_narrowing(l) && !narrow_x(t, err))
        return false;
    if (needs_widening(t->device, l) && !widen_weights(t, err))
        return false;
    if (!cuda_multiply(t->queue, t->index, t->rows, err))
        return false;
    return p->notes[t->index].direct || finish_product(t, err);
}

static bool enqueue_attention(const task *t, pirun_error *err)
{
    attention_split split;
    cuda_grid g = cuda_attention_grid(t->device, t->launch, t->rounded, &split);
    extras extra = {{&split, &t->queue->scratch[SCRATCH_SUMS], &t->queue->scratch[SCRATCH_ARRIVALS]}};
    return start_on(t, t->device->kernels[cuda_attention_kernel(t->launch)], g, t->launch, extra, err);
}

/* A plan keeps narrow values dense. */
static bool enqueue_narrow_rows(const task *t, pirun_error *err)
{
    const launch *l = t->launch;
    CUdeviceptr into = t->queue->work + l->out.offset * sizeof(float);
    if (l->node->op == OP_CONCAT)
        return start_narrow_concat(t, l, &into, err);
    if (l->node->op != OP_GATHER)
        return start_narrow_norm(t, l, &into, err);
    cuda_grid g = row_grid(t, l->in[0].cols);
    g.z = l->in[1].cols;
    return start_on(t, t->device->kernels[KERNEL_NARROW_GATHER], g, l, (extras){{&into}}, err);
}

static bool enqueue_task(const task *t, pirun_error *err)
{
    const launch *l = t->launch;
    if (l->node->op == OP_LINEAR)
        return enqueue_linear(t, err);
    if (l->node->op == OP_ATTENTION)
        return enqueue_attention(t, err);
    if (l->out.type == DTYPE_BF16)
        return enqueue_narrow_rows(t, err);
    cuda_grid g = row_grid(t, l->out.cols);
    g.y = gpu_row_grid(l, t->rounded).y;
    return start_on(t, t->device->row_kernels[l->node->op], g, l, (extras){0}, err);
}

bool cuda_enqueue(const cuda_queue *q, int first, int count, const int *rounded, pirun_error *err)
{
    const cuda_prepared *p = q->prepared;
    task t = {q, p->device, .rounded = rounded};
    for (t.index = first; t.index < first + count; t.index++) {
        t.launch = &p->base.plan->launches[t.index];
        t.rows = extent_value(t.launch->out.rows, rounded);
        if (t.rows > 0 && !enqueue_task(&t, err))
            return false;
    }
    return true;
}
