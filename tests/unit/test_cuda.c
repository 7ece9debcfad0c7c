/* The CUDA back end against the double: kernels, buckets, fusion and failures. */
#include "compiler/probe.h"
#include "cuda/rig.h"
#include "support/shapes.h"

static bool full(void)
{
    const char *setting = getenv("PIRUN_TEST_FULL");
    return setting && text_equal(setting, "1");
}

static int reset(void **state)
{
    (void)state;
    cuda_double_configure("");
    return cuda_double_count().contexts != 0;
}

static void count_warning(void *count, pirun_log_level level, const char *message)
{
    (void)message;
    *(int *)count += level == PIRUN_LOG_WARNING;
}

static void assert_near(const rig_result *got, const rig_result *expected, precision p)
{
    pirun_error err;
    assert_ok(probe_compare(got->values, expected->values, COUNT_OF(got->values), p, &err));
}

static rig_result on_cpu(int blocks, int tokens)
{
    pirun_error err;
    rig_result result;
    compile_settings settings = rig_settings("cpu", "none", PRECISION_F32);
    assert_ok(rig_once(&settings, blocks, tokens, &result, &err));
    return result;
}

static void check_shapes(const char *hardware, const node_shape *shapes, int count)
{
    cuda_double_configure(hardware);
    pirun_error err;
    arena memory = {0};
    option_set options;
    cache kept = cache_at(NULL, &(logger){0});
    device_settings settings = {&options, pool_open(1, &err), &kept, kept.log};
    device_info found[BACKEND_MAX_DEVICES];
    assert_ok(options_resolve(&CUDA_BACKEND, BACKENDS, NULL, 0, kept.log, &options, &err));
    option_suggest(&options, "epilogue_fusion", "true");
    assert_ok(REFERENCE_BACKEND.list(found, &err));
    device *reference = REFERENCE_BACKEND.open(found, &settings, &memory, &err);
    assert_ok(CUDA_BACKEND.list(found, &err));
    device *d = CUDA_BACKEND.open(found, &settings, &memory, &err);
    assert_ok(d && reference);
    for (const node_shape *shape = shapes; shape < shapes + count; shape++)
        if (!probe_run(shape, d, reference, &err))
            fail_msg("%s: %s", shape_text(shape).s, err.message);
    arena_free(&memory);
    pool_close(settings.threads);
}

/* An Orin widens its weights for each product, and with one multiprocessor the keys are never divided. */
static const char *const HARDWARE[] = {"", "capability=87 integrated=1 multiprocessors=1 epilogues=0"};

static void ragged_shapes_match_the_reference(void **state)
{
    (void)state;
    static node_shape shapes[1000];
    int count = full() ? COUNT_OF(shapes) : 54;
    for (int kind = 0; kind < COUNT_OF(HARDWARE); kind++) {
        for (int i = 0; i < count; i++)
            shapes[i] = ragged_shape(kind * count + i, i % 5 ? 1 : 4, i % 2 ? PRECISION_BF16 : PRECISION_F32);
        check_shapes(HARDWARE[kind], shapes, count);
    }
}

static void narrow_some_operands(node_shape *shape, int index)
{
    for (int slot = 0; slot < NODE_MAX_INPUTS; slot++) {
        node n = {(opcode)shape->op, .attr = shape->attr};
        bool stays_wide = index % 4 == 0 && (index / 4 + slot) % 3 == 0;
        if (shape->operand_cols[slot] > 0 && reads_in_bf16(&n, slot) && !stays_wide)
            shape->operand_types[slot] = DTYPE_BF16;
    }
}

/* Every kernel that can read or write bfloat16. */
static void narrow_values_match_the_reference(void **state)
{
    (void)state;
    static node_shape shapes[600];
    int wanted = full() ? COUNT_OF(shapes) : 66;
    for (int index = 0, count = 0; count < wanted; index++) {
        node_shape shape = ragged_shape(index, 1, PRECISION_BF16);
        if (shape.op == OP_ROPE || shape.op >= OP_ADD)
            continue;
        shape.attr.type = shape.op == OP_LINEAR && index % 5 == 0 ? DTYPE_F32 : DTYPE_BF16;
        narrow_some_operands(&shape, index);
        shapes[count++] = shape;
    }
    for (int kind = 0; kind < COUNT_OF(HARDWARE); kind++)
        check_shapes(HARDWARE[kind], shapes, wanted);
}

