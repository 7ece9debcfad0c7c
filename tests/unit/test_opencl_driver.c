/* The back end against a driver that fails or has other limits. */
#include "support/check.h"
#include "support/opencl_driver.h"
#include "support/opencl_rig.h"

static const int VARIABLES[1][GRAPH_VARIABLES] = {{9, 1}};

static execution *open_network(opencl_rig *rig, bool replay, pirun_error *err)
{
    const executable *x = rig_open(rig, NULL, "", err) ? rig_load(rig, rig->device, 0, err) : NULL;
    return x ? execution_open(x, replay, &rig->memory, err) : NULL;
}

static bool whole_life(bool replay, float *result, pirun_error *err)
{
    opencl_rig rig;
    execution *e = open_network(&rig, replay, err);
    bool ok = e && network_run(e, 1, VARIABLES[0], result, err);
    rig_close(&rig);
    assert_int_equal(driver.live_objects, 0);
    return ok;
}

/* Some failures are survived, as of one tiling among several. Then the results must be right. */
static void any_failure_is_named_and_leaks_nothing(void **state)
{
    wrap_driver(state);
    const char *const functions[] = {"clGetDeviceInfo",     "clCreateContext",          "clCreateKernel",
                                     "clCreateBuffer",      "clGetKernelWorkGroupInfo", "clCreateCommandQueue",
                                     "clEnqueueFillBuffer", "clEnqueueWriteBuffer",     "clSetKernelArg",
                                     "clEnqueueReadBuffer", "clEnqueueNDRangeKernel",   "clFinish",
                                     "clGetEventInfo",      "clGetPlatformInfo"};
    pirun_error err;
    float expected[NETWORK_FLOATS], got[NETWORK_FLOATS];
    assert_ok(whole_life(false, expected, &err));
    for (int i = 0; i < COUNT_OF(functions); i++) {
        int errors = 0;
        for (int calls = 0; calls == 0 || driver.after < 0; calls += 1 + calls / 3) {
            driver.failing = functions[i], driver.after = calls;
            if (whole_life(calls % 2, got, &err)) {
                assert_memory_equal(got, expected, sizeof got);
                continue;
            }
            errors++;
            assert_fails_with(false, text_format("%s failed with CL_OUT_OF_RESOURCES", functions[i]).s);
        }
        assert_true(errors > 0);
    }
}

static void abandoned_work_is_an_error(void **state)
{
    wrap_driver(state);
    pirun_error err;
    float result[NETWORK_FLOATS];
    driver.event_status = CL_DEVICE_NOT_AVAILABLE;
    assert_fails_with(whole_life(true, result, &err), "CL_DEVICE_NOT_AVAILABLE (-2); the device may have been lost");
    assert_int_equal(err.code, PIRUN_DEVICE_ERROR);
}

static void work_that_outlasts_clfinish_is_waited_for(void **state)
{
    wrap_driver(state);
    pirun_error err;
    opencl_rig rig;
    assert_ok(rig_open(&rig, NULL, "", &err));
    driver.completes_late = true;
    check_network(&rig, 0, true, VARIABLES, 1);
    driver.completes_late = false;
    rig_close(&rig);

    float result[NETWORK_FLOATS];
    driver.event_status = EVENT_SUBMITTED;
    assert_fails_with(whole_life(true, result, &err), "clWaitForEvents returned with work still queued");
}

static void a_call_copies_once_each_way_and_replay_sets_no_arguments(void **state)
{
    wrap_driver(state);
    for (int replay = 0; replay < 2; replay++) {
        pirun_error err;
        opencl_rig rig;
        float result[NETWORK_FLOATS];
        execution *e = open_network(&rig, replay, &err);
        driver.uploads = driver.downloads = driver.arguments_set = 0;
        assert_ok(e && network_run(e, 1, VARIABLES[0], result, &err));
        assert_int_equal(driver.uploads, 1);
        assert_int_equal(driver.downloads, 1);
        assert_int_equal(driver.arguments_set == 0, replay);
        rig_close(&rig);
    }
}

