#include "base/platform.h"
#include "compiler/compiler.h"

static void close_pool(void *threads)
{
    pool_close(threads);
}

static bool open_device(compiler *c, const device_info *info, const device_settings *settings, pirun_error *err)
{
    device *d = info->backend->open(info, settings, &c->program->memory, err);
    c->placer.devices[c->placer.device_count++] = d;
    return d != NULL;
}

static bool open_host(compiler *c, const backend *b, const device_settings *settings, pirun_error *err)
{
    device_info found[BACKEND_MAX_DEVICES];
    return b->list(found, err) > 0 && open_device(c, found, settings, err);
}

bool open_devices(compiler *c, pirun_error *err)
{
    const device_info *info = c->info;
    program *p = c->program;
    pool *threads = pool_open(c->settings->threads > 0 ? c->settings->threads : platform_cpu_count(), err);
    if (!threads || !arena_defer(&p->memory, close_pool, threads, err))
        return false;
    p->log = c->settings->log;
    p->cache = cache_at(c->settings->cache_folder, &p->log);
    c->placer = (placer){.disabled = option_text(&p->options, "disable_ops"),
                         .strict = c->settings->strict,
                         .log = &p->log,
                         .memory = &p->memory};
    device_settings settings = {&p->options, threads, &p->cache, &p->log, c->settings->strict};
    bool ok = (!info || open_device(c, info, &settings, err)) &&
              ((info && info->runs_on_host) || open_host(c, &HOST_BACKEND, &settings, err)) &&
              open_host(c, &REFERENCE_BACKEND, &settings, err);
    p->device = c->placer.devices[0];
    return ok;
}
