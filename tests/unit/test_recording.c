#include "cli/description.h"
#include "cli/loading.h"
#include "recording/recording.h"
#include "recording/recording_format.h"
#include "support/check.h"

#include <math.h>

#define FIRST_VERSION FIXTURES "/recordings/version-1.pirec"

/* Returns -1 on failure. */
static int count_steps(const char *path, bool *cut, pirun_error *err)
{
    arena memory = {0};
    recording *r = recording_open(path, &memory, err);
    const recorded_step *step = NULL;
    int count = 0;
    bool ok = r;
    while (ok && (ok = recording_next(r, &step, err)) && step)
        count++;
    *cut = ok && recording_was_cut(r);
    arena_free(&memory);
    return ok ? count : -1;
}

/* Its steps have a drawn seed and the default prompt; given noise; and `played`. */
static void the_first_version_replays(void **state)
{
    (void)state;
    arena memory = {0};
    pirun_error err;
    loaded_policy policy;
    assert_ok(policy_load(FIXTURES "/../../demo/checkpoint", NULL, &memory, &policy, &err));
    recording *r = recording_open(FIRST_VERSION, &memory, &err);
    assert_ok(r);
    assert_string_equal(string_at(recording_description(r), "family"), "pi0.5");
    const recorded_step *step;
    for (int i = 0; i < 3; i++) {
        assert_ok(recording_next(r, &step, &err) && step);
        assert_int_equal(step->request.use_seed, i != 1);
        assert_int_equal(step->request.previous_rows, i == 2 ? 11 : 0);
        assert_int_equal(step->rows * step->width, policy.horizon * policy.action_width);
        assert_ok(policy_run(&policy, &step->request, &err));
        for (int j = 0; j < step->rows * step->width; j++)
            assert_true(fabsf(policy.actions[j] - step->actions[j]) < 3e-4F);
    }
    assert_ok(recording_next(r, &step, &err) && !step && !recording_was_cut(r));
    arena_free(&memory);
}

/* Its server ignored stacked frames, and guidance settings for a policy that was trained with an action prefix. */
static void what_a_released_server_set_aside_stays_aside(void **state)
{
    (void)state;
    arena memory = {0};
    pirun_error err;
    loaded_policy policy;
    assert_ok(policy_load(FIXTURES "/lerobot07-pi05-prefix/checkpoint", NULL, &memory, &policy, &err));
    recording *r = recording_open(FIXTURES "/released/recording-1.pirec", &memory, &err);
    assert_ok(r);
    const recorded_step *step;
    for (int i = 0; i < 2; i++) {
        assert_ok(recording_next(r, &step, &err) && step);
        assert_ok(policy_run(&policy, &step->request, &err));
        for (int j = 0; j < step->rows * step->width; j++)
            assert_true(fabsf(policy.actions[j] - step->actions[j]) < 0.01F /* degrees */);
    }
    arena_free(&memory);
}

static void a_cut_loses_only_the_last_step(void **state)
{
    (void)state;
    arena memory = {0};
    pirun_error err;
    bytes whole;
    assert_ok(file_read(FIRST_VERSION, MIB, &memory, &whole, &err));
    text folder = scratch_folder(), path = path_join(folder.s, "a" RECORDING_SUFFIX);
    bool cut;
    int earlier = -1;
    for (size_t size = 1; size < whole.size; size += 97) {
        assert_ok(file_write(path.s, whole.data, size, &err));
        int count = count_steps(path.s, &cut, &err);
        assert_true(count == earlier || count == earlier + 1);
        earlier = count;
    }
    assert_int_equal(earlier, 2);
    assert_true(cut);
    assert_ok(file_write(path_join(folder.s, "b" RECORDING_SUFFIX).s, whole.data, whole.size, &err));
    assert_ok(file_write(path_join(folder.s, "notes.txt").s, "x", 1, &err));
    assert_int_equal(count_steps(folder.s, &cut, &err), 5);
    assert_true(cut);
    arena_free(&memory);
}

static void other_files_are_refused(void **state)
{
    (void)state;
    pirun_error err;
    bool cut;
    text folder = scratch_folder(), path = path_join(folder.s, "a" RECORDING_SUFFIX);
    assert_fails_with(count_steps(folder.s, &cut, &err) >= 0, "has no .pirec file");
    assert_fails_with(count_steps(FIXTURES "/README.md", &cut, &err) >= 0, "not a recording");
    static const char later[] = RECORDING_MAGIC "\x0A\0\0\0\x81\xA7version\x02";
    assert_ok(file_write(path.s, later, sizeof later - 1, &err));
    assert_fails_with(count_steps(path.s, &cut, &err) >= 0, "version 2 of the format");
    assert_int_equal(err.code, PIRUN_UNSUPPORTED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_version_replays),
        cmocka_unit_test(what_a_released_server_set_aside_stays_aside),
        cmocka_unit_test(a_cut_loses_only_the_last_step),
        cmocka_unit_test(other_files_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
