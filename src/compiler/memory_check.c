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

bool check_memory(compiler *c, pirun_error *err)
{
    program *p = c->program;
    const plan *layout = &p->executable.plan;
    const device_info *info = &p->device->info;
    size_t own = layout->constant_floats * sizeof(float), fallbacks = 0;
    for (int place = 0; place < c->placer.device_count; place++) {
        const device *d = c->placer.devices[place];
        const matrix **matrices = plan_matrices(layout, d, &p->memory, err);
        if (!matrices)
            return false;
        for (; *matrices; matrices++)
            *(place == 0 ? &own : &fallbacks) += d->info.backend->weight_bytes(d, *matrices);
    }
    fallbacks += resident_table_bytes(p);
    p->weight_bytes = own + fallbacks;
    p->context_bytes = layout->work_floats * sizeof(float);
    if (info->backend->scratch_bytes)
        p->context_bytes += info->backend->scratch_bytes(p->device, layout);
    own += p->context_bytes;
    size_t on_host = fallbacks + (info->uses_host_memory ? own : layout->io_floats * sizeof(float));
    bool fits = (info->runs_on_host || check_room(p, text_format("on %s", info->name).s, own, info->memory, err)) &&
                check_room(p, "of main memory", on_host, platform_available_memory(), err);
    if (fits || !c->settings->plan_only || c->optional)
        return fits;
    log_warning(&p->log, "%s", err->message); /* one may well inspect a policy that is for a larger machine */
    return true;
}
