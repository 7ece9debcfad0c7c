/* One caller's command queue, working memory and kernel objects. Those hold their arguments, so none is shared. */
#include "device/opencl/opencl.h"

enum { FLUSH_INTERVAL = 64 }; /* launches; some drivers start nothing until they are told to */
enum { LAST_KERNEL, LAST_UPLOAD, LAST_DOWNLOAD, WATCHED_COUNT };

typedef struct {
    const built_kernel *built;
    cl_kernel object;
} bound_kernel;

typedef struct {
    queue base;
    const opencl_device *device;
    cl_command_queue commands;
    cl_mem work;
    bound_kernel *recorded;         /* by launch, if it replays */
    cl_kernel reused[KERNEL_COUNT]; /* if it does not, and for batches */
    cl_event watched[WATCHED_COUNT];
} opencl_queue;

/* Takes over `event`, and lets go of the one before it. */
static void watch(opencl_queue *q, int slot, cl_event event)
{
    if (q->watched[slot])
        opencl.clReleaseEvent(q->watched[slot]);
    q->watched[slot] = event;
}

static void release_objects(void *object)
{
    opencl_queue *q = object;
    for (int slot = 0; slot < WATCHED_COUNT; slot++)
        watch(q, slot, NULL);
    for (int i = 0; q->recorded && i < q->base.prepared->plan->launch_count; i++)
        if (q->recorded[i].object)
            opencl.clReleaseKernel(q->recorded[i].object);
    for (int i = 0; i < KERNEL_COUNT; i++)
        if (q->reused[i])
            opencl.clReleaseKernel(q->reused[i]);
}

static bool set_arguments(const opencl_queue *q, cl_kernel kernel, const launch *l, pirun_error *err)
{
    const opencl_prepared *p = (const opencl_prepared *)q->base.prepared;
    const matrix *m = l->node->weights;
    gpu_arguments arguments = gpu_arguments_of(l);
    return OPENCL_CALL(err, clSetKernelArg, kernel, 0, sizeof(cl_mem), &q->work) &&
           OPENCL_CALL(err, clSetKernelArg, kernel, 1, sizeof(cl_mem), &p->constants) &&
           OPENCL_CALL(err, clSetKernelArg, kernel, 2, sizeof arguments, &arguments) &&
           (!m || OPENCL_CALL(err, clSetKernelArg, kernel, 3, sizeof(cl_mem), &p->weights[m->id]));
}

static bool record(opencl_queue *q, arena *memory, pirun_error *err)
{
    const plan *p = q->base.prepared->plan;
    q->recorded = arena_alloc(memory, (size_t)p->launch_count, sizeof *q->recorded, err);
    for (int i = 0; q->recorded && i < p->launch_count; i++) {
        if (p->launches[i].device != &q->device->base)
            continue;
        bound_kernel *k = &q->recorded[i];
        k->built = opencl_kernel_for(q->device, &p->launches[i], p->graph->typical);
        k->object = opencl_create_kernel(k->built, err);
        if (!k->object || !set_arguments(q, k->object, &p->launches[i], err))
            return false;
    }
    return q->recorded != NULL;
}

/* Drivers allocate a buffer at its first use. Filling it brings a lack of memory to light before the first call. */
static bool claim_work(opencl_queue *q, arena *memory, pirun_error *err)
{
    size_t size = q->base.prepared->plan->work_floats * sizeof(float);
    const float zero = 0;
    return (q->work = opencl_buffer(q->device, CL_MEM_READ_WRITE, size, memory, err)) &&
           (q->commands = opencl_commands(q->device, memory, err)) &&
           OPENCL_CALL(err, clEnqueueFillBuffer, q->commands, q->work, &zero, sizeof zero, 0, size, 0, NULL, NULL) &&
           OPENCL_CALL(err, clFinish, q->commands);
}

queue *opencl_open_queue(const prepared *p, float *host, bool replay, arena *memory, pirun_error *err)
{
    opencl_queue *q =
        arena_copy(memory, &(opencl_queue){{p, host}, (const opencl_device *)p->device}, 1, sizeof *q, err);
    bool ok = q && claim_work(q, memory, err) && arena_defer(memory, release_objects, q, err) &&
              (!replay || record(q, memory, err));
    return ok ? &q->base : NULL;
}

