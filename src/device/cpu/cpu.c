/* The CPU back end. */
#include "base/platform.h"
#include "device/cpu/blas.h"
#include "device/cpu/embed.h"
#include "device/cpu/packed_keys.h"
#include "device/cpu/weight_cache.h"

typedef struct {
    device base;
    cpu_level level;
    blas blas; /* which may take the float32 products */
} cpu_device;

typedef struct {
    prepared base;
    const char **weights; /* by matrix id */
    const token_table *tokens;
    key_store *key_stores; /* KEY_RUNS for each launch */
} cpu_prepared;

typedef struct {
    queue base;
    char *scratch;
    word *packed_keys;
} cpu_queue;

static const option_spec OPTIONS[] = {
    {"cpu.kernels", "auto", CPU_LEVEL_NAMES},
    {"cpu.blas", "auto", NULL},
    {"cpu.weight_cache", "false", OPTION_FLAG},
    {"cpu.weight_cache_mb", "16000", OPTION_NUMBER},
    {0},
};

static const cpu_level *level_of(const device *d)
{
    return &((const cpu_device *)d)->level;
}

/* NULL unless this matrix's product goes to a BLAS. */
static const blas *blas_for(const device *d, const matrix *m)
{
    const blas *library = &((const cpu_device *)d)->blas;
    return m->format == FORMAT_REARRANGED && library->sgemm ? library : NULL;
}

const product_kernel *product_for(const device *d, const matrix *m)
{
    const cpu_level *level = level_of(d);
    if (level->products[precision_for_format(m->format)])
        return level->products[precision_for_format(m->format)];
    if (!level->kernels)
        return NULL;
    bool balanced = m->format == FORMAT_REARRANGED && !blas_for(d, m) && level->kernels->rearranged_products &&
                    m->type != DTYPE_F16;
    return balanced ? &level->kernels->rearranged_products[m->type] : &level->kernels->float_products[m->type];
}

static void describe_arithmetic(const cpu_level *level, device_info *info)
{
    info->linear_precisions = 0;
    for (int p = 0; p < PRECISION_COUNT; p++)
        info->linear_precisions |= level->products[p] ? 1U << p : 0;
    bool faster = level->kernels && INT16_BEATS_FLOATS;
    info->attention_precisions = faster ? 1U << PRECISION_INT16 : 0;
    info->auto_precision = faster ? PRECISION_INT16 : PRECISION_F32;
    info->rearranged_rows = level->kernels && cpu_has_spare_adders() ? level->kernels->rearranged_from_rows : 0;
}

static int list_as(const backend *b, device_info *found)
{
    *found = (device_info){
        .backend = b, .name = "cpu", .memory = platform_total_memory(), .uses_host_memory = true, .runs_on_host = true};
    snprintf(found->description, sizeof found->description, "%s, %d threads", platform_cpu_name().s,
             platform_cpu_count());
    text levels = {""};
    cpu_level level;
    for (const char *const *name = CPU_LEVEL_NAMES + 1; *name; name++)
        if (cpu_find_level(*name, &level))
            text_list(&levels, *name);
    cpu_find_level("auto", &level);
    describe_arithmetic(&level, found);
    snprintf(found->capabilities, sizeof found->capabilities, "%s", levels.s);
    return 1;
}

static int list_host(device_info *found, pirun_error *why)
{
    (void)why;
    return list_as(&HOST_BACKEND, found);
}

static int list_reference(device_info *found, pirun_error *why)
{
    (void)why;
    return list_as(&REFERENCE_BACKEND, found);
}

static device *cpu_open(const device_info *info, const device_settings *settings, arena *memory, pirun_error *err)
{
    const char *wanted = info->backend == &REFERENCE_BACKEND ? "scalar" : option_text(settings->options, "cpu.kernels");
    cpu_device *d = arena_copy(memory, &(cpu_device){.base = {*info, *settings}}, 1, sizeof *d, err);
    if (!d)
        return NULL;
    if (!cpu_find_level(wanted[0] ? wanted : "auto", &d->level)) {
        error_set(err, PIRUN_UNSUPPORTED, "this processor cannot run the %s kernels; set cpu.kernels to one of %s",
                  wanted, info->capabilities);
        return NULL;
    }
    if (d->level.kernels && !blas_open(option_text(settings->options, "cpu.blas"), settings->threads, &d->blas, err))
        return NULL;
    device_info *own = &d->base.info;
    int threads = pool_size(settings->threads);
    snprintf(own->description, sizeof own->description, "%s, %d thread%s, %s kernels%s", platform_cpu_name().s, threads,
             threads == 1 ? "" : "s", d->level.name, d->blas.sgemm ? ", BLAS for f32" : "");
    describe_arithmetic(&d->level, own);
    own->rearranged_rows = d->blas.sgemm ? 1 : own->rearranged_rows;
    return &d->base;
}

