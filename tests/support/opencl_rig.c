#include "support/opencl_rig.h"

#include "base/platform.h"
#include "base/random.h"
#include "compiler/memory_plan.h"
#include "compiler/options.h"
#include "device/opencl/opencl.h"
#include "graph/segment.h"
#include "support/check.h"
#include "support/shapes.h"

#include <stdlib.h>

enum { WIDTH = 40, HEAD = 6, QUERIES = 3 * HEAD, PROJECTED = QUERIES + 2 * HEAD };

static text shared_folder(const char *name)
{
    return path_join(path_parent(platform_program_path().s).s, name);
}

bool whole_sweeps(void)
{
    const char *full = getenv("PIRUN_TEST_FULL");
    return full && text_equal(full, "1");
}

void share_pocl_cache(void)
{
    setenv("POCL_CACHE_DIR", shared_folder("pocl-cache").s, 0);
    if (!whole_sweeps()) /* PoCL would build each kernel again at its first launch */
        setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", 1);
}

void skip_without_opencl(void)
{
    device_info found[BACKEND_MAX_DEVICES];
    pirun_error why;
    if (OPENCL_BACKEND.list(found, &why) > 0)
        return;
    print_message("skipped: %s\n", why.message);
    skip();
}

static float *random_values(graph *g, rng *random, int count)
{
    float *values = graph_alloc(g, (size_t)count, sizeof *values);
    for (int i = 0; values && i < count; i++)
        values[i] = (float)(random_uniform(random) - 0.5);
    return values;
}

static attention_inputs project(graph *g, node *x, node *gain, const tensor *weights)
{
    node *normed = graph_norm(g, OP_RMS_NORM, graph_slice_cols(g, x, 1, WIDTH), gain, NULL, 1e-6F);
    node *all = graph_linear(g, normed, graph_matrix_of(g, weights), NULL);
    return (attention_inputs){graph_slice_cols(g, all, 0, QUERIES), graph_slice_cols(g, all, QUERIES, HEAD),
                              graph_slice_cols(g, all, QUERIES + HEAD, HEAD), .head_size = HEAD};
}

static void build_network(graph *g)
{
    rng random = {7};
    *g = (graph){.limits = {NETWORK_LIMIT_0, NETWORK_LIMIT_1}, .typical = {9, 1}};
    tensor *weights = graph_alloc(g, 1, sizeof *weights);
    assert_non_null(weights);
    *weights = (tensor){.name = "weights", .rank = 2, .shape = {PROJECTED, WIDTH}};
    weights->memory = random_values(g, &random, PROJECTED * WIDTH);
    node *gain = graph_constant(g, "gain", 1, WIDTH, random_values(g, &random, WIDTH));

    extent rows = {0, {1, 4}};
    attention_inputs prefix = project(g, graph_input(g, "prefix", rows, WIDTH + 1), gain, weights);
    attention_inputs suffix = project(g, graph_input(g, "suffix", (extent){.fixed = 5}, WIDTH + 1), gain, weights);
    prefix.mask = suffix.mask = graph_input(g, "mask", rows, 1);
    int most = extent_value(rows, g->limits);
    prefix.segments =
        (segment_table){graph_input(g, "prefix_segments", (extent){.fixed = 1}, SEGMENT_COLS), most, most};
    suffix.segments =
        (segment_table){graph_input(g, "suffix_segments", (extent){.fixed = 1}, SEGMENT_COLS), 5, most + 5};
    suffix.past_k = prefix.k;
    suffix.past_v = prefix.v;
    node *first = graph_attention(g, prefix);
    graph_output(g, graph_concat(g, first, graph_attention(g, suffix)));
}

static device *open_first(opencl_rig *rig, const backend *b, const device_settings *settings, pirun_error *err)
{
    device_info found[BACKEND_MAX_DEVICES];
    return b->list(found, err) > 0 ? b->open(found, settings, &rig->memory, err) : NULL;
}

static void close_pool(void *threads)
{
    pool_close(threads);
}

static void keep_message(void *user, pirun_log_level level, const char *message)
{
    opencl_rig *rig = user;
    rig->notes += level == PIRUN_LOG_INFO;
    rig->warnings += level == PIRUN_LOG_WARNING;
    rig->last_message = text_format("%s", message);
}

