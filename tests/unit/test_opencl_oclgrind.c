/* The kernels in Oclgrind, a simulator that reports stray accesses, races, divergent barriers and misuse of the API.
 * It is given the smallest limits of the GPUs that pirun is for. */
#include "support/check.h"
#include "support/opencl_rig.h"

#include "device/opencl/opencl.h"

#include <stdlib.h>

#define DRIVER "/usr/lib/oclgrind/liboclgrind-rt-icd.so"

static opencl_rig rig;
static text log_path;

static int open_simulator(void **state)
{
    (void)state;
    text folder = scratch_folder();
    log_path = path_join(folder.s, "log");
    const char *const variables[][2] = {{"OCL_ICD_VENDORS", DRIVER},          {"OCLGRIND_LOG", log_path.s},
                                        {"OCLGRIND_DATA_RACES", "1"},         {"OCLGRIND_UNIFORM_WRITES", "1"},
                                        {"OCLGRIND_CHECK_API", "1"},          {"OCLGRIND_MAX_WGSIZE", "256"},
                                        {"OCLGRIND_LOCAL_MEM_SIZE", "32768"}, {"OCLGRIND_NUM_THREADS", "1"}};
    for (int i = 0; i < COUNT_OF(variables); i++)
        setenv(variables[i][0], variables[i][1], 1);
    pirun_error err;
    assert_ok(!is_file(DRIVER) || rig_open(&rig, folder.s, "", &err));
    return 0;
}

static void need_simulator(void **state)
{
    (void)state;
    if (!rig.device) {
        print_message("skipped: Oclgrind is not installed\n");
        skip();
    }
    assert_non_null(strstr(rig.device->info.description, "Oclgrind"));
}

static const char *reports(void)
{
    pirun_error err;
    bytes log = {""};
    assert_ok(!is_file(log_path.s) || file_read(log_path.s, 64 * MIB, &rig.memory, &log, &err));
    return log.data;
}

/* The sample has a product of each type, attention with blocks and with past keys, and each row kernel. */
static void every_variant_is_clean(void **state)
{
    need_simulator(state);
    for (int i = 0; i < (whole_sweeps() ? 108 : 27); i++)
        if (whole_sweeps() || i % 3 == 2 || (i < 8 && i != 4))
            check_ragged_shape(&rig, i, 1);
    assert_string_equal(reports(), "");
}

static void the_widest_heads_are_clean(void **state)
{
    need_simulator(state);
    node_shape shape = {OP_ATTENTION, 2, 130, {2, 2, 2, 1}, {130, 130, 130, SEGMENT_COLS}, .attr.head_size = 130};
    check_shape(&rig, &shape);
    assert_string_equal(reports(), "");
}

/* The last step of 64 terms passes the end of the weights. */
static void a_split_depth_is_clean(void **state)
{
    need_simulator(state);
    check_shape(&rig, &(node_shape){OP_LINEAR, 3, 5, {3}, {515}});
    assert_string_equal(reports(), "");
}

/* This check cannot follow optimised code, and without optimisation attention takes half a minute. */
static void nothing_uninitialised_is_used(void **state)
{
    need_simulator(state);
    pirun_error err;
    opencl_rig plain;
    setenv("OCLGRIND_UNINITIALIZED", "1", 1);
    unsetenv("OCLGRIND_DATA_RACES");
    assert_ok(rig_open(&plain, scratch_folder().s, "-cl-opt-disable -Dalways_inline=unused", &err));
    unsetenv("OCLGRIND_UNINITIALIZED");
    setenv("OCLGRIND_DATA_RACES", "1", 1);
    check_ragged_shape(&plain, 6, 1);  /* a product */
    check_ragged_shape(&plain, 11, 1); /* a norm */
    for (int i = 0; whole_sweeps() && i < 27; i++)
        if (i % 3 == 2 || i == 4)
            check_ragged_shape(&plain, i, 1);
    assert_string_equal(reports(), "");
    rig_close(&plain);
}

static void a_replayed_network_is_clean(void **state)
{
    need_simulator(state);
    check_network(&rig, 0, true, (const int[][GRAPH_VARIABLES]){{7, 0}}, 1);
    assert_string_equal(reports(), "");
}

static void no_tiling_is_lost_to_the_limits(void **state)
{
    need_simulator(state);
    const kernel_family *families = ((const opencl_device *)rig.device)->families;
    for (int type = 0; type < DTYPE_COUNT; type++)
        assert_int_equal(families[FAMILY_LINEAR + type].count, 4);
    assert_int_equal(families[FAMILY_SPLIT_LINEAR + DTYPE_F32].count, 3);
    for (int width = 0; width < ATTENTION_WIDTHS; width++)
        assert_int_equal(families[FAMILY_ATTENTION + width].count, 2);
}

/* Or an empty log would prove nothing. */
static void a_race_is_reported(void **state)
{
    need_simulator(state);
    pirun_error err;
    opencl_rig racy;
    node_shape shape = {OP_RMS_NORM, 1, 40, {1}, {40}, .attr.epsilon = 1e-6F};
    assert_ok(rig_open(&racy, scratch_folder().s, "-Dbarrier=mem_fence", &err));
    probe_run(&shape, racy.device, racy.reference, &err);
    rig_close(&racy);
    assert_non_null(strstr(reports(), "data race"));
}

int main(void)
{
#ifdef PIRUN_SANITIZE
    print_message("skipped: sanitizers slow the simulator, and cannot see into its kernels\n");
    return 0;
#endif
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_variant_is_clean),
                                       cmocka_unit_test(the_widest_heads_are_clean),
                                       cmocka_unit_test(a_split_depth_is_clean),
                                       cmocka_unit_test(a_replayed_network_is_clean),
                                       cmocka_unit_test(no_tiling_is_lost_to_the_limits),
                                       cmocka_unit_test(nothing_uninitialised_is_used),
                                       cmocka_unit_test(a_race_is_reported)};
    int failed = cmocka_run_group_tests(tests, open_simulator, NULL);
    rig_close(&rig);
    return failed;
}