static int builds_for_add(const char *cache_folder, const char *build_options)
{
    pirun_error err;
    opencl_rig rig;
    driver.source_builds = 0;
    assert_ok(rig_open(&rig, cache_folder, build_options, &err) &&
              OPENCL_BACKEND.supports(rig.device, &(node){.op = OP_ADD}, &err));
    rig_close(&rig);
    assert_int_equal(driver.live_objects, 0);
    return driver.source_builds;
}

static void programs_are_cached_and_rebuilt_when_need_be(void **state)
{
    wrap_driver(state);
    text folder = scratch_folder();
    assert_int_equal(builds_for_add(folder.s, ""), 1);
    assert_int_equal(builds_for_add(folder.s, ""), 0);
    assert_int_equal(builds_for_add(folder.s, "-DOTHER"), 1);
    const char *const rejections[] = {"clCreateProgramWithBinary", "clBuildProgram", "clCreateKernel"};
    for (int i = 0; i < COUNT_OF(rejections); i++) {
        driver.failing = rejections[i], driver.after = 0;
        assert_int_equal(builds_for_add(folder.s, ""), 1);
    }
    assert_int_equal(builds_for_add(folder.s, ""), 0);
    answer(CL_DRIVER_VERSION, "newer", sizeof "newer");
    assert_int_equal(builds_for_add(folder.s, ""), 1);
    answer(CL_PLATFORM_VERSION, "OpenCL 1.2 (Apr 13 2024)", sizeof "OpenCL 1.2 (Apr 13 2024)");
    assert_int_equal(builds_for_add(folder.s, ""), 1);
}

static void a_failed_build_is_explained_and_tried_once(void **state)
{
    wrap_driver(state);
    pirun_error err;
    opencl_rig rig;
    assert_ok(rig_open(&rig, NULL, "-Dpirun_mul=3", &err));
    for (int i = 0; i < 2; i++) {
        assert_fails_with(OPENCL_BACKEND.supports(rig.device, &(node){.op = OP_MUL}, &err), "CL_BUILD_PROGRAM_FAILURE");
        assert_fails_with(false, "expected identifier");
    }
    assert_int_equal(driver.source_builds, 1);
    assert_ok(OPENCL_BACKEND.supports(rig.device, &(node){.op = OP_ADD}, &err));
    rig_close(&rig);
    assert_int_equal(driver.live_objects, 0);
}

static void a_tile_that_fails_is_a_warning_unless_strict(void **state)
{
    wrap_driver(state);
    for (int strict = 0; strict < 2; strict++) {
        pirun_error err;
        opencl_rig rig;
        assert_ok(rig_open(&rig, NULL, "", &err));
        rig.device->settings.strict = strict;
        driver.failing = "clGetKernelWorkGroupInfo", driver.after = 4; /* in the second tiling */
        node product = {OP_LINEAR, .weights = &(matrix){.rows = 1, .cols = 1}};
        assert_int_equal(OPENCL_BACKEND.supports(rig.device, &product, &err), !strict);
        assert_int_equal(rig.warnings, !strict);
        assert_true(strict || strstr(rig.last_message.s, "without some of its tilings"));
        assert_true(strict || OPENCL_BACKEND.variants(rig.device, &product) >= 4); /* the later ones stay */
        rig_close(&rig);
    }
}

static void kernels_keep_to_their_own_group_limits(void **state)
{
    wrap_driver(state);
    pirun_error err;
    opencl_rig rig;
    driver.kernel_limit = 100;
    assert_ok(rig_open(&rig, NULL, "", &err));
    for (int i = 0; i < 27; i += 3)
        check_ragged_shape(&rig, i + 2, 4); /* each row kernel */
    check_ragged_shape(&rig, 0, 4);         /* a product */
    rig_close(&rig);
}

static void groups_of_32_are_enough(void **state)
{
    wrap_driver(state);
    pirun_error err;
    opencl_rig rig;
    driver.kernel_limit = 32;
    assert_ok(rig_open(&rig, NULL, "", &err));
    check_network(&rig, 0, false, VARIABLES, 1);
    rig_close(&rig);

    float result[NETWORK_FLOATS];
    driver.kernel_limit = 16;
    assert_fails_with(whole_life(false, result, &err), "needs groups of 32");
}