/* A batch has rows enough for larger tiles than the recorded ones. All of a family give the same bits. */
static bool bind(opencl_queue *q, int index, const launch *part, const int *variables, bound_kernel *k,
                 pirun_error *err)
{
    bool is_batch = variables[GRAPH_BATCH] > 1;
    if (q->recorded && !is_batch) {
        *k = q->recorded[index];
        return true;
    }
    const plan *p = q->base.prepared->plan;
    k->built = opencl_kernel_for(q->device, &p->launches[index], is_batch ? variables : p->graph->typical);
    cl_kernel *reused = &q->reused[k->built->id];
    k->object = *reused = *reused ? *reused : opencl_create_kernel(k->built, err);
    return k->object && set_arguments(q, k->object, part, err);
}

static bool enqueue(opencl_queue *q, int index, const int *variables, cl_event *event, pirun_error *err)
{
    const launch *l = &q->base.prepared->plan->launches[index];
    if (extent_value(l->out.rows, variables) == 0)
        return true;
    launch part = opencl_shortened(l, variables);
    bound_kernel k;
    if (!bind(q, index, &part, variables, &k, err))
        return false;
    gpu_grid grid = opencl_grid(k.built, &part, variables);
    size_t local[] = {(size_t)k.built->spec.threads, 1}, global[] = {(size_t)grid.x * local[0], (size_t)grid.y};
    return OPENCL_CALL(err, clEnqueueNDRangeKernel, q->commands, k.object, 2, NULL, global, local, 0, NULL, event);
}

static bool blame_device(const opencl_queue *q, pirun_error *err)
{
    return fail_in(err, "%s (%s)", q->device->base.info.name, q->device->base.info.description);
}

bool opencl_run(queue *base, int first_launch, int count, const int *variables, pirun_error *err)
{
    opencl_queue *q = (opencl_queue *)base;
    for (int done = 1; done <= count; done++) {
        cl_event event = NULL;
        if (!enqueue(q, first_launch + done - 1, variables, done == count ? &event : NULL, err))
            return blame_device(q, err);
        if (event)
            watch(q, LAST_KERNEL, event);
        if (done % FLUSH_INTERVAL == 0 && !OPENCL_CALL(err, clFlush, q->commands))
            return blame_device(q, err);
    }
    return true;
}

bool opencl_copy(queue *base, copy_direction direction, size_t offset, size_t floats, bool wait, pirun_error *err)
{
    opencl_queue *q = (opencl_queue *)base;
    if (floats == 0)
        return true;
    size_t start = offset * sizeof(float), size = floats * sizeof(float);
    float *host = base->host + offset;
    cl_event event = NULL;
    bool up = direction == COPY_TO_DEVICE;
    if (!(up ? OPENCL_CALL(err, clEnqueueWriteBuffer, q->commands, q->work, false, start, size, host, 0, NULL, &event)
             : OPENCL_CALL(err, clEnqueueReadBuffer, q->commands, q->work, false, start, size, host, 0, NULL, &event)))
        return blame_device(q, err);
    watch(q, up ? LAST_UPLOAD : LAST_DOWNLOAD, event);
    return !wait || opencl_synchronize(base, err);
}

static bool query_status(cl_event event, int32_t *status, pirun_error *err)
{
    return OPENCL_CALL(err, clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof *status, status, NULL) &&
           opencl_check(MIN(*status, CL_COMPLETE), "queued work", err);
}

/* clFinish may succeed though the work was abandoned, which would leave the last call's actions in the host's memory.
 * Only an event tells. Rusticl's clFinish also returns before its events are complete, so those are waited for. */
static bool check_completed(cl_event event, pirun_error *err)
{
    int32_t status = CL_COMPLETE;
    if (event && !query_status(event, &status, err))
        return false;
    if (status == CL_COMPLETE)
        return true;
    if (!OPENCL_CALL(err, clWaitForEvents, 1, &event) || !query_status(event, &status, err))
        return false;
    return status == CL_COMPLETE || fail(err, PIRUN_DEVICE_ERROR, "clWaitForEvents returned with work still queued");
}

bool opencl_synchronize(queue *base, pirun_error *err)
{
    opencl_queue *q = (opencl_queue *)base;
    bool ok = OPENCL_CALL(err, clFinish, q->commands);
    for (int slot = 0; slot < WATCHED_COUNT; slot++) {
        ok = ok && check_completed(q->watched[slot], err);
        watch(q, slot, NULL);
    }
    if (!ok)
        error_append(err, "; the device may have been lost or reset, so load the policy again");
    return ok || blame_device(q, err);
}
