/* One caller's stream, memory and CUDA graphs. */
#include "base/platform.h"
#include "device/cuda/internal.h"

typedef struct recording {
    const cuda_queue *queue;
    int first, count, rounded[GRAPH_VARIABLES];
    CUgraphExec graph;
    struct recording *next;
} recording;

static void free_recordings(void *q)
{
    arena_free(&((cuda_queue *)q)->recorded);
}

static bool clear_arrivals(const cuda_queue *q, size_t size, pirun_error *err)
{
    static const unsigned zeros[MAX_DIVIDED_BLOCKS];
    return size == 0 || (DRIVER(err, cuMemcpyHtoDAsync_v2, q->scratch[SCRATCH_ARRIVALS], zeros, size, q->stream) &&
                         DRIVER(err, cuStreamSynchronize, q->stream));
}

static bool set_up(cuda_queue *q, arena *memory, pirun_error *err)
{
    const cuda_device *d = q->prepared->device;
    const plan *layout = q->prepared->base.plan;
    size_t sizes[SCRATCH_COUNT], work_bytes = layout->work_floats * sizeof(float);
    cuda_scratch_sizes(d, layout, sizes);
    for (int i = 0; i < SCRATCH_COUNT; i++)
        if (!cuda_allocate(d, sizes[i], memory, &q->scratch[i], err))
            return false;
    if (!cuda_allocate(d, work_bytes, memory, &q->work, err))
        return false;
    q->staging = cuda_allocate_pinned(d, layout->io_floats * sizeof(float), memory, err);
    if (!q->staging || !arena_defer(memory, free_recordings, q, err) || !cuda_open_stream(d, memory, &q->stream, err))
        return false;
    if (!clear_arrivals(q, sizes[SCRATCH_ARRIVALS], err))
        return false;
    return !q->replay || atomic_load(q->prepared->is_warm) || cuda_warm_products(q, err);
}

static bool has_widened_weights(const cuda_prepared *p)
{
    const plan *layout = p->base.plan;
    for (const launch *l = layout->launches; l < layout->launches + layout->launch_count; l++) {
        const matrix *m = l->node->weights;
        if (m && m->type != DTYPE_F32 && cuda_weight_type(p->device, m) == DTYPE_F32)
            return true;
    }
    return false;
}

queue *cuda_open_queue(const prepared *p, float *host, bool replay, arena *memory, pirun_error *err)
{
    cuda_queue *q =
        arena_copy(memory, &(cuda_queue){{p, host}, (const cuda_prepared *)p, .replay = replay}, 1, sizeof *q, err);
    if (!q || !cuda_enter(q->prepared->device, err))
        return NULL;
    if (cuda_leave(set_up(q, memory, err)))
        return &q->base;
    if (err->code == PIRUN_OUT_OF_MEMORY && has_widened_weights(q->prepared))
        error_append(err, ". With the option cuda.widen_at_load=false, the weights would take less");
    return NULL;
}

static bool enqueue_recording(const void *job, pirun_error *err)
{
    const recording *r = job;
    return cuda_enqueue(r->queue, r->first, r->count, r->rounded, err);
}

static bool takes_batches(const cuda_queue *q)
{
    return q->prepared->buckets.limit[GRAPH_BATCH] > 1;
}

/* Buckets are captured many at once, so that no later prompt or batch size has to wait for its own: those that differ
 * from the wanted one only in such sizes, and with batches also every one for a lone request, unless a
 * memory of frames makes those too many. */
static bool record_buckets(cuda_queue *q, const recording *wanted, pirun_error *err)
{
    const buckets *b = &q->prepared->buckets;
    enum { MOST_MIXES = 16 };
    bool with_lone = takes_batches(q) && buckets_block_mixes(b) <= MOST_MIXES;
    recording r = *wanted;
    buckets_first(b, r.rounded);
    do {
        bool is_lone = with_lone && r.rounded[GRAPH_BATCH] == 1 && !buckets_lack_blocks(b, r.rounded);
        if (!is_lone && !buckets_have_same_blocks(b, r.rounded, wanted->rounded))
            continue;
        r.next = q->recordings;
        if (!cuda_capture(q->prepared->device, q->stream, enqueue_recording, &r, &q->recorded, &r.graph, err))
            return false;
        q->recordings = arena_copy(&q->recorded, &r, 1, sizeof r, err);
        if (!q->recordings)
            return false;
    } while (buckets_next(b, r.rounded));
    return true;
}

static CUgraphExec find_recording(const cuda_queue *q, const recording *wanted)
{
    for (const recording *r = q->recordings; r; r = r->next)
        if (r->first == wanted->first && r->count == wanted->count &&
            memcmp(r->rounded, wanted->rounded, sizeof r->rounded) == 0)
            return r->graph;
    return NULL;
}

/* With batches, only a range's first call captures. Graphs for every mix of cameras would take much memory, and a batch
 * keeps the GPU busy for long enough to hide plain launches. */
