/* Times the policy's largest product on a GPU and on the CPU, each in the precision that it would use. A small GPU in
 * float32 can be well behind a CPU in integers, or well ahead, and nothing that a driver reports tells which. */
#include "base/platform.h"
#include "base/random.h"
#include "compiler/compiler.h"
#include "compiler/memory_plan.h"

/* Enough to fill any such GPU, and about 10 GFLOP at most. */
enum { MAX_ROWS = 576, MAX_DEPTH = 2048, MAX_OUTPUTS = 4096 };

/* The best run counts. They go on for a while, as an idle GPU takes some time to raise its clock. */
enum { MIN_RUNS = 3, MAX_RUNS = 50 };
static const double MIN_SECONDS = 0.25;

typedef struct {
    int rows, depth, outputs;
    dtype weight_type;
    precision setting; /* of its stage */
} product;

static precision setting_for(const compile_settings *settings, const node *n)
{
    for (const stage_precision *s = settings->precisions; s < settings->precisions + PROGRAM_MAX_STAGES; s++)
        if (s->stage && n->stage && text_equal(s->stage, n->stage))
            return s->precision;
    return PRECISION_F32;
}

static product largest_product(const compiler *c)
{
    const graph *g = &c->program->graph;
    product largest = {0};
    double most = 0;
    for (int i = 0; i < g->count; i++) {
        const matrix *m = g->nodes[i]->weights;
        int rows = extent_value(g->nodes[i]->rows, g->typical);
        double work = m && !m->sensitive ? (double)rows * m->rows * m->cols : 0;
        if (work <= most)
            continue;
        most = work;
        largest = (product){MIN(rows, MAX_ROWS), MIN(m->cols, MAX_DEPTH), MIN(m->rows, MAX_OUTPUTS), m->type,
                            setting_for(c->settings, g->nodes[i])};
    }
    return largest;
}

static void *random_values(graph *g, dtype type, int rows, int cols)
{
    rng random = {1};
    size_t count = (size_t)rows * (size_t)cols;
    void *values = graph_alloc(g, count, dtype_size(type));
    for (size_t i = 0; values && i < count; i++)
        dtype_store(type, values, i, (float)(random_uniform(&random) - 0.5));
    return values;
}

static bool build(graph *g, const product *p, precision used, pirun_error *err)
{
    tensor *weights = graph_alloc(g, 1, sizeof *weights);
    if (!weights)
        return graph_ok(g, err);
    *weights = (tensor){.name = "speed check", .type = p->weight_type, .rank = 2, .shape = {p->outputs, p->depth}};
    weights->memory = random_values(g, p->weight_type, p->outputs, p->depth);
    matrix m = {.part_count = 1, .parts = {weights}, .cols = p->depth, .format = format_for_precision(used)};
    node *x = graph_constant(g, NULL, p->rows, p->depth, random_values(g, DTYPE_F32, p->rows, p->depth));
    node *y = graph_linear(g, x, graph_matrix(g, m), NULL);
    y->attr.precision = (int)used;
    graph_output(g, y);
    return graph_ok(g, err);
}

/* The first run is whole, and is not timed. The others leave out the copies. */
static bool time_runs(execution *e, double *best, pirun_error *err)
{
    const int *variables = e->executable->plan.graph->limits;
    if (!execution_run(e, variables, err))
        return false;
    *best = INFINITY;
    double deadline = platform_seconds() + MIN_SECONDS;
    for (int run = 0; run < MIN_RUNS || (run < MAX_RUNS && platform_seconds() < deadline); run++) {
        double start = platform_seconds();
        if (!execution_step(e, &(step){STEP_RUN, .count = 1}, variables, err) ||
            !execution_step(e, &(step){STEP_WAIT}, variables, err))
            return false;
        *best = fmin(*best, platform_seconds() - start);
    }
    return true;
}