/* Each runs through cuBLASLt, and if its depth is a multiple of 8, in every thin tile. */
static void linears_with_norms_and_rope_match_the_reference(void **state)
{
    (void)state;
    static node_shape shapes[600];
    int count = full() ? COUNT_OF(shapes) : 48;
    for (int i = 0; i < count; i++)
        shapes[i] = fused_linear_shape(i);
    check_shapes(HARDWARE[0], shapes, count);
}

/* The stored weights are bfloat16 too, so that the reference multiplies the same numbers. */
static void bf16_weights_serve_a_float32_product(void **state)
{
    (void)state;
    node_shape shape = {OP_LINEAR, 7, 33, {7}, {45}, .weight_type = DTYPE_BF16, .weight_format = FORMAT_BF16};
    check_shapes(HARDWARE[0], &shape, 1);
    assert_true(cuda_double_count().widenings > 0); /* although this GPU widens what is as stored at load */
}

/* With heads of one value, nothing averages out the rounding of queries and keys. */
static void rounded_operands_are_not_blamed_on_the_kernel(void **state)
{
    (void)state;
    node_shape shape = {OP_ATTENTION,       18, 8, {18, 18, 18, 1, 17, 17, 4}, {8, 1, 1, SEGMENT_COLS, 1, 1, 1},
                        .attr.head_size = 1};
    shape.attr.precision = PRECISION_BF16;
    check_shapes(HARDWARE[0], &shape, 1);
}

static void full_size_heads_and_rows_match_the_reference(void **state)
{
    (void)state;
    node_shape shapes[] = {
        {OP_ATTENTION,
         9,
         2048,
         {9, 9, 9, 1, 140, 140, 140},
         {2048, 256, 256, SEGMENT_COLS, 256, 256, 1},
         .attr.head_size = 256},
        {OP_ATTENTION, 140, 144, {140, 140, 140, 2}, {144, 144, 144, SEGMENT_COLS}, .attr.head_size = 72},
        {OP_ATTENTION,
         150,
         192,
         {150, 150, 150, 2, 9, 9},
         {192, 64, 64, SEGMENT_COLS, 64, 64},
         .attr = {.head_size = 64, .causal = true}},
        {OP_LINEAR, 3, 4304, {3, 1}, {40, 4304}, .weight_type = DTYPE_F16, .attr.activation = ACTIVATION_GELU},
        {OP_LINEAR,
         50,
         8,
         {50},
         {2500},
         .weight_type = DTYPE_BF16,
         .attr = {.activation = ACTIVATION_GELU, .gated = true}}};
    for (int i = 0; i < 2 * COUNT_OF(HARDWARE); i++) {
        for (int j = 0; j < COUNT_OF(shapes); j++)
            shapes[j] = in_precision(shapes[j], i % 2 ? PRECISION_BF16 : PRECISION_F32);
        check_shapes(HARDWARE[i / 2], shapes, COUNT_OF(shapes));
    }
    for (int j = 0; j < COUNT_OF(shapes); j++) /* which makes attention's operands packed */
        narrow_some_operands(&shapes[j], 1);
    check_shapes(HARDWARE[0], shapes, COUNT_OF(shapes));
}

static void no_prompt_length_causes_another_capture(void **state)
{
    (void)state;
    pirun_error err;
    arena memory = {0};
    compile_settings settings = rig_settings("cuda", "reduce-overhead", PRECISION_F32);
    program *p = program_compile(rig_build, NULL, &settings, &err);
    assert_ok(p);
    execution *e = program_open_execution(p, &memory, &err);
    assert_ok(e);
    for (int blocks = RIG_MAX_BLOCKS; blocks > 0; blocks--) {
        rig_result got;
        assert_ok(rig_run(e, blocks, 40, &got, &err));
        cuda_double_counts before = cuda_double_count();
        const int lengths[] = {70, 0, 1, 64, 31, 65, 32, 33, 69, 2};
        for (int i = 0; i < COUNT_OF(lengths); i++) {
            rig_result expected = on_cpu(blocks, lengths[i]);
            assert_ok(rig_run(e, blocks, lengths[i], &got, &err));
            assert_near(&got, &expected, PRECISION_F32);
        }
        cuda_double_counts after = cuda_double_count();
        assert_int_equal(after.captures, before.captures);
        assert_int_equal(after.kernels + after.products, before.kernels + before.products);
        assert_int_equal(after.replays, before.replays + COUNT_OF(lengths));
    }
    assert_int_equal(cuda_double_count().captures, RIG_MAX_BLOCKS * 3); /* for 32, 64 and 70 tokens */
    arena_free(&memory);
    program_free(p);
}

