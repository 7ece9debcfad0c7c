/* Adds up what a program will need, on the device and on the host. */
#include "base/numbers.h"
#include "base/platform.h"
#include "compiler/compiler.h"

static bool check_room(const program *p, const char *where, size_t needed, size_t available, pirun_error *err)
{
    return needed <= available ||
           fail(err, PIRUN_OUT_OF_MEMORY,
                "too little memory: this policy needs %.2f GB %s, and %.2f GB are available; close other programs, or "
                "choose %sa narrower precision or another device",
                gigabytes(needed), where, gigabytes(available),
                p->graph.limits[GRAPH_BATCH] > 1 ? "a smaller `max_batch`, " : "");
}

static size_t resident_table_bytes(const program *p)
{
    for (int i = 0; i < p->graph.count; i++) {
        const tensor *table = p->graph.nodes[i]->table;
        if (table && (table->compute || option_flag(&p->options, "resident_tokens")))
            return tensor_bytes(table);
    }
    return 0;
}

static bool add_weights(program *p, const device *d, size_t *total, pirun_error *err)
{
    const matrix **matrices = plan_matrices(&p->executable.plan, d, &p->memory, err);
    for (const matrix **m = matrices; m && *m; m++)
        *total += d->info.backend->weight_bytes(d, *m);
    return matrices != NULL;
}

typedef struct {
    size_t own;       /* the weights and constants that the device holds */
    size_t fallbacks; /* what the host holds for the launches that it runs itself */
} weight_sizes;

/* Fills in the program's figures too. */
static bool add_up(const compiler *c, weight_sizes *sizes, pirun_error *err)
{
    program *p = c->program;
    const plan *layout = &p->executable.plan;
    *sizes = (weight_sizes){layout->constant_floats * sizeof(float), resident_table_bytes(p)};
    for (int place = 0; place < c->placer.device_count; place++)
        if (!add_weights(p, c->placer.devices[place], place == 0 ? &sizes->own : &sizes->fallbacks, err))
            return false;
    p->weight_bytes = sizes->own + sizes->fallbacks;

    const backend *b = p->device->info.backend;
    p->context_bytes = layout->work_floats * sizeof(float);
    if (b->scratch_bytes)
        p->context_bytes += b->scratch_bytes(p->device, layout);
    return true;
}

static bool check_fits(const program *p, weight_sizes sizes, pirun_error *err)
{
    const plan *layout = &p->executable.plan;
    const device_info *info = &p->device->info;
    size_t own = sizes.own + p->context_bytes;
    if (info->backend->check_plan && !info->backend->check_plan(layout, err))
        return false;
    if (!info->runs_on_host && !check_room(p, text_format("on %s", info->name).s, own, info->memory, err))
        return false;
    size_t on_host = sizes.fallbacks + (info->uses_host_memory ? own : layout->io_floats * sizeof(float));
    bool is_pinned = info->uses_host_memory && info->is_gpu; /* a GPU's pages cannot go to swap */
    size_t available = platform_available_memory(is_pinned ? MEMORY_RESIDENT : MEMORY_SWAPPABLE);
    return check_room(p, "of main memory", on_host, available, err);
}

/* Lets the device trade memory for speed, if the program still fits then. */
static bool choose_spending(const compiler *c, pirun_error *err)
{
    device *d = c->placer.devices[0];
    const backend *b = d->info.backend;
    if (!b->spend_memory)
        return true;
    b->spend_memory(d, true);
    weight_sizes sizes;
    if (!add_up(c, &sizes, err))
        return false;
    b->spend_memory(d, check_fits(c->program, sizes, &(pirun_error){0}));
    return true;
}

bool check_memory(compiler *c, pirun_error *err)
{
    weight_sizes sizes;
    if (!choose_spending(c, err) || !add_up(c, &sizes, err))
        return false;
    if (check_fits(c->program, sizes, err))
        return true;
    if (!c->settings->plan_only || c->optional)
        return false;
    log_warning(&c->program->log, "%s", err->message); /* one may well inspect a policy that is for a larger machine */
    return true;
}
