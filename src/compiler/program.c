#include "compiler/program.h"

#include "base/numbers.h"
#include "base/platform.h"
#include "compiler/memory_plan.h"
#include "compiler/select.h"
#include "compiler/trace.h"
#include "compiler/tune.h"
#include "graph/pass.h"

#include <stdlib.h>

const char *const COMPILE_MODES[] = {"none", "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs",
                                     NULL};

static const struct mode {
    bool optimize, replay, tune;
} MODES[] = {{false, false, false}, {true, false, false}, {true, true, false}, {true, true, true}, {true, false, true}};

/* One attempt, on one device. */
typedef struct {
    program *program;
    const compile_settings *settings;
    const struct mode *mode;
    placer placer;
    int graphs_traced;
} compiler;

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

/* The chosen device, if there is one, and then those that it falls back on. */
static bool open_devices(compiler *c, const device_info *info, pirun_error *err)
{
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

static bool resolve_options(compiler *c, const device_info *info, pirun_error *err)
{
    const compile_settings *s = c->settings;
    program *p = c->program;
    int mode = text_find(COMPILE_MODES, s->mode ? s->mode : "max-autotune");
    if (mode < 0)
        return fail(err, PIRUN_BAD_ARGUMENT, "there is no compile mode \"%s\"; choose from %s", s->mode,
                    text_join(COMPILE_MODES).s);
    p->mode = COMPILE_MODES[mode];
    c->mode = &MODES[mode];
    if (!options_resolve(info->backend, s->backends, s->options, s->option_count, &s->log, &p->options, err))
        return false;
    option_suggest(&p->options, "epilogue_fusion", OPTION_FLAG[c->mode->optimize]);
    option_suggest(&p->options, "shape_padding", OPTION_FLAG[c->mode->optimize]);
    option_suggest(&p->options, "max_autotune", OPTION_FLAG[c->mode->tune]);
    if (!c->mode->optimize && option_flag(&p->options, "epilogue_fusion"))
        log_warning(&s->log, "compile mode none runs no passes, so epilogue_fusion is ignored");
    return placer_check_disabled(option_text(&p->options, "disable_ops"), err);
}

static precision widen(precision wanted, unsigned available)
{
    if (available >> wanted & 1)
        return wanted;
    if (wanted == PRECISION_INT8 && available >> PRECISION_INT16 & 1)
        return PRECISION_INT16;
    return wanted == PRECISION_INT8 && available >> PRECISION_BF16 & 1 ? PRECISION_BF16 : PRECISION_F32;
}

static void hint_at_bf16(const compiler *c)
{
    const device_info *info = &c->program->device->info;
    bool could_gain = info->is_gpu && info->linear_precisions >> PRECISION_BF16 & 1;
    for (int i = 0; i < PROGRAM_MAX_STAGES; i++)
        could_gain = could_gain && c->settings->precisions[i].precision == PRECISION_F32;
    if (could_gain)
        log_info(&c->program->log, "%s runs in exact float32; precision bf16 is faster on it", info->name);
}

static bool resolve_precisions(compiler *c, pirun_error *err)
{
    program *p = c->program;
    const device_info *info = &p->device->info;
    bool announced[PRECISION_COUNT] = {false};
    for (int i = 0; i < PROGRAM_MAX_STAGES; i++) {
        precision wanted = c->settings->precisions[i].precision, used = widen(wanted, info->linear_precisions);
        p->precisions[i] = (stage_precision){c->settings->precisions[i].stage, used};
        if (used == wanted || announced[wanted])
            continue;
        announced[wanted] = true;
        if (c->settings->strict)
            return fail(err, PIRUN_UNSUPPORTED, "%s (%s) lacks the precision %s. Without strict it would use %s",
                        info->name, info->description, PRECISION_NAMES[wanted], PRECISION_NAMES[used]);
        log_warning(&p->log, "%s (%s) lacks the precision %s, so it uses %s", info->name, info->description,
                    PRECISION_NAMES[wanted], PRECISION_NAMES[used]);
    }
    return true;
}

static precision precision_of(void *user, const node *n)
{
    const program *p = ((compiler *)user)->program;
    for (const stage_precision *s = p->precisions; s < p->precisions + PROGRAM_MAX_STAGES; s++)
        if (s->stage && n->stage && text_equal(s->stage, n->stage))
            return n->op == OP_LINEAR || p->device->info.attention_precisions >> s->precision & 1 ? s->precision
                                                                                                  : PRECISION_F32;
    return PRECISION_F32;
}

static bool evaluate(void *user, const graph *g, float *const *outputs, pirun_error *err)
{
    compiler *c = user;
    if (c->settings->plan_only)
        return true;
    arena memory = {0};
    executable x = {0};
    bool ok = plan_build(g, true, &memory, &x.plan, err) && placer_place_on_host(&c->placer, &x.plan, err) &&
              executable_run_once(&x, NULL, outputs, &memory, err);
    arena_free(&memory);
    return ok;
}

static bool accepts(void *user, const node *fused)
{
    return placer_accepts_fusion(&((compiler *)user)->placer, fused);
}

static void observe(void *user, const char *pass, const graph *g)
{
    compiler *c = user;
    const option_set *options = &c->program->options;
    pirun_error err;
    if (option_flag(options, "trace.enabled") && c->graphs_traced >= 0 &&
        !trace_write_graph(option_text(options, "trace.folder"), c->graphs_traced++, pass, g, &err)) {
        log_warning(&c->program->log, "the trace is not written: %s", err.message);
        c->graphs_traced = -1;
    }
}

static bool optimize_and_place(compiler *c, pirun_error *err)
{
    program *p = c->program;
    pass_level level = !c->mode->optimize                            ? PASSES_NONE
                       : option_flag(&p->options, "epilogue_fusion") ? PASSES_ALL
                                                                     : PASSES_UNFUSED;
    pass_target target = {c, evaluate, accepts, precision_of, observe};
    bool ok = graph_optimize(&p->graph, level, &target, err) &&
              plan_build(&p->graph, option_flag(&p->options, "shape_padding"), &p->memory, &p->executable.plan, err) &&
              placer_place(&c->placer, &p->executable.plan, err);
    p->placements = c->placer.report;
    p->placement_count = c->placer.report_count;
    return ok;
}

/* A device that cannot multiply would only add copies to the host's work. */
static bool check_useful(const compiler *c, pirun_error *err)
{
    const program *p = c->program;
    const char *reason = NULL;
    for (const placement *line = p->placements; line < p->placements + p->placement_count; line++) {
        if (text_after(line->operation, OPS[OP_LINEAR].name) && !line->reason)
            return true;
        reason = text_after(line->operation, OPS[OP_LINEAR].name) ? line->reason : reason;
    }
    return !reason || c->placer.disabled[0] || fail(err, PIRUN_UNSUPPORTED, "it cannot multiply matrices: %s", reason);
}

static bool check_room(const char *where, size_t needed, size_t available, pirun_error *err)
{
    return needed <= available ||
           fail(err, PIRUN_OUT_OF_MEMORY,
                "too little memory: this policy needs %.2f GB %s, and %.2f GB are available; close other programs, or "
                "choose a narrower precision or another device",
                gigabytes(needed), where, gigabytes(available));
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

static bool check_memory(compiler *c, pirun_error *err)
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
    bool fits = (info->runs_on_host || check_room(text_format("on %s", info->name).s, own, info->memory, err)) &&
                check_room("of main memory", on_host, platform_available_memory(), err);
    if (fits || !c->settings->plan_only || (device_name_is_auto(c->settings->device) && !info->runs_on_host))
        return fits;
    log_warning(&p->log, "%s", err->message); /* one may well inspect a policy that is for a larger machine */
    return true;
}

static bool load(compiler *c, pirun_error *err)
{
    program *p = c->program;
    bool traced = option_flag(&p->options, "trace.enabled");
    p->replay = c->mode->replay && p->device->info.replays && !traced;
    return c->settings->plan_only ||
           (executable_load(&p->executable, c->settings->split | (traced ? SPLIT_LAUNCHES : 0), &p->memory, err) &&
            (!option_flag(&p->options, "max_autotune") || tune(&p->executable, p->device, p->replay, err)));
}

/* An integrated GPU in float32 is unlikely to beat the CPU in the narrow precision that was asked for. */
static bool check_has_precision(const compiler *c, pirun_error *err)
{
    const device_info *info = &c->program->device->info;
    for (const stage_precision *s = c->settings->precisions; s < c->settings->precisions + PROGRAM_MAX_STAGES; s++)
        if (info->uses_host_memory && widen(s->precision, info->linear_precisions) == PRECISION_F32 &&
            s->precision != PRECISION_F32)
            return fail(err, PIRUN_UNSUPPORTED, "it lacks the precision %s", PRECISION_NAMES[s->precision]);
    return true;
}

/* `built` tells whether it got as far as the device. */
static program *compile_for(const device_info *info, graph_builder_fn *build, void *user, bool *built,
                            const compile_settings *settings, pirun_error *err)
{
    compiler c = {.program = calloc(1, sizeof(program)), .settings = settings};
    if (!c.program)
        return (void)fail_no_memory(err), NULL;
    bool optional = device_name_is_auto(settings->device) && !info->runs_on_host;
    *built = resolve_options(&c, info, err) && build(user, &c.program->graph, err);
    if (*built && open_devices(&c, info, err) && (!optional || check_has_precision(&c, err)) &&
        resolve_precisions(&c, err) && optimize_and_place(&c, err) && (!optional || check_useful(&c, err)) &&
        check_memory(&c, err) && load(&c, err)) {
        hint_at_bf16(&c);
        return c.program;
    }
    program_free(c.program);
    return NULL;
}

/* Whether another device might not fail like this. */
static bool is_the_devices_fault(pirun_status code)
{
    return code == PIRUN_UNSUPPORTED || code == PIRUN_OUT_OF_MEMORY || code == PIRUN_DEVICE_ERROR ||
           code == PIRUN_NOT_FOUND;
}

program *program_compile(graph_builder_fn *build, void *user, const compile_settings *settings, pirun_error *err)
{
    compile_settings s = *settings;
    s.backends = s.backends ? s.backends : BACKENDS;
    arena memory = {0};
    device_list candidates;
    program *p = NULL;
    bool go_on = devices_choose(s.backends, s.device, &s.log, &memory, &candidates, err);
    for (int i = 0; go_on; i++) {
        const device_info *info = &candidates.devices[i];
        bool built = false;
        p = compile_for(info, build, user, &built, &s, err);
        go_on = !p && built && i + 1 < candidates.count && is_the_devices_fault(err->code);
        if (go_on)
            log_warning(&s.log, "%s (%s) is passed over for %s: %s", info->name, info->description, info[1].name,
                        err->message);
    }
    arena_free(&memory);
    return p;
}

void program_free(program *p)
{
    if (!p)
        return;
    arena_free(&p->memory);
    graph_free(&p->graph);
    free(p);
}

typedef struct {
    const program *program;
    const execution *execution;
} traced_execution;

static void write_timeline(void *object)
{
    const traced_execution *traced = object;
    const program *p = traced->program;
    pirun_error err;
    bool has_run = p->executable.step_count > 0 && traced->execution->step_seconds[0] > 0;
    if (has_run && !trace_write_timeline(option_text(&p->options, "trace.folder"), traced->execution, &err))
        log_warning(&p->log, "the timeline is not written: %s", err.message);
}

execution *program_open_execution(const program *p, arena *memory, pirun_error *err)
{
    execution *e = execution_open(&p->executable, p->replay, memory, err);
    if (!e || !option_flag(&p->options, "trace.enabled"))
        return e;
    traced_execution *traced = arena_copy(memory, &(traced_execution){p, e}, 1, sizeof *traced, err);
    return traced && arena_defer(memory, write_timeline, traced, err) ? e : NULL;
}

execution *program_open_watched(const program *p, pirun_watch_fn *watch, void *user, arena *memory, pirun_error *err)
{
    executable *x = arena_copy(memory, &p->executable, 1, sizeof *x, err);
    execution *e = x && executable_schedule(x, SPLIT_TAPS, memory, err) ? execution_open(x, false, memory, err) : NULL;
    if (e) {
        e->watch = watch;
        e->watch_user = user;
    }
    return e;
}

bool graph_optimize_portable(graph *g, const logger *log, pirun_error *err)
{
    program host = {0};
    compiler c = {.program = &host, .settings = &(compile_settings){.log = *log}};
    bool ok = open_devices(&c, NULL, err) &&
              graph_optimize(g, PASSES_PORTABLE, &(pass_target){.user = &c, .evaluate = evaluate}, err);
    arena_free(&host.memory);
    return ok;
}