static bool cpu_supports(device *d, const node *n, pirun_error *why)
{
    if (!level_of(d)->kernels)
        return true;
    if (has_narrow_values(n))
        return fail(why, PIRUN_UNSUPPORTED, "the CPU's kernels take float32 values only");
    if (has_norm_or_rope(n))
        return fail(why, PIRUN_UNSUPPORTED, "the CPU's products take in no norm or RoPE");
    if (n->weights && precision_for_format(n->weights->format) != (precision)n->attr.precision)
        return fail(why, PIRUN_UNSUPPORTED, "the CPU has no %s product for %s weights",
                    PRECISION_NAMES[n->attr.precision], FORMAT_NAMES[n->weights->format]);
    return true;
}

static int cpu_variants(const device *d, const node *n)
{
    bool own_product = n->op == OP_LINEAR && level_of(d)->kernels && !blas_for(d, n->weights);
    return own_product ? linear_variants(product_for(d, n->weights)) : 1;
}

static size_t cpu_weight_bytes(const device *d, const matrix *m)
{
    return packed_bytes(m, product_for(d, m));
}

static const char *pack_all(const device *d, const matrix **matrices, size_t total, arena *memory, pirun_error *err)
{
    char *packed = pages_alloc_in(memory, total, err);
    for (size_t done = 0; packed && *matrices; matrices++) {
        if (!pack_matrix(*matrices, product_for(d, *matrices), d->settings.threads, packed + done, err))
            return NULL;
        done += cpu_weight_bytes(d, *matrices);
        report_loading(d, done, total);
    }
    return packed;
}

static bool load_weights(cpu_prepared *p, arena *memory, pirun_error *err)
{
    const device *d = p->base.device;
    const matrix **matrices = plan_matrices(p->base.plan, d, memory, err);
    p->weights = arena_alloc(memory, (size_t)p->base.plan->graph->matrix_count, sizeof *p->weights, err);
    if (!matrices || !p->weights)
        return false;
    size_t total = 0;
    for (const matrix **m = matrices; *m; m++)
        total += cpu_weight_bytes(d, *m);

    weight_cache cached = weight_cache_for(d, matrices, total);
    const char *packed = weight_cache_map(&cached, memory);
    if (!packed && (packed = pack_all(d, matrices, total, memory, err)))
        weight_cache_store(&cached, packed);
    for (size_t done = 0; packed && *matrices; done += cpu_weight_bytes(d, *matrices++))
        p->weights[(*matrices)->id] = packed + done;
    return packed != NULL;
}

static size_t scratch_for(const device *d, const launch *l, const int *limits)
{
    int threads = pool_size(d->settings.threads);
    if (l->node->op == OP_EMBED)
        return (size_t)l->out.cols * sizeof(float);
    if (!level_of(d)->kernels)
        return reference_scratch(l, threads);
    if (l->node->op == OP_LINEAR && blas_for(d, l->node->weights))
        return blas_scratch(threads);
    if (l->node->op == OP_LINEAR)
        return linear_scratch(l, product_for(d, l->node->weights), limits, threads);
    return l->node->op == OP_ATTENTION ? attention_scratch(l, threads) : 0;
}

static size_t launch_scratch_bytes(const device *d, const plan *layout)
{
    size_t most = 0;
    for (const launch *l = layout->launches; l < layout->launches + layout->launch_count; l++)
        most = l->device == d ? MAX(most, scratch_for(d, l, layout->graph->limits)) : most;
    return ROUND_UP(most, CACHE_LINE);
}

static size_t cpu_scratch_bytes(const device *d, const plan *layout)
{
    return launch_scratch_bytes(d, layout) + plan_key_stores(layout, d, NULL) * sizeof(word);
}