bool rig_open(opencl_rig *rig, const char *cache_folder, const char *build_options, pirun_error *err)
{
    *rig = (opencl_rig){.log = {keep_message, rig}};
    build_network(&rig->network);
    rig->cache = cache_at(cache_folder ? cache_folder : shared_folder("opencl-cache").s, &rig->log);
    option_choice choice = {"opencl.build_options", build_options};
    device_settings settings = {&rig->options, pool_open(1, err), &rig->cache, &rig->log, .strict = true};
    return settings.threads && arena_defer(&rig->memory, close_pool, settings.threads, err) &&
           graph_ok(&rig->network, err) &&
           options_resolve(&OPENCL_BACKEND, BACKENDS, &choice, 1, &rig->log, &rig->options, err) &&
           (rig->reference = open_first(rig, &REFERENCE_BACKEND, &settings, err)) &&
           (rig->device = open_first(rig, &OPENCL_BACKEND, &settings, err));
}

void rig_close(opencl_rig *rig)
{
    arena_free(&rig->memory);
    graph_free(&rig->network);
}

const executable *rig_load(opencl_rig *rig, device *d, int variant, pirun_error *err)
{
    executable *x = arena_alloc(&rig->memory, 1, sizeof *x, err);
    if (!x || !plan_build(&rig->network, true, &rig->memory, &x->plan, err))
        return NULL;
    for (launch *l = x->plan.launches; l < x->plan.launches + x->plan.launch_count; l++) {
        if (!d->info.backend->supports(d, l->node, err))
            return NULL;
        l->device = d;
        l->variant = variant % d->info.backend->variants(d, l->node);
    }
    return executable_load(x, 0, &rig->memory, err) ? x : NULL;
}

bool network_run(execution *e, int seed, const int *variables, float *result, pirun_error *err)
{
    rng random = {(uint64_t)seed};
    int rows = variables[0] + 4 * variables[1];
    for (int i = 0; i < rows * (WIDTH + 1); i++)
        execution_input(e, "prefix")[i] = (float)random_normal(&random);
    for (int i = 0; i < 5 * (WIDTH + 1); i++)
        execution_input(e, "suffix")[i] = (float)random_normal(&random);
    for (int i = 0; i < rows; i++) /* at the limits, a whole tile of keys is hidden */
        execution_input(e, "mask")[i] = (float)(i + 1 == rows || (i + 12 >= rows && i % 3 != 0));
    segment_write((segment){.queries = rows, .own_keys = rows}, execution_input(e, "prefix_segments"));
    segment_write((segment){.queries = 5, .past_keys = rows, .own_keys = 5}, execution_input(e, "suffix_segments"));
    memset(result, 0, NETWORK_FLOATS * sizeof *result);
    if (!execution_run(e, variables, err))
        return false;
    execution_read(e, 0, variables, result);
    return true;
}

static execution *start(opencl_rig *rig, device *d, int variant, bool replay)
{
    pirun_error err;
    const executable *x = rig_load(rig, d, variant, &err);
    execution *e = x ? execution_open(x, replay, &rig->memory, &err) : NULL;
    assert_ok(e);
    return e;
}

void check_network(opencl_rig *rig, int variant, bool replay, const int (*variables)[GRAPH_VARIABLES], int count)
{
    pirun_error err;
    execution *tested = start(rig, rig->device, variant, replay), *reference = start(rig, rig->reference, 0, false);
    for (int call = 0; call < count; call++) {
        float got[NETWORK_FLOATS], expected[NETWORK_FLOATS];
        assert_ok(network_run(tested, call, variables[call], got, &err));
        assert_ok(network_run(reference, call, variables[call], expected, &err));
        assert_true(expected[0] != 0);
        for (int i = 0; i < NETWORK_FLOATS; i++)
            assert_true(fabsf(got[i] - expected[i]) < 1e-5F);
    }
}

void check_shape(opencl_rig *rig, const node_shape *shape)
{
    pirun_error err;
    assert_ok(probe_run(shape, rig->device, rig->reference, &err) || fail_in(&err, "%s", shape_text(shape).s));
    if (rig->notes > 0)
        fail_msg("%s: %s", shape_text(shape).s, rig->last_message.s);
}

void check_ragged_shape(opencl_rig *rig, int index, int scale)
{
    node_shape shape = ragged_shape(index, scale, PRECISION_F32);
    check_shape(rig, &shape);
}
