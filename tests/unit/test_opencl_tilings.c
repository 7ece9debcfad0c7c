/* Which tiling a launch takes, and what the start-up check does with one that is faulty. */
#include "support/check.h"
#include "support/opencl_driver.h"
#include "support/opencl_rig.h"

static const int ONE_REQUEST[GRAPH_VARIABLES] = {1, [GRAPH_BATCH] = 1};
static const node_shape SMALL_PRODUCT = {OP_LINEAR, 5, 9, {5}, {40}};

static opencl_rig rig;

static void open_rig(void)
{
    pirun_error err;
    assert_ok(rig_open(&rig, NULL, "", &err));
}

static int close_rig(void **state)
{
    (void)state;
    rig_close(&rig);
    rig = (opencl_rig){0};
    return 0;
}

static const kernel_family *family_at(int index)
{
    return &((const opencl_device *)rig.device)->families[index];
}

typedef struct {
    matrix weights;
    node x, node;
    launch launch;
} product;

static void make_product(product *p, extent rows, int outputs, int depth)
{
    *p = (product){{.rows = outputs, .cols = depth}, {.rows = rows, .cols = depth}};
    p->node = (node){OP_LINEAR, .rows = rows, .cols = outputs, .in = {&p->x}, .weights = &p->weights};
    p->launch = (launch){&p->node, .out = {.rows = rows, .cols = outputs}, .in = {{.rows = rows, .cols = depth}}};
}

static extent varying(int rows)
{
    return (extent){.per = {rows}};
}

static extent per_request(int rows)
{
    return (extent){.per[GRAPH_BATCH] = rows};
}

/* As "64 x 128 in 1" parts. */
static text default_tile(extent rows, int outputs, int depth, int requests)
{
    pirun_error err;
    product p;
    make_product(&p, rows, outputs, depth);
    assert_ok(OPENCL_BACKEND.supports(rig.device, &p.node, &err));
    const int variables[GRAPH_VARIABLES] = {requests, [GRAPH_BATCH] = requests};
    tiling t = opencl_kernel_for((const opencl_device *)rig.device, &p.launch, variables)->spec.tiling;
    return text_format("%d x %d in %d", tile_rows(t), tile_cols(t), t.parts);
}

/* For a GPU of 64 compute units, which wants 16384 threads. */
static void the_default_tile_fills_the_device(void **state)
{
    wrap_driver(state);
    answer(CL_DEVICE_MAX_COMPUTE_UNITS, &(uint32_t){64}, sizeof(uint32_t));
    open_rig();
    assert_string_equal(default_tile(varying(557), 32768, 2048, 1).s, "64 x 128 in 1");
    assert_string_equal(default_tile(varying(557), 2048, 16384, 1).s, "64 x 128 in 1");
    assert_string_equal(default_tile(per_request(50), 8192, 1024, 1).s, "64 x 128 in 1");
    assert_string_equal(default_tile(per_request(50), 1024, 32, 1).s, "16 x 32 in 1");
    assert_string_equal(default_tile(per_request(1), 65536, 32, 1).s, "16 x 32 in 1");
    assert_string_equal(default_tile(per_request(50), 1024, 4096, 1).s, "16 x 32 in 4");
}

static void the_split_depends_on_one_requests_shape_alone(void **state)
{
    wrap_driver(state);
    answer(CL_DEVICE_MAX_COMPUTE_UNITS, &(uint32_t){64}, sizeof(uint32_t));
    open_rig();
    assert_string_equal(default_tile(per_request(50), 1024, 4096, 20).s, "64 x 32 in 4");
    assert_string_equal(default_tile(varying(50), 1024, 4096, 1).s, "16 x 32 in 1"); /* a longer prompt has more */
}

static void a_tile_that_spills_is_left_to_the_tuner(void **state)
{
    wrap_driver(state);
    answer(CL_DEVICE_EXTENSIONS, "cl_intel_required_subgroup_size", sizeof "cl_intel_required_subgroup_size");
    driver.spilling_threads = 256;
    open_rig();
    assert_string_equal(default_tile(varying(557), 32768, 2048, 1).s, "64 x 64 in 1");
    assert_int_equal(tile_cols(family_at(FAMILY_LINEAR)->kernels[3].spec.tiling), 128);
}

static void trials_of_the_largest_products_are_short(void **state)
{
    (void)state;
    const struct {
        int rows, outputs, depth, trial_outputs, trial_depth;
    } products[] = {{557, 32768, 2048, 8192, 512}, {557, 2048, 16384, 2048, 1760}, {50, 8192, 1024, 8192, 1024}};
    for (int i = 0; i < COUNT_OF(products); i++) {
        product p;
        make_product(&p, varying(products[i].rows), products[i].outputs, products[i].depth);
        launch whole = opencl_shortened(&p.launch, ONE_REQUEST);
        assert_int_equal(whole.out.cols, products[i].outputs);
        assert_int_equal(whole.in[0].cols, products[i].depth);
        p.launch.trial = true;
        launch trial = opencl_shortened(&p.launch, ONE_REQUEST);
        assert_int_equal(trial.out.cols, products[i].trial_outputs);
        assert_int_equal(trial.in[0].cols, products[i].trial_depth);
    }
}