static prepared *cpu_prepare(const device *d, const plan *layout, arena *memory, pirun_error *err)
{
    cpu_prepared *p = arena_copy(memory, &(cpu_prepared){.base = {d, layout}}, 1, sizeof *p, err);
    if (!p || !load_weights(p, memory, err))
        return NULL;
    p->key_stores = arena_alloc(memory, (size_t)layout->launch_count * KEY_RUNS, sizeof *p->key_stores, err);
    if (!p->key_stores)
        return NULL;
    plan_key_stores(layout, d, p->key_stores);
    for (const launch *l = layout->launches; l < layout->launches + layout->launch_count; l++) {
        if (l->device != d || l->node->op != OP_EMBED)
            continue;
        if (!p->tokens)
            p->tokens =
                token_table_open(l->node->table, option_flag(d->settings.options, "resident_tokens"), memory, err);
        if (!p->tokens)
            return NULL;
        if (p->tokens->table != l->node->table)
            return (void)fail(err, PIRUN_INTERNAL_ERROR, "a graph has two token tables"), NULL;
    }
    return &p->base;
}

static queue *cpu_open_queue(const prepared *p, float *host, bool replay, arena *memory, pirun_error *err)
{
    (void)replay; /* a launch is a function call, so there is nothing to save */
    cpu_queue *q = arena_alloc(memory, 1, sizeof *q, err);
    char *scratch = q ? pages_alloc_in(memory, cpu_scratch_bytes(p->device, p->plan), err) : NULL;
    if (!scratch)
        return NULL;
    *q = (cpu_queue){{p, host}, scratch, (word *)(scratch + launch_scratch_bytes(p->device, p->plan))};
    return &q->base;
}

static operand resolve(const queue *q, view v, const int *variables)
{
    float *base = v.region == REGION_WORK ? q->host : (float *)q->prepared->plan->constants; /* these are only read */
    return v.cols == 0 ? (operand){0}
                       : (operand){base + v.offset, (size_t)v.stride, extent_value(v.rows, variables), v.cols, v.type};
}

/* One of the largest products takes a third of a second, and a corner of it shows as well which variant is fastest. */
static void shorten_for_trial(cpu_call *call)
{
    enum { TRIAL_ROWS = 600, TRIAL_OUTPUTS = 1024 };
    call->trial = true;
    call->out.rows = MIN(call->out.rows, TRIAL_ROWS);
    call->out.cols = MIN(call->out.cols, TRIAL_OUTPUTS);
}

static bool run_launch(const cpu_queue *q, const launch *l, const int *variables, pirun_error *err)
{
    const cpu_prepared *p = (const cpu_prepared *)q->base.prepared;
    const device *d = p->base.device;
    const matrix *m = l->node->weights;
    cpu_call call = {l->node,
                     resolve(&q->base, l->out, variables),
                     .weights = m ? p->weights[m->id] : NULL,
                     .variant = l->variant,
                     .kernels = level_of(d)->kernels,
                     .threads = d->settings.threads,
                     .scratch = q->scratch,
                     .stores = p->key_stores + (l - p->base.plan->launches) * KEY_RUNS,
                     .packed_keys = q->packed_keys};
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++)
        call.in[slot] = resolve(&q->base, l->in[slot], variables);
    if (l->trial && m)
        shorten_for_trial(&call);

    if (l->node->op == OP_EMBED)
        return embed_run(&call, p->tokens, err);
    if (!call.kernels)
        reference_run(&call);
    else if (m && blas_for(d, m))
        blas_run(&call, product_for(d, m), blas_for(d, m));
    else if (m)
        linear_run(&call, product_for(d, m));
    else if (l->node->op == OP_ATTENTION)
        attention_run(&call,
                      l->node->attr.precision == PRECISION_INT16 ? level_of(d)->products[PRECISION_INT16] : NULL);
    else
        rows_run(&call);
    return true;
}

static bool cpu_run(queue *q, int first_launch, int count, const int *variables, pirun_error *err)
{
    for (int i = first_launch; i < first_launch + count; i++)
        if (!run_launch((cpu_queue *)q, &q->prepared->plan->launches[i], variables, err))
            return false;
    return true;
}

#define CPU_FUNCTIONS                                                                                       \
    .open = cpu_open, .supports = cpu_supports, .variants = cpu_variants, .weight_bytes = cpu_weight_bytes, \
    .scratch_bytes = cpu_scratch_bytes, .prepare = cpu_prepare, .open_queue = cpu_open_queue, .run = cpu_run

const backend HOST_BACKEND = {.name = "cpu", .options = OPTIONS, .list = list_host, CPU_FUNCTIONS};
const backend REFERENCE_BACKEND = {.name = "cpu", .list = list_reference, CPU_FUNCTIONS};