static bool time_graph(const graph *g, device *d, arena *memory, double *seconds, pirun_error *err)
{
    executable *x = arena_alloc(memory, 1, sizeof *x, err);
    if (!x || !plan_build(g, true, memory, &x->plan, err))
        return false;
    if (!d->info.backend->supports(d, g->outputs[0], err))
        return fail_in(err, "it cannot multiply matrices");
    x->plan.launches[0].device = d;
    execution *e = executable_load(x, 0, memory, err) ? execution_open(x, false, memory, err) : NULL;
    return e && time_runs(e, seconds, err);
}

static bool time_product(const product *p, device *d, double *seconds, pirun_error *err)
{
    graph g = {0};
    arena memory = {0};
    bool ok = build(&g, p, precision_on(&d->info, p->setting), err) && time_graph(&g, d, &memory, seconds, err);
    arena_free(&memory);
    graph_free(&g);
    return ok;
}

static text cache_key(const product *p, const device_info *gpu, const device_info *cpu)
{
    return text_format("%d %d %d %d %d %d|%s|%s|%s", p->rows, p->depth, p->outputs, (int)p->weight_type,
                       (int)precision_on(gpu, p->setting), (int)precision_on(cpu, p->setting), gpu->description,
                       gpu->driver, cpu->description);
}

typedef struct {
    double gpu, cpu;
} timings;

static bool recall_or_time(program *on, const product *p, device *gpu, device *cpu, timings *seconds, pirun_error *err)
{
    text key = cache_key(p, &gpu->info, &cpu->info);
    bytes entry;
    if (cache_read(&on->cache, "speed", key.s, &on->memory, &entry) && entry.size == sizeof *seconds) {
        memcpy(seconds, entry.data, sizeof *seconds);
        return true;
    }
    if (!time_product(p, gpu, &seconds->gpu, err) || !time_product(p, cpu, &seconds->cpu, err))
        return false;
    cache_write(&on->cache, "speed", key.s, (bytes){(const char *)seconds, sizeof *seconds});
    return true;
}

/* A card with memory of its own and tensor cores is beyond any CPU. */
static bool is_surely_faster(const device_info *gpu)
{
    return !gpu->uses_host_memory && gpu->auto_precision != PRECISION_F32;
}

static bool would_refuse(const compiler *c, const device_info *info, precision setting)
{
    return c->settings->strict && setting != PRECISION_AUTO && precision_on(info, setting) != setting;
}

/* As it would be if it were chosen. The one that the GPU falls back on knows only the GPU's options. */
static device *open_cpu(const compiler *c, pirun_error *err)
{
    const compile_settings *s = c->settings;
    arena *memory = &c->program->memory;
    device_settings settings = c->placer.devices[0]->settings;
    settings.options = arena_alloc(memory, 1, sizeof *settings.options, err);
    if (!settings.options ||
        !options_resolve(&HOST_BACKEND, s->backends, s->options, s->option_count, &(logger){0}, settings.options, err))
        return NULL;
    device_info found[BACKEND_MAX_DEVICES];
    return HOST_BACKEND.list(found, err) > 0 ? HOST_BACKEND.open(found, &settings, memory, err) : NULL;
}

bool check_speed(compiler *c, pirun_error *err)
{
    device *gpu = c->placer.devices[0];
    product p = largest_product(c);
    if (!c->optional || p.rows == 0 || is_surely_faster(&gpu->info))
        return true;
    device *cpu = open_cpu(c, err);
    if (!cpu)
        return false;
    if (would_refuse(c, &cpu->info, p.setting))
        return true;

    timings seconds;
    if (!recall_or_time(c->program, &p, gpu, cpu, &seconds, err))
        return false;
    text times = text_format("a large product takes %.3g ms there in %s, and %.3g ms on the CPU in %s",
                             1e3 * seconds.gpu, PRECISION_NAMES[precision_on(&gpu->info, p.setting)], 1e3 * seconds.cpu,
                             PRECISION_NAMES[precision_on(&cpu->info, p.setting)]);
    if (seconds.gpu > seconds.cpu)
        return fail(err, PIRUN_UNSUPPORTED, "it is slower: %s. Name either with `device` to choose yourself", times.s);
    log_info(&c->program->log, "%s is faster than the CPU: %s", gpu->info.name, times.s);
    return true;
}