static void no_buffer_exceeds_the_devices_largest(void **state)
{
    wrap_driver(state);
    pirun_error err;
    float result[NETWORK_FLOATS];
    uint64_t limit = 4 * KIB;
    answer(CL_DEVICE_MAX_MEM_ALLOC_SIZE, &limit, sizeof limit);
    assert_fails_with(whole_life(false, result, &err), "a buffer holds at most");
    limit = 8 * KIB; /* enough for the weights, but not for the working memory */
    assert_fails_with(whole_life(false, result, &err), "needs a buffer of");
    assert_int_equal(err.code, PIRUN_OUT_OF_MEMORY);
}

static void devices_are_told_apart(void **state)
{
    wrap_driver(state);
    pirun_error err;
    device_info found[BACKEND_MAX_DEVICES];
    const char *const vendors[][2] = {{"Advanced Micro Devices, Inc.", "amd"},
                                      {"AMD", "amd"},
                                      {"Apple", "apple"},
                                      {"Intel(R) Corporation", "intel"},
                                      {" ARM ", "arm"}};
    for (int i = 0; i < COUNT_OF(vendors); i++) {
        answer(CL_DEVICE_VENDOR, vendors[i][0], strlen(vendors[i][0]) + 1);
        assert_ok(OPENCL_BACKEND.list(found, &err));
        assert_string_equal(found->vendor, vendors[i][1]);
    }
    for (uint64_t type = CL_DEVICE_TYPE_CPU; type <= CL_DEVICE_TYPE_ACCELERATOR; type += 2) {
        answer(CL_DEVICE_TYPE, &type, sizeof type);
        assert_ok(OPENCL_BACKEND.list(found, &err));
        assert_int_equal(found->is_gpu, type == CL_DEVICE_TYPE_GPU);
    }
    answer(CL_DEVICE_OPENCL_C_VERSION, "OpenCL C 1.1 ", sizeof "OpenCL C 1.1 ");
    assert_fails_with(OPENCL_BACKEND.list(found, &err), "has OpenCL C 1.1, and pirun needs 1.2");
    answer(CL_DEVICE_COMPILER_AVAILABLE, &(uint32_t){0}, sizeof(uint32_t));
    assert_fails_with(OPENCL_BACKEND.list(found, &err), "has no compiler");
}

static void all_kinds_of_device_are_asked_for(void **state)
{
    wrap_driver(state);
    pirun_error err;
    device_info found[BACKEND_MAX_DEVICES];
    assert_ok(OPENCL_BACKEND.list(found, &err));
    assert_int_equal(driver.device_types, OPENCL_ALL_DEVICE_TYPES);
}

static void a_driver_without_devices_does_not_hide_anothers_trouble(void **state)
{
    wrap_driver(state);
    pirun_error err;
    device_info found[BACKEND_MAX_DEVICES];
    driver.has_empty_platform = true;
    answer(CL_DEVICE_AVAILABLE, &(uint32_t){0}, sizeof(uint32_t));
    assert_fails_with(OPENCL_BACKEND.list(found, &err), "it is not available");
    assert_null(strstr(err.message, "RUSTICL_ENABLE"));
}

static opencl_hardware first_hardware(void)
{
    pirun_error err;
    device_info found[BACKEND_MAX_DEVICES];
    opencl_hardware hardware = {0};
    assert_ok(OPENCL_BACKEND.list(found, &err) && opencl_find(found, &hardware, &err));
    return hardware;
}

static void fma_is_used_only_where_it_is_an_instruction(void **state)
{
    wrap_driver(state);
    kernel_spec specs[FAMILY_MAX_KERNELS];
    for (int native = 0; native < 2; native++) {
        uint64_t arithmetic = native ? CL_FP_FMA : CL_FP_FMA - 1;
        answer(CL_DEVICE_SINGLE_FP_CONFIG, &arithmetic, sizeof arithmetic);
        opencl_hardware hardware = first_hardware();
        opencl_list_kernels(&hardware, &(node){.op = OP_ATTENTION}, specs);
        program_source source = opencl_source_of(&hardware, specs);
        assert_non_null(strstr(source.flags.s, native ? "-DHAS_FMA=1" : "-DHAS_FMA=0"));
    }
}

