/* Choosing a device, falling back from it and copying to it, on a device that puts all its work off. */
#include "support/network.h"
#include "support/remote.h"

static const backend *const BOTH[] = {&REMOTE_BACKEND, &HOST_BACKEND, NULL};

static pirun_policy *policy;
static float expected[2][CHUNK_MAX_FLOATS];
static text messages;
static int warnings;
static pirun_error err;

static void remember(void *user, pirun_log_level level, const char *message)
{
    (void)user;
    warnings += level == PIRUN_LOG_WARNING;
    text_append(&messages, "%s\n", message);
}

static program *compile(compile_settings settings)
{
    settings.backends = BOTH;
    settings.mode = settings.mode ? settings.mode : "default";
    settings.threads = 1;
    settings.log.log = remember;
    messages.s[0] = '\0';
    warnings = 0;
    return program_compile(build_fixture, policy, &settings, &err);
}

/* Two calls, so that the second would show anything left over from the first. Frees the program. */
static void run_twice(program *p, float chunks[2][CHUNK_MAX_FLOATS])
{
    assert_ok(p);
    arena memory = {0};
    execution *e = program_open_execution(p, &memory, &err);
    assert_ok(e);
    for (int call = 0; call < 2; call++) {
        remote.uploads = remote.downloads = remote.unwaited_copies = 0;
        assert_ok(run_made_up(policy, e, 7 - 6 * (uint64_t)call, chunks[call], &err));
    }
    arena_free(&memory);
    program_free(p);
}

static void check_results(program *p)
{
    float chunks[2][CHUNK_MAX_FLOATS] = {{0}};
    run_twice(p, chunks);
    for (int call = 0; call < 2; call++)
        assert_true(largest_difference(chunks[call], expected[call], CHUNK_MAX_FLOATS) < 1e-4);
}

static void check_one_warning(const char *words)
{
    if (warnings != 1 || !strstr(messages.s, words))
        fail_msg("expected one warning with \"%s\", got:\n%s", words, messages.s);
}

static int set_up(void **state)
{
    (void)state;
    policy = read_fixture("demo");
    run_twice(compile((compile_settings){.device = "cpu"}), expected);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    pirun_policy_close(policy);
    return 0;
}

static void every_mode_has_one_upload_and_one_download(void **state)
{
    (void)state;
    text folder = scratch_folder();
    for (const char *const *mode = COMPILE_MODES; *mode; mode++) {
        remote = (remote_behaviour){0};
        check_results(
            compile((compile_settings){.device = "remote", .mode = *mode, .strict = true, .cache_folder = folder.s}));
        assert_int_equal(remote.uploads, 1);
        assert_int_equal(remote.downloads, 1);
        assert_int_equal(remote.unwaited_copies, 2);
        assert_int_equal(remote.replaying_queues,
                         text_equal(*mode, "reduce-overhead") || text_equal(*mode, "max-autotune"));
        assert_int_equal(warnings, 0);
    }
}

static void copies_block_unless_the_device_says_that_they_need_not(void **state)
{
    (void)state;
    remote = (remote_behaviour){.blocking_copies = true, .lacks = "rope"};
    check_results(compile((compile_settings){.device = "remote"}));
    assert_true(remote.uploads > 1);
    assert_int_equal(remote.unwaited_copies, 0);
}

static void each_operation_can_run_on_the_host_between_delayed_copies(void **state)
{
    (void)state;
    remote = (remote_behaviour){0};
    for (int op = OP_GATHER; op < OP_COUNT; op++) {
        for (int optimized = 0; optimized < 2; optimized++) {
            option_choice disable = {"disable_ops", OPS[op].name};
            check_results(compile((compile_settings){
                .device = "remote", .mode = COMPILE_MODES[optimized], .options = &disable, .option_count = 1}));
            if (op != OP_SILU || !optimized) /* it is folded away */
                check_one_warning(text_format("%s cannot run on remote:0", OPS[op].name).s);
        }
    }
}