/* Returns how many launches a call takes. */
static long run_in_bf16(const char *fuse, unsigned split, rig_result *result)
{
    pirun_error err;
    arena memory = {0};
    compile_settings settings = rig_settings("cuda", "default", PRECISION_BF16);
    settings.options = &(option_choice){"cuda.fuse_launches", fuse};
    settings.option_count = 1;
    settings.split = split;
    program *p = program_compile(rig_build, NULL, &settings, &err);
    assert_ok(p);
    execution *e = program_open_execution(p, &memory, &err);
    cuda_double_counts before = cuda_double_count();
    assert_ok(e && rig_run(e, 2, 61, result, &err));
    cuda_double_counts after = cuda_double_count();
    long launches = after.kernels + after.products - before.kernels - before.products;
    call_cost stated = CUDA_BACKEND.call_cost(p->device, &p->executable.plan, (int[GRAPH_VARIABLES]){2, 61});
    assert_int_equal(stated.launches, launches);
    arena_free(&memory);
    program_free(p);
    return launches;
}

static void fusion_saves_launches(void **state)
{
    (void)state;
    rig_result fused, apart, cut, expected = on_cpu(2, 61);
    assert_int_equal(run_in_bf16("false", 0, &apart), 6 + 15); /* for the prefix, and for the layer */
    assert_int_equal(run_in_bf16("true", 0, &fused), 4 + 5);
    assert_int_equal(run_in_bf16("true", SPLIT_LAUNCHES, &cut), 4 + 5);
    assert_memory_equal(&fused, &cut, sizeof fused);
    assert_near(&fused, &expected, PRECISION_BF16);
    assert_near(&apart, &expected, PRECISION_BF16);
}

static void a_miscompiled_fused_kernel_is_caught(void **state)
{
    (void)state;
    static const char *const faults[] = {"break=pirun_narrow_norm", "break=pirun_attention_bf16", "break=pirun_finish",
                                         "break=pirun_thin_64x32", "break=pirun_thin_32x16_wide"};
    for (int i = 0; i < COUNT_OF(faults); i++) {
        cuda_double_configure(faults[i]);
        pirun_error err;
        int warnings = 0;
        rig_result got, expected = on_cpu(1, 9);
        compile_settings settings = rig_settings("cuda", "default", PRECISION_BF16);
        assert_fails_with(rig_once(&settings, 1, 9, &got, &err), "wrong results");
        settings.strict = false;
        settings.log = (logger){count_warning, &warnings};
        assert_ok(rig_once(&settings, 1, 9, &got, &err));
        assert_true(warnings > 0);
        assert_near(&got, &expected, PRECISION_BF16);
    }
}

static void cublaslt_stands_in_for_a_miscompiled_thin_kernel(void **state)
{
    (void)state;
    cuda_double_configure("break=pirun_thin_32x16");
    pirun_error err;
    int warnings = 0;
    compile_settings settings = rig_settings("cuda", "default", PRECISION_BF16);
    settings.strict = false;
    settings.log = (logger){count_warning, &warnings};
    program *p = program_compile(rig_build, NULL, &settings, &err);
    assert_ok(p);
    assert_int_equal(warnings, 1);
    for (const placement *line = p->placements; line < p->placements + p->placement_count; line++)
        assert_ptr_equal(line->device, p->device);
    program_free(p);
}

/* The probe has two tiles of keys, which this GPU divides, and the call has one. */
static void attention_is_checked_with_undivided_keys_too(void **state)
{
    (void)state;
    pirun_error err;
    rig_result got;
    compile_settings settings = rig_settings("cuda", "default", PRECISION_F32);
    cuda_double_configure("break=pirun_attention_f32 depth=1");
    assert_fails_with(rig_once(&settings, 1, 9, &got, &err), "attention cannot run on cuda:0");
}

/* Whatever happens, the result is right or an error says so, and the double finds nothing left behind. */
static void check_ending(bool ok, const rig_result *got, const rig_result *expected, const pirun_error *err)
{
    assert_int_equal(cuda_double_count().failures, 1);
    if (ok)
        assert_near(got, expected, PRECISION_F32);
    else if (!strstr(err->message, "CUDA failed in") && !strstr(err->message, "CUDA is out of memory"))
        fail_msg("%s", err->message);
}

static const char *const FAULTS[] = {"fail=any at=%ld", "fail=any code=719 at=%ld", "lose=%ld"};

