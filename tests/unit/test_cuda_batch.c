/* Batches on the CUDA double: their results, their launches and their graphs. */
#include "cuda/rig.h"
#include "support/batches.h"
#include "support/opencl_rig.h"

static const compile_settings REPLAYED = {.device = "cuda", .mode = "reduce-overhead", .threads = 1, .strict = true};
static const compile_settings PLAIN = {.device = "cuda", .mode = "default", .threads = 1, .strict = true};

/* With 5 requests the products have a sixth, whose rows hold anything. */
static void a_batch_is_within_tolerance(void **state)
{
    (void)state;
    for (int bf16 = 0; bf16 < 2; bf16++) {
        precision p = bf16 ? PRECISION_BF16 : PRECISION_F32;
        check_batches("demo", 6, bf16 ? PLAIN : REPLAYED, p, 2, probe_tolerance(p));
        for (int i = 0; whole_sweeps() && i < COUNT_OF(BATCH_FIXTURES); i++)
            check_batches(BATCH_FIXTURES[i], 2, PLAIN, p, 2, probe_tolerance(p));
    }
}

static void run(batch_rig *rig, const uint64_t *seeds, int count)
{
    static float chunks[8 * CHUNK_MAX_FLOATS];
    pirun_error err;
    assert_ok(run_made_up_batch(rig->policy, rig->execution, seeds, count, chunks, &err));
}

static long count_launches(const char *fixture, int count, precision p)
{
    batch_rig *rig = batch_rig_open(fixture, count, PLAIN, p);
    cuda_double_counts before = cuda_double_count();
    run(rig, (const uint64_t[]){1, 2, 3, 4, 5, 6, 7, 1}, count);
    cuda_double_counts after = cuda_double_count();
    batch_rig_close(rig);
    return after.kernels + after.products - before.kernels - before.products;
}

static void eight_requests_take_about_the_launches_of_one(void **state)
{
    (void)state;
    const char *const fixtures[] = {"demo", "lerobot-pi0"};
    for (int i = 0; i < (whole_sweeps() ? COUNT_OF(fixtures) : 1); i++) {
        for (int bf16 = 0; bf16 < 2; bf16++) {
            precision p = bf16 ? PRECISION_BF16 : PRECISION_F32;
            long one = count_launches(fixtures[i], 1, p), eight = count_launches(fixtures[i], 8, p);
            print_message("%s, %s: %ld launches for one request, %ld for eight\n", fixtures[i], PRECISION_NAMES[p], one,
                          eight);
            assert_true(one > 0 && 10 * eight <= 11 * one);
        }
    }
}

static void no_batch_size_causes_another_capture(void **state)
{
    (void)state;
    batch_rig *rig = batch_rig_open("demo", 7, REPLAYED, PRECISION_F32);
    const uint64_t seeds[] = {11, 23, 5, 47, 300, 2, 91};
    run(rig, seeds, 1);
    cuda_double_counts before = cuda_double_count();
    const int sizes[] = {7, 2, 5, 1, 3, 6, 4};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        run(rig, seeds + COUNT_OF(seeds) - sizes[i], sizes[i]);
    cuda_double_counts after = cuda_double_count();
    assert_int_equal(after.captures, before.captures);
    assert_int_equal(after.replays, before.replays + COUNT_OF(sizes));
    batch_rig_close(rig);
}

/* Seeds from 8 on have two cameras, and a batch's average decides its bucket. */
static void nor_does_a_robot_with_other_cameras(void **state)
{
    (void)state;
    pirun_error err;
    batch_rig *rig = batch_rig_open("lerobot07-pi05-prefix", 2, REPLAYED, PRECISION_F32);
    float mixed[2 * CHUNK_MAX_FLOATS] = {0}, plain[2 * CHUNK_MAX_FLOATS] = {0};
    assert_ok(run_made_up_batch(rig->policy, rig->execution, (const uint64_t[]){1, 9}, 2, mixed, &err));
    cuda_double_counts before = cuda_double_count();
    run(rig, (const uint64_t[]){1}, 1);
    assert_ok(run_made_up_batch(rig->policy, rig->execution, (const uint64_t[]){1, 2}, 2, plain, &err));
    cuda_double_counts after = cuda_double_count();
    assert_int_equal(after.captures, before.captures);
    assert_int_equal(after.replays, before.replays + 1); /* the lone request's */
    size_t floats = (size_t)pirun_policy_horizon(rig->policy) * (size_t)pirun_policy_noise_width(rig->policy);
    assert_true(largest_difference(plain, mixed, floats) <= probe_tolerance(PRECISION_F32));
    batch_rig_close(rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_is_within_tolerance), cmocka_unit_test(eight_requests_take_about_the_launches_of_one),
        cmocka_unit_test(no_batch_size_causes_another_capture), cmocka_unit_test(nor_does_a_robot_with_other_cameras)};
    return cmocka_run_group_tests(tests, use_cuda_double, NULL);
}
