#include "support/remote.h"

#include "base/numbers.h"

#include <math.h>
#include <time.h>

enum { MAX_PENDING = 4096 };

remote_behaviour remote;

typedef struct {
    device base;
    device *inner;
} remote_device;

typedef struct {
    prepared base;
    plan plan; /* with its launches on the inner device */
    const prepared *inner;
} remote_prepared;

typedef struct {
    bool is_copy;
    copy_direction direction;
    size_t first, count;
} command;

typedef struct {
    queue base;
    queue *inner;
    command pending[MAX_PENDING];
    int pending_count;
} remote_queue;

static int remote_list(device_info *found, pirun_error *why)
{
    (void)why;
    *found = (device_info){.backend = &REMOTE_BACKEND,
                           .name = "remote:0",
                           .description = "a test device",
                           .vendor = "apple",
                           .memory = remote.memory ? remote.memory : SIZE_MAX,
                           .is_gpu = remote.is_gpu,
                           .uses_host_memory = remote.is_integrated,
                           .async_copies = !remote.blocking_copies,
                           .replays = true};
    return 1;
}

static device *remote_open(const device_info *info, const device_settings *settings, arena *memory, pirun_error *err)
{
    device_info host[BACKEND_MAX_DEVICES];
    REFERENCE_BACKEND.list(host, err);
    remote_device d = {{*info, *settings}, REFERENCE_BACKEND.open(host, settings, memory, err)};
    return d.inner ? arena_copy(memory, &d, 1, sizeof d, err) : NULL;
}

static bool remote_supports(device *d, const node *n, pirun_error *why)
{
    (void)d;
    bool lacking = remote.lacks && (text_equal(remote.lacks, "*") || text_equal(remote.lacks, node_label(n).s));
    return !lacking || fail(why, PIRUN_UNSUPPORTED, "its compiler crashed");
}

static int remote_variants(const device *d, const node *n)
{
    (void)d;
    return n->op == OP_LINEAR ? 2 : 1;
}

static size_t remote_weight_bytes(const device *d, const matrix *m)
{
    (void)d;
    return matrix_bytes(m);
}

static prepared *remote_prepare(const device *d, const plan *p, arena *memory, pirun_error *err)
{
    const device *inner = ((const remote_device *)d)->inner;
    remote_prepared *r = arena_copy(memory, &(remote_prepared){{d, p}, *p}, 1, sizeof *r, err);
    launch *launches = arena_copy(memory, p->launches, (size_t)p->launch_count, sizeof *launches, err);
    if (!r || !launches)
        return NULL;
    for (int i = 0; i < p->launch_count; i++)
        launches[i].device = launches[i].device == d ? inner : NULL;
    r->plan.launches = launches;
    r->inner = REFERENCE_BACKEND.prepare(inner, &r->plan, memory, err);
    return r->inner ? &r->base : NULL;
}

static queue *remote_open_queue(const prepared *p, float *host, bool replay, arena *memory, pirun_error *err)
{
    remote_queue *q = arena_alloc(memory, 1, sizeof *q, err);
    float *own = arena_alloc(memory, p->plan->work_floats, sizeof *own, err);
    if (!q || !own)
        return NULL;
    memset(own, 0xFF, p->plan->work_floats * sizeof *own); /* NaN */
    remote.replaying_queues += replay;
    q->base = (queue){p, host};
    q->inner = REFERENCE_BACKEND.open_queue(((const remote_prepared *)p)->inner, own, false, memory, err);
    return q->inner ? &q->base : NULL;
}

static bool fakes_speed(const launch *l)
{
    if (!l->node->weights || !text_equal(l->node->weights->parts[0]->name, "speed check"))
        return false;
    remote.speed_checks++;
    if (remote.is_slow)
        nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    return true;
}

/* The default is the faster variant, once the device is warm. */
static bool fakes_trial(const launch *l)
{
    if (!l->trial || !remote.starts_cold)
        return false;
    if (l->variant > 0)
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    else if (remote.default_trials++ < 3)
        nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    return true;
}

static bool carry_out(remote_queue *q, command c, pirun_error *err)
{
    float *own = q->inner->host, *host = q->base.host;
    if (c.is_copy) {
        bool up = c.direction == COPY_TO_DEVICE;
        remote.uploaded_floats += up ? c.count : 0;
        memcpy((up ? own : host) + c.first, (up ? host : own) + c.first, c.count * sizeof *own);
        return true;
    }
    int variables[GRAPH_VARIABLES];
    memcpy(variables, own, sizeof variables); /* as a recorded launch would have to */
    for (size_t i = c.first; i < c.first + c.count; i++) {
        const launch *l = &q->base.prepared->plan->launches[i];
        if (fakes_speed(l) || fakes_trial(l))
            continue;
        if (!REFERENCE_BACKEND.run(q->inner, (int)i, 1, variables, err))
            return false;
        if (remote.miscompiles && text_equal(remote.miscompiles, node_label(l->node).s))
            own[l->out.offset + view_span(l->out, variables) - 1] += 0.01F;
    }
    return true;
}

static bool check_alive(remote_queue *q, pirun_error *err)
{
    if (remote.calls_until_lost == 0 || --remote.calls_until_lost > 0)
        return true;
    q->pending_count = 0;
    return fail(err, PIRUN_DEVICE_ERROR, "the device is lost");
}

static bool remote_synchronize(queue *base, pirun_error *err)
{
    remote_queue *q = (remote_queue *)base;
    bool ok = check_alive(q, err);
    for (int i = 0; ok && i < q->pending_count; i++)
        ok = carry_out(q, q->pending[i], err);
    q->pending_count = 0;
    return ok;
}

static bool put_off(queue *base, command c, pirun_error *err)
{
    remote_queue *q = (remote_queue *)base;
    if (!check_alive(q, err) || (q->pending_count == MAX_PENDING && !remote_synchronize(base, err)))
        return false;
    q->pending[q->pending_count++] = c;
    return true;
}

static bool remote_run(queue *q, int first_launch, int count, const int *variables, pirun_error *err)
{
    (void)variables;
    return put_off(q, (command){.first = (size_t)first_launch, .count = (size_t)count}, err);
}

static bool remote_copy(queue *q, copy_direction direction, size_t offset, size_t floats, bool wait, pirun_error *err)
{
    *(direction == COPY_TO_DEVICE ? &remote.uploads : &remote.downloads) += 1;
    remote.unwaited_copies += !wait;
    if (direction == COPY_TO_HOST && !((remote_queue *)q)->pending_count) /* it is undefined until the copy is done */
        memset(q->host + offset, 0xFF, floats * sizeof(float));
    return put_off(q, (command){true, direction, offset, floats}, err) && (!wait || remote_synchronize(q, err));
}

const backend REMOTE_BACKEND = {
    .name = "remote",
    .options = (const option_spec[]){{"remote.colour", "red", NULL}, {0}},
    .aliases = (const device_alias[]){{"mps", "apple"}, {"xpu", "intel"}, {0}},
    .list = remote_list,
    .open = remote_open,
    .supports = remote_supports,
    .variants = remote_variants,
    .weight_bytes = remote_weight_bytes,
    .prepare = remote_prepare,
    .open_queue = remote_open_queue,
    .run = remote_run,
    .copy = remote_copy,
    .synchronize = remote_synchronize,
};