static bool should_capture(const cuda_queue *q, const recording *wanted)
{
    if (!q->replay || find_recording(q, wanted))
        return false;
    for (const recording *r = q->recordings; r && takes_batches(q); r = r->next)
        if (r->first == wanted->first && r->count == wanted->count)
            return false;
    return true;
}

static bool run_range(cuda_queue *q, const recording *wanted, pirun_error *err)
{
    if (should_capture(q, wanted) && !record_buckets(q, wanted, err)) {
        if (!DRIVER(err, cuStreamSynchronize, q->stream)) /* more is wrong than the capture */
            return false;
        log_warning(q->prepared->device->base.settings.log,
                    "capturing a CUDA graph failed, so the kernels are launched one by one, which is slower: %s",
                    err->message);
        q->replay = false;
        q->recordings = NULL;
        arena_free(&q->recorded);
    }
    CUgraphExec recorded = find_recording(q, wanted);
    return recorded ? DRIVER(err, cuGraphLaunch, recorded, q->stream) : enqueue_recording(wanted, err);
}

bool cuda_run(queue *base, int first_launch, int count, const int *variables, pirun_error *err)
{
    cuda_queue *q = (cuda_queue *)base;
    recording wanted = {q, first_launch, count};
    buckets_round(&q->prepared->buckets, variables, wanted.rounded);
    for (int v = 0; v < GRAPH_VARIABLES; v++)
        if (variables[v] < 0 || variables[v] > wanted.rounded[v])
            return fail(err, PIRUN_INTERNAL_ERROR, "variable %d is %d, past its limit", v, variables[v]);
    return cuda_enter(q->prepared->device, err) && cuda_leave(run_range(q, &wanted, err));
}

/* Inputs and outputs go through pinned memory. Only a fallback copies anything else, and then waits for it. */
static bool copy_range(cuda_queue *q, copy_direction direction, size_t offset, size_t floats, bool wait,
                       pirun_error *err)
{
    bool staged = offset + floats <= q->prepared->base.plan->io_floats;
    float *host = q->base.host + offset, *through = staged ? q->staging + offset : host;
    CUdeviceptr remote = q->work + offset * sizeof(float);
    size_t size = floats * sizeof(float);
    if (direction == COPY_TO_DEVICE) {
        if (staged)
            memcpy(through, host, size);
        return DRIVER(err, cuMemcpyHtoDAsync_v2, remote, through, size, q->stream) &&
               ((staged && !wait) || DRIVER(err, cuStreamSynchronize, q->stream));
    }
    bool ok = DRIVER(err, cuMemcpyDtoHAsync_v2, through, remote, size, q->stream) &&
              DRIVER(err, cuStreamSynchronize, q->stream);
    if (ok && staged)
        memcpy(host, through, size);
    return ok;
}

bool cuda_copy(queue *base, copy_direction direction, size_t offset, size_t floats, bool wait, pirun_error *err)
{
    cuda_queue *q = (cuda_queue *)base;
    return floats == 0 ||
           (cuda_enter(q->prepared->device, err) && cuda_leave(copy_range(q, direction, offset, floats, wait, err)));
}

bool cuda_synchronize(queue *base, pirun_error *err)
{
    cuda_queue *q = (cuda_queue *)base;
    return cuda_enter(q->prepared->device, err) && cuda_leave(DRIVER(err, cuStreamSynchronize, q->stream));
}

typedef struct {
    const cuda_queue *queue;
    const int *launches;
    int count, rounded[GRAPH_VARIABLES];
} sample;

static bool enqueue_sample(const void *job, pirun_error *err)
{
    const sample *s = job;
    for (int i = 0; i < s->count; i++)
        if (!cuda_enqueue(s->queue, s->launches[i], 1, s->rounded, err))
            return false;
    return true;
}

/* If the capture fails, so will that of a call, and plain launches are what matters. */
static bool time_sample(const sample *s, arena *memory, double *seconds, pirun_error *err)
{
    CUstream stream = s->queue->stream;
    CUgraphExec recorded;
    if (!enqueue_sample(s, err)) /* for cuBLASLt to set its kernels up */
        return false;
    bool captured = cuda_capture(s->queue->prepared->device, stream, enqueue_sample, s, memory, &recorded, err);
    if (!DRIVER(err, cuStreamSynchronize, stream))
        return false;
    double start = platform_seconds();
    bool ok = (captured ? DRIVER(err, cuGraphLaunch, recorded, stream) : enqueue_sample(s, err)) &&
              DRIVER(err, cuStreamSynchronize, stream);
    *seconds = platform_seconds() - start;
    return ok;
}

bool cuda_time_replay(queue *base, const int *launches, int count, const int *variables, double *seconds,
                      pirun_error *err)
{
    sample s = {(const cuda_queue *)base, launches, count};
    buckets_round(&s.queue->prepared->buckets, variables, s.rounded);
    arena memory = {0};
    bool ok = cuda_enter(s.queue->prepared->device, err) && cuda_leave(time_sample(&s, &memory, seconds, err));
    arena_free(&memory);
    return ok;
}