static void a_kernel_that_fails_to_build_runs_on_the_cpu(void **state)
{
    (void)state;
    remote = (remote_behaviour){.lacks = "layer_norm"};
    program *p = compile((compile_settings){.device = "remote"});
    assert_ok(p);
    check_one_warning("layer_norm cannot run on remote:0: its compiler crashed. It runs on the CPU instead");
    for (const placement *line = p->placements; line < p->placements + p->placement_count; line++) {
        bool fallen = text_equal(line->operation, "layer_norm");
        assert_int_equal(line->reason != NULL, fallen);
        assert_string_equal(line->device->info.name,
                            fallen || text_equal(line->operation, "embed") ? "cpu" : "remote:0");
    }
    check_results(p);
    assert_fails_with(compile((compile_settings){.device = "remote", .strict = true}),
                      "layer_norm cannot run on remote:0");
}

static void a_fused_kernel_that_is_missing_becomes_plain_ones_on_the_device(void **state)
{
    (void)state;
    remote = (remote_behaviour){.lacks = "linear+gated_gelu"};
    check_results(compile((compile_settings){.device = "remote"}));
    check_one_warning("as plain operations");
    assert_int_equal(remote.downloads, 1);
    assert_fails_with(compile((compile_settings){.device = "remote", .strict = true}), "linear+gated_gelu");
}

static void a_miscompiled_kernel_is_caught(void **state)
{
    (void)state;
    for (const char *const *label = (const char *[]){"attention", "rms_norm", "concat", "linear+add", NULL}; *label;
         label++) {
        remote = (remote_behaviour){.miscompiles = *label};
        check_results(compile((compile_settings){.device = "remote"}));
        check_one_warning(text_format("%s cannot run on remote:0: its kernel gives wrong results", *label).s);
    }
}

static void a_lost_device_is_an_error_at_any_point_of_a_call(void **state)
{
    (void)state;
    remote = (remote_behaviour){.lacks = "concat"};
    program *p = compile((compile_settings){.device = "remote"});
    assert_ok(p);
    arena memory = {0};
    execution *e = program_open_execution(p, &memory, &err);
    float chunk[CHUNK_MAX_FLOATS];
    for (int calls = 1; calls <= 8; calls++) {
        remote.calls_until_lost = calls;
        assert_fails_with(run_made_up(policy, e, 1, chunk, &err), "the device is lost");
        assert_int_equal(err.code, PIRUN_DEVICE_ERROR);
    }
    arena_free(&memory);
    program_free(p);
}

static void check_automatic_choice(remote_behaviour behaviour, const char *name, const char *warning)
{
    remote = behaviour;
    text folder = scratch_folder();
    program *p = compile((compile_settings){.cache_folder = folder.s});
    assert_ok(p);
    assert_string_equal(p->device->info.name, name);
    assert_true(warning ? strstr(messages.s, warning) != NULL : warnings == 0);
    check_results(p);
}

static void auto_takes_a_gpu_that_works_and_fits(void **state)
{
    (void)state;
    check_automatic_choice((remote_behaviour){.is_gpu = true}, "remote:0", NULL);
    check_automatic_choice((remote_behaviour){.is_gpu = false}, "cpu", NULL);
    check_automatic_choice((remote_behaviour){.is_gpu = true, .memory = MIB}, "cpu", "too little memory");
    check_automatic_choice((remote_behaviour){.is_gpu = true, .lacks = "*"}, "cpu", "cannot multiply");
}

/* Frees the program. */
static void check_device(program *p, const char *name)
{
    assert_ok(p);
    assert_string_equal(p->device->info.name, name);
    program_free(p);
}

static void auto_takes_the_faster_of_gpu_and_cpu_and_remembers_it(void **state)
{
    (void)state;
    for (int integrated = 0; integrated < 2; integrated++) {
        text folder = scratch_folder();
        compile_settings settings = {.cache_folder = folder.s, .strict = true};
        remote = (remote_behaviour){.is_gpu = true, .is_integrated = integrated, .is_slow = true};
        check_device(compile(settings), "cpu");
        check_one_warning("is passed over for cpu: it is slower");
        assert_true(remote.speed_checks > 0);

        remote.is_slow = false;
        remote.speed_checks = 0;
        check_device(compile(settings), "cpu");
        settings.device = "remote";
        check_device(compile(settings), "remote:0");
        assert_int_equal(remote.speed_checks, 0);
    }
}