static void any_failure_while_loading_ends_cleanly(void **state)
{
    (void)state;
    pirun_error err;
    rig_result got, expected = on_cpu(1, 9);
    compile_settings settings = rig_settings("cuda", "default", PRECISION_F32);
    assert_ok(rig_once(&settings, 1, 9, &got, &err));
    long calls = cuda_double_count().calls;
    for (long call = 1; call <= calls; call += call < 30 || calls - call < 150 || full() ? 1 : 97) {
        cuda_double_configure(text_format(FAULTS[call % COUNT_OF(FAULTS)], call).s);
        settings.strict = call % 2;
        check_ending(rig_once(&settings, 1, 9, &got, &err), &got, &expected, &err);
        assert_int_equal(cuda_double_count().contexts, 0);
    }
}

static void any_failure_in_a_context_ends_cleanly(void **state)
{
    (void)state;
    pirun_error err;
    rig_result got, expected = on_cpu(1, 9);
    int warnings = 0, fallbacks = 0;
    compile_settings settings = rig_settings("cuda", "reduce-overhead", PRECISION_F32);
    settings.log = (logger){count_warning, &warnings};
    program *p = program_compile(rig_build, NULL, &settings, &err);
    assert_ok(p);
    for (long call = 1, failures = 1; failures > 0; call++) {
        arena memory = {0};
        cuda_double_configure(text_format(FAULTS[call % 2], call).s);
        execution *e = program_open_execution(p, &memory, &err);
        warnings = 0;
        bool ok = e && rig_run(e, 1, 9, &got, &err);
        failures = cuda_double_count().failures;
        if (failures > 0)
            check_ending(ok, &got, &expected, &err);
        if (!ok)
            assert_int_equal(err.code, call % 2 ? PIRUN_DEVICE_ERROR : PIRUN_OUT_OF_MEMORY);
        if (ok && warnings > 0) { /* a capture failed, and is not tried or announced again */
            assert_ok(rig_run(e, 1, 9, &got, &err));
            assert_near(&got, &expected, PRECISION_F32);
            assert_int_equal(warnings, 1);
            assert_int_equal(cuda_double_count().replays, 0);
            fallbacks++;
        }
        cuda_double_configure("");
        arena_free(&memory);
    }
    assert_true(fallbacks > 30);
    program_free(p);
}

static void a_lost_device_fails_every_later_call(void **state)
{
    (void)state;
    for (int call = 1; call < 60; call += call < 6 ? 1 : 13) {
        pirun_error err;
        arena memory = {0};
        rig_result got;
        int warnings = 0;
        cuda_double_configure("");
        compile_settings settings = rig_settings("cuda", "reduce-overhead", PRECISION_F32);
        settings.log = (logger){count_warning, &warnings};
        program *p = program_compile(rig_build, NULL, &settings, &err);
        execution *e = p ? program_open_execution(p, &memory, &err) : NULL;
        assert_ok(e && (call > 4 || rig_run(e, 1, 9, &got, &err))); /* so during a replay, or during the captures */
        cuda_double_configure(text_format("lose=%d", call).s);
        for (int again = 0; again < 2; again++) {
            assert_fails_with(rig_run(e, 1, 9, &got, &err), "unspecified launch failure");
            assert_int_equal(err.code, PIRUN_DEVICE_ERROR);
        }
        assert_int_equal(warnings, 0);
        arena_free(&memory);
        program_free(p);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, reset, reset)

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(ragged_shapes_match_the_reference),
                                       TEST(narrow_values_match_the_reference),
                                       TEST(bf16_weights_serve_a_float32_product),
                                       TEST(full_size_heads_and_rows_match_the_reference),
                                       TEST(no_prompt_length_causes_another_capture),
                                       TEST(linears_with_norms_and_rope_match_the_reference),
                                       TEST(fusion_saves_launches),
                                       TEST(a_miscompiled_fused_kernel_is_caught),
                                       TEST(cublaslt_stands_in_for_a_miscompiled_thin_kernel),
                                       TEST(any_failure_while_loading_ends_cleanly),
                                       TEST(any_failure_in_a_context_ends_cleanly),
                                       TEST(a_lost_device_fails_every_later_call),
                                       TEST(attention_is_checked_with_undivided_keys_too),
                                       TEST(rounded_operands_are_not_blamed_on_the_kernel)};
    return cmocka_run_group_tests(tests, use_cuda_double, NULL);
}
