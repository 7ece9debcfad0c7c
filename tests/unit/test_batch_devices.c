/* Batches on the CPU and on OpenCL. test_cuda_batch.c has those on CUDA. */
#include "support/batches.h"
#include "support/opencl_rig.h"
#include "support/remote.h"

static const option_choice NO_BLAS = {"cpu.blas", "none"}; /* a BLAS rounds by the number of rows */

static void every_precision_gives_the_same_bits_on_the_cpu(void **state)
{
    (void)state;
    compile_settings settings = {
        .device = "cpu", .mode = "default", .options = &NO_BLAS, .option_count = 1, .threads = 2};
    for (int i = 0; i < COUNT_OF(BATCH_FIXTURES); i++)
        for (int p = 0; p < PRECISION_COUNT; p++)
            if (whole_sweeps() || p == PRECISION_F32 || p == i % (PRECISION_COUNT - 1) + 1)
                check_batches(BATCH_FIXTURES[i], 4, settings, (precision)p, whole_sweeps() ? 8 : 2, 0);
}

static void so_does_the_graph_without_passes(void **state)
{
    (void)state;
    check_batches("lerobot-pi0", 3, (compile_settings){.device = "cpu", .mode = "none", .threads = 1}, PRECISION_F32, 2,
                  0);
}

static void opencl_is_within_tolerance(void **state)
{
    (void)state;
    skip_without_opencl();
    compile_settings settings = {.device = "opencl", .mode = "reduce-overhead", .strict = true};
    for (int i = 0; i < (whole_sweeps() ? COUNT_OF(BATCH_FIXTURES) : 1); i++)
        check_batches(BATCH_FIXTURES[i], 3, settings, PRECISION_F32, whole_sweeps() ? 6 : 2,
                      probe_tolerance(PRECISION_F32));
}

static const backend *const BOTH[] = {&REMOTE_BACKEND, &HOST_BACKEND, NULL};

static void a_fallback_copies_each_request(void **state)
{
    (void)state;
    remote = (remote_behaviour){.lacks = "attention"};
    check_batches("demo", 3, (compile_settings){BOTH, "remote", "default", &NO_BLAS, 1}, PRECISION_F32, 3, 0);
}

static void a_lone_request_does_not_upload_a_whole_batch(void **state)
{
    (void)state;
    remote = (remote_behaviour){0};
    compile_settings settings = {BOTH, "remote", "default"};
    batch_rig *rigs[] = {batch_rig_open("demo", 1, settings, PRECISION_F32),
                         batch_rig_open("demo", 128, settings, PRECISION_F32)};
    float chunks[2][CHUNK_MAX_FLOATS] = {{0}};
    for (int i = 0; i < 2; i++) {
        pirun_error err;
        remote.uploaded_floats = 0;
        assert_ok(run_made_up(rigs[i]->policy, rigs[i]->execution, 1, chunks[i], &err));
    }
    assert_true(largest_difference(chunks[1], chunks[0], CHUNK_MAX_FLOATS) == 0);
    assert_true(remote.uploaded_floats < rigs[1]->program->executable.plan.input_floats / 2);
    batch_rig_close(rigs[0]);
    batch_rig_close(rigs[1]);
}

int main(void)
{
    share_pocl_cache();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_precision_gives_the_same_bits_on_the_cpu),
        cmocka_unit_test(so_does_the_graph_without_passes),
        cmocka_unit_test(opencl_is_within_tolerance),
        cmocka_unit_test(a_fallback_copies_each_request),
        cmocka_unit_test(a_lone_request_does_not_upload_a_whole_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