static void a_fast_gpu_is_kept_although_it_lacks_the_precision(void **state)
{
    (void)state;
    text folder = scratch_folder();
    remote = (remote_behaviour){.is_gpu = true, .is_integrated = true};
    compile_settings settings = {.cache_folder = folder.s};
    for (int i = 0; i < TOWER_COUNT; i++)
        settings.precisions[i] = (stage_precision){policy->parts.model.shape.towers[i].stage, PRECISION_BF16};
    check_device(compile(settings), "remote:0");
    check_one_warning("lacks the precision bf16, so it uses f32");
}

static void tuning_does_not_hold_a_slow_start_against_the_default(void **state)
{
    (void)state;
    text folder = scratch_folder();
    remote = (remote_behaviour){.starts_cold = true};
    program *p = compile((compile_settings){.device = "remote", .mode = "max-autotune", .cache_folder = folder.s});
    assert_ok(p && remote.default_trials > 3);
    const plan *layout = &p->executable.plan;
    for (int i = 0; i < layout->launch_count; i++)
        assert_int_equal(layout->launches[i].variant, 0);
    program_free(p);
}

static void a_named_device_is_never_swapped_for_another(void **state)
{
    (void)state;
    remote = (remote_behaviour){.is_gpu = true, .memory = MIB};
    assert_fails_with(compile((compile_settings){.device = "remote"}), "too little memory");
    assert_fails_with(compile((compile_settings){.device = "remote:1"}), "remote:0 (a test device), cpu (");
    assert_fails_with(compile((compile_settings){.device = "xpu"}), "no such GPU from intel");
    remote.memory = 0;
    check_results(compile((compile_settings){.device = "MPS"}));
    assert_non_null(strstr(messages.s, "MPS runs through remote, as remote:0"));
}

static void a_back_ends_options_apply_to_it_alone(void **state)
{
    (void)state;
    remote = (remote_behaviour){0};
    compile_settings settings = {
        .device = "remote", .options = &(option_choice){"remote.colour", "blue"}, .option_count = 1};
    program *p = compile(settings);
    assert_ok(p);
    assert_string_equal(option_text(&p->options, "remote.colour"), "blue");
    program_free(p);
    settings.device = "cpu";
    program_free(compile(settings));
    check_one_warning("remote.colour is for remote, so it is ignored on cpu");
}

static void timing_and_watching_change_no_result(void **state)
{
    (void)state;
    remote = (remote_behaviour){.lacks = "rope"};
    for (unsigned split = SPLIT_STAGES; split <= SPLIT_TAPS; split *= 2)
        check_results(compile((compile_settings){.device = "remote", .split = split}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_mode_has_one_upload_and_one_download),
        cmocka_unit_test(copies_block_unless_the_device_says_that_they_need_not),
        cmocka_unit_test(each_operation_can_run_on_the_host_between_delayed_copies),
        cmocka_unit_test(a_kernel_that_fails_to_build_runs_on_the_cpu),
        cmocka_unit_test(a_fused_kernel_that_is_missing_becomes_plain_ones_on_the_device),
        cmocka_unit_test(a_miscompiled_kernel_is_caught),
        cmocka_unit_test(a_lost_device_is_an_error_at_any_point_of_a_call),
        cmocka_unit_test(auto_takes_a_gpu_that_works_and_fits),
        cmocka_unit_test(auto_takes_the_faster_of_gpu_and_cpu_and_remembers_it),
        cmocka_unit_test(a_fast_gpu_is_kept_although_it_lacks_the_precision),
        cmocka_unit_test(tuning_does_not_hold_a_slow_start_against_the_default),
        cmocka_unit_test(a_named_device_is_never_swapped_for_another),
        cmocka_unit_test(a_back_ends_options_apply_to_it_alone),
        cmocka_unit_test(timing_and_watching_change_no_result),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
