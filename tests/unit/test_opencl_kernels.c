/* The OpenCL kernels against the reference, on the first device, built with any $PIRUN_TEST_OPENCL_FLAGS. */
#include "support/check.h"
#include "support/opencl_rig.h"

#include "device/opencl/opencl.h"

#include <stdlib.h>

static opencl_rig rig;

/* One rig serves all the tests, so that each kernel is built once. */
static void need_rig(void **state)
{
    (void)state;
    pirun_error err;
    skip_without_opencl();
    const char *flags = getenv("PIRUN_TEST_OPENCL_FLAGS");
    assert_ok(rig.device || rig_open(&rig, NULL, flags ? flags : "", &err));
}

static void every_variant_matches_at_ragged_sizes(void **state)
{
    need_rig(state);
    for (int i = 0; i < (whole_sweeps() ? 1500 : 150); i++)
        check_ragged_shape(&rig, i, i % 2 ? 4 : 1);
}

static void sizes_beyond_one_tile_or_piece_match(void **state)
{
    need_rig(state);
    const node_shape shapes[] = {
        {OP_ATTENTION, 9, 600, {9, 9, 9, 1}, {600, 300, 300, SEGMENT_COLS}, .attr.head_size = 300},
        {OP_ATTENTION,
         140,
         16,
         {140, 140, 140, 3},
         {16, 16, 16, SEGMENT_COLS},
         .attr = {.head_size = 2, .causal = true}},
        /* Its weights go up in two pieces. */
        {OP_LINEAR, 2, 1100, {2}, {2049}, .attr = {.activation = ACTIVATION_GELU, .gated = true}},
        {OP_LINEAR, 3, 33, {3}, {16384}, .weight_type = DTYPE_BF16},
        {OP_LAYER_NORM, 3, 4099, {3, 1, 3}, {4099, 4099, 4099}, .attr.epsilon = 1e-6F},
        {OP_ROPE, 3, 2056, {3, 3}, {2056, 514}},
        {OP_MUL, 4, 2049, {4, 2}, {2049, 2049}}};
    for (int i = 0; i < COUNT_OF(shapes); i++)
        check_shape(&rig, &shapes[i]);
}

static const kernel_family *family_at(int index)
{
    return &((const opencl_device *)rig.device)->families[index];
}

/* An odd row count is a fixed one. The depths end in each part of a step. */
static void products_with_a_split_depth_match(void **state)
{
    need_rig(state);
    const node_shape shapes[] = {
        {OP_LINEAR, 51, 70, {51, 1, 51, 51}, {512, 70, 70, 70}},
        {OP_LINEAR, 63, 33, {63}, {517}, .attr = {.activation = ACTIVATION_GELU, .gated = true}},
        {OP_LINEAR, 17, 31, {17}, {555}},
        {OP_LINEAR, 1, 129, {1}, {4096 + 47}}};
    for (int i = 0; i < COUNT_OF(shapes); i++)
        check_shape(&rig, &shapes[i]);
    assert_true(family_at(FAMILY_SPLIT_LINEAR)->count > 0);
}

/* The other tests check whichever tilings there are. This one tells that they have run the subgroups' too. */
static void subgroups_are_used(void **state)
{
    need_rig(state);
    if (!((const opencl_device *)rig.device)->hardware.subgroup_language) {
        print_message("skipped: %s has no subgroups\n", rig.device->info.driver);
        skip();
    }
    for (int type = 0; type < DTYPE_COUNT; type++) {
        check_shape(&rig, &(node_shape){OP_LINEAR, 19, 133, {19}, {77}, .weight_type = type});
        const kernel_family *family = family_at(FAMILY_LINEAR + type);
        assert_int_equal(family->kernels[family->count - 1].spec.tiling.kind, WITH_SUBGROUPS);
    }
}

static void one_queue_serves_any_variables(void **state)
{
    need_rig(state);
    const int variables[][GRAPH_VARIABLES] = {{3, 0}, {NETWORK_LIMIT_0, NETWORK_LIMIT_1}, {0, 0}, {0, 1}, {33, 2}};
    for (int variant = 0; variant < FAMILY_MAX_KERNELS; variant++)
        for (int replay = 0; replay < 2; replay++)
            check_network(&rig, variant, replay, variables, COUNT_OF(variables));
}

int main(void)
{
    share_pocl_cache();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_variant_matches_at_ragged_sizes), cmocka_unit_test(sizes_beyond_one_tile_or_piece_match),
        cmocka_unit_test(products_with_a_split_depth_match), cmocka_unit_test(subgroups_are_used),
        cmocka_unit_test(one_queue_serves_any_variables)};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    rig_close(&rig);
    return failed;
}