/* The launch claims to be far larger than it is, so its kernel must not really run. */
static void the_queue_launches_only_a_trials_part(void **state)
{
    wrap_driver(state);
    open_rig();
    pirun_error err;
    const executable *x = rig_load(&rig, rig.device, 1, &err);
    execution *e = x ? execution_open(x, false, &rig.memory, &err) : NULL;
    assert_ok(e);
    launch *l = x->plan.launches;
    while (l->node->op != OP_LINEAR)
        l++;
    l->out.rows = (extent){.fixed = 557};
    l->out.cols = 32768;
    l->in[0].cols = 2048;
    l->trial = true;
    driver.idle = family_at(FAMILY_LINEAR)->kernels[0].program;
    assert_ok(OPENCL_BACKEND.run(e->queues[0], (int)(l - x->plan.launches), 1, ONE_REQUEST, &err));
    assert_int_equal(driver.arguments.in[0].cols, 512);
    assert_int_equal(driver.groups_down, 8192 / 32);
}

static bool has_program(const kernel_family *family, cl_program program)
{
    for (int i = 0; i < family->count; i++)
        if (family->kernels[i].program == program)
            return true;
    return false;
}

/* Gives `fault` one tiling of a family, which must be all that the check of `shape` then drops. */
static void check_dropped(const node_shape *shape, int family_index, int index, cl_program *fault)
{
    pirun_error err;
    *fault = NULL;
    check_shape(&rig, shape);
    const kernel_family *family = family_at(family_index);
    int count = family->count;
    *fault = family->kernels[index].program;
    assert_ok(probe_run(shape, rig.device, rig.reference, &err));
    assert_int_equal(family->count, count - 1);
    assert_false(has_program(family, *fault));
}

/* So small a product takes the first tiling by default, so that one's fault is variant 0's too. */
static void a_tiling_that_rounds_differently_is_dropped_alone(void **state)
{
    wrap_driver(state);
    for (int index = 0; index < 4; index += 3) {
        open_rig();
        check_dropped(&SMALL_PRODUCT, FAMILY_LINEAR, index, &driver.inexact);
        assert_int_equal(rig.notes, 1);
        assert_int_equal(rig.warnings, 0);
        close_rig(state);
    }
}

static void a_tiling_that_is_wrong_is_dropped_with_a_warning(void **state)
{
    wrap_driver(state);
    for (int index = 0; index < 4; index += 3) {
        open_rig();
        rig.device->settings.strict = false;
        check_dropped(&SMALL_PRODUCT, FAMILY_LINEAR, index, &driver.idle);
        assert_int_equal(rig.warnings, 1);
        assert_non_null(strstr(rig.last_message.s, "without one of its variants: its kernel gives wrong results"));
        close_rig(state);
    }
}

static void strict_refuses_a_tiling_that_is_wrong(void **state)
{
    wrap_driver(state);
    open_rig();
    pirun_error err;
    check_shape(&rig, &SMALL_PRODUCT);
    driver.idle = family_at(FAMILY_LINEAR)->kernels[2].program;
    assert_fails_with(probe_run(&SMALL_PRODUCT, rig.device, rig.reference, &err), "wrong results");
}

static void a_back_end_that_cannot_drop_a_variant_fails_whole(void **state)
{
    wrap_driver(state);
    open_rig();
    pirun_error err;
    static backend plain;
    plain = OPENCL_BACKEND;
    plain.drop_variant = NULL;
    rig.device->info.backend = &plain;
    rig.device->settings.strict = false;
    check_shape(&rig, &SMALL_PRODUCT);
    driver.inexact = family_at(FAMILY_LINEAR)->kernels[2].program;
    assert_fails_with(probe_run(&SMALL_PRODUCT, rig.device, rig.reference, &err), "round differently");
    driver.idle = driver.inexact;
    assert_fails_with(probe_run(&SMALL_PRODUCT, rig.device, rig.reference, &err), "wrong results");
}

static void an_operation_with_no_right_tiling_is_refused(void **state)
{
    wrap_driver(state);
    open_rig();
    pirun_error err;
    rig.device->settings.strict = false;
    check_shape(&rig, &SMALL_PRODUCT);
    const kernel_family *family = family_at(FAMILY_LINEAR);
    while (family->count > 1)
        check_dropped(&SMALL_PRODUCT, FAMILY_LINEAR, 0, &driver.idle);
    driver.idle = family->kernels[0].program;
    assert_fails_with(probe_run(&SMALL_PRODUCT, rig.device, rig.reference, &err), "wrong results");
}

/* A probe has other rows than its node, and must still reach the kernels that the node will run. */
static void the_start_up_check_reaches_the_split_kernels(void **state)
{
    wrap_driver(state);
    open_rig();
    rig.device->settings.strict = false;
    product expert;
    make_product(&expert, per_request(50), 1024, 4096);
    node_shape probe = probe_shape(&expert.node);
    assert_int_equal(opencl_family_of(&expert.node), FAMILY_SPLIT_LINEAR);
    check_dropped(&probe, FAMILY_SPLIT_LINEAR, 1, &driver.idle);
}

#define WITH_RIG(test) cmocka_unit_test_teardown(test, close_rig)

int main(void)
{
    share_pocl_cache();
    const struct CMUnitTest tests[] = {WITH_RIG(the_default_tile_fills_the_device),
                                       WITH_RIG(the_split_depends_on_one_requests_shape_alone),
                                       WITH_RIG(a_tile_that_spills_is_left_to_the_tuner),
                                       cmocka_unit_test(trials_of_the_largest_products_are_short),
                                       WITH_RIG(the_queue_launches_only_a_trials_part),
                                       WITH_RIG(a_tiling_that_rounds_differently_is_dropped_alone),
                                       WITH_RIG(a_tiling_that_is_wrong_is_dropped_with_a_warning),
                                       WITH_RIG(strict_refuses_a_tiling_that_is_wrong),
                                       WITH_RIG(a_back_end_that_cannot_drop_a_variant_fails_whole),
                                       WITH_RIG(an_operation_with_no_right_tiling_is_refused),
                                       WITH_RIG(the_start_up_check_reaches_the_split_kernels)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