static void subgroups_are_known_by_their_extensions(void **state)
{
    wrap_driver(state);
    const char *const lists[][2] = {{"cl_intel_subgroups_short cl_khr_subgroups cl_intel_subgroups", "CL1.2"},
                                    {"cl_khr_subgroups cl_khr_fp16", "CL3.0"},
                                    {"cl_intel_subgroups_short cl_khr_subgroup_shuffle", "none"}};
    for (int i = 0; i < COUNT_OF(lists); i++) {
        answer(CL_DEVICE_EXTENSIONS, lists[i][0], strlen(lists[i][0]) + 1);
        const char *language = first_hardware().subgroup_language;
        assert_string_equal(language ? language : "none", lists[i][1]);
    }
}

static void intels_smallest_useful_subgroups_are_asked_for(void **state)
{
    wrap_driver(state);
    memcpy(driver.subgroup_sizes, (size_t[]){32, 2, 16, 64}, sizeof driver.subgroup_sizes);
    answer(CL_DEVICE_EXTENSIONS, "cl_khr_subgroups", sizeof "cl_khr_subgroups");
    assert_int_equal(first_hardware().lanes, 0);
    answer(CL_DEVICE_EXTENSIONS, "cl_intel_required_subgroup_size", sizeof "cl_intel_required_subgroup_size");
    assert_int_equal(first_hardware().lanes, 16);
}

/* PoCL 3.1 then claims an extension that its compiler lacks. */
static void a_product_runs_though_its_subgroups_tile_fails_to_build(void **state)
{
    wrap_driver(state);
    if (first_hardware().subgroup_language) {
        print_message("skipped: this driver has subgroups\n");
        skip();
    }
    answer(CL_DEVICE_EXTENSIONS, "cl_intel_subgroups", sizeof "cl_intel_subgroups");
    for (int wanted = 0; wanted < 2; wanted++) {
        pirun_error err;
        opencl_rig rig;
        assert_ok(rig_open(&rig, NULL, "", &err));
        option_suggest(&rig.options, "opencl.subgroups", wanted ? "true" : "false");
        rig.device = OPENCL_BACKEND.open(&rig.device->info, &rig.device->settings, &rig.memory, &err);
        assert_ok(rig.device);
        rig.device->settings.strict = false;
        check_shape(&rig, &(node_shape){OP_LINEAR, 3, 5, {3}, {7}});
        assert_int_equal(rig.warnings, wanted);
        rig_close(&rig);
    }
}

int main(void)
{
    share_pocl_cache();
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_failure_is_named_and_leaks_nothing),
                                       cmocka_unit_test(abandoned_work_is_an_error),
                                       cmocka_unit_test(a_call_copies_once_each_way_and_replay_sets_no_arguments),
                                       cmocka_unit_test(programs_are_cached_and_rebuilt_when_need_be),
                                       cmocka_unit_test(a_failed_build_is_explained_and_tried_once),
                                       cmocka_unit_test(a_tile_that_fails_is_a_warning_unless_strict),
                                       cmocka_unit_test(kernels_keep_to_their_own_group_limits),
                                       cmocka_unit_test(no_buffer_exceeds_the_devices_largest),
                                       cmocka_unit_test(devices_are_told_apart),
                                       cmocka_unit_test(work_that_outlasts_clfinish_is_waited_for),
                                       cmocka_unit_test(groups_of_32_are_enough),
                                       cmocka_unit_test(all_kinds_of_device_are_asked_for),
                                       cmocka_unit_test(a_driver_without_devices_does_not_hide_anothers_trouble),
                                       cmocka_unit_test(fma_is_used_only_where_it_is_an_instruction),
                                       cmocka_unit_test(subgroups_are_known_by_their_extensions),
                                       cmocka_unit_test(intels_smallest_useful_subgroups_are_asked_for),
                                       cmocka_unit_test(a_product_runs_though_its_subgroups_tile_fails_to_build)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
