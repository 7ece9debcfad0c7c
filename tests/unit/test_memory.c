/* The earlier observations of a request, as a C program gives them. */
#include "pirun.h"
#include "support/parse.h"

enum { JOINTS = 6, CHUNK = 50 * JOINTS, SIDE = 8, CAMERAS = 2, TICKS = 7 };
enum { RELEASED_SIZE = offsetof(pirun_request, rtc_guidance) + sizeof(double) };

static pirun_context *context;
static pirun_policy *policy;
static pirun_request seen[TICKS];
static float actions[CHUNK];

static pirun_request observe(int tick)
{
    static const char *const keys[CAMERAS] = {"observation.images.front", "observation.images.wrist"};
    static uint8_t pixels[TICKS][SIDE * SIDE * 3];
    static double joints[TICKS][JOINTS];
    static pirun_image images[TICKS][CAMERAS];
    static pirun_state states[TICKS];
    for (size_t i = 0; i < sizeof *pixels; i++)
        pixels[tick][i] = (uint8_t)(i * (size_t)(tick + 3));
    for (int i = 0; i < JOINTS; i++)
        joints[tick][i] = 10 + 3 * tick + i;
    for (int i = 0; i < CAMERAS; i++)
        images[tick][i] = (pirun_image){sizeof(pirun_image), keys[i], pixels[tick], SIDE, SIDE};
    states[tick] = (pirun_state){sizeof(pirun_state), NULL, joints[tick], JOINTS};
    return (pirun_request){sizeof(pirun_request), "pick", &states[tick], 1, images[tick], CAMERAS, .use_seed = true};
}

static int open_policy(void **state)
{
    (void)state;
    for (int tick = 0; tick < TICKS; tick++)
        seen[tick] = observe(tick);
    pirun_options *options = pirun_options_new();
    bool failed = pirun_options_set(options, "device", "cpu", &err) || pirun_options_set(options, "steps", "1", &err) ||
                  pirun_options_set(options, "compile_mode", "default", &err) ||
                  pirun_policy_open(FIXTURES "/lerobot07-pi05-mem/checkpoint", options, &policy, &err) ||
                  pirun_context_open(policy, &context, &err);
    pirun_options_free(options);
    return failed;
}

static int close_policy(void **state)
{
    pirun_context_close(context);
    pirun_policy_close(policy);
    return free_memory(state);
}

static bool infer(const void *past, size_t count, bool has_no_past)
{
    pirun_request request = seen[TICKS - 1];
    request.past = past;
    request.past_count = count;
    request.has_no_past = has_no_past;
    return pirun_infer(context, &request, actions, CHUNK, &err) == PIRUN_OK;
}

/* The first observations, as a program with a pirun_request of this size has them. */
static const void *with_size(size_t size, size_t count)
{
    char *items = arena_alloc(&memory, count, size, &err);
    for (size_t i = 0; i < count; i++) {
        memcpy(items + i * size, &seen[i], size < sizeof *seen ? size : sizeof *seen);
        memcpy(items + i * size, &size, sizeof size);
    }
    return items;
}

TEST(items_may_have_the_released_size_or_a_later_one)
{
    float expected[CHUNK];
    assert_ok(infer(seen, 2, false));
    memcpy(expected, actions, sizeof actions);
    assert_ok(infer(seen + 1, 2, false));
    assert_memory_not_equal(actions, expected, sizeof actions);
    assert_ok(infer(with_size(RELEASED_SIZE, 2), 2, false));
    assert_memory_equal(actions, expected, sizeof actions);
    assert_ok(infer(with_size(sizeof *seen + 16, 2), 2, false));
    assert_memory_equal(actions, expected, sizeof actions);
}

TEST(an_earlier_request_serves_as_it_was_sent)
{
    float expected[CHUNK];
    assert_ok(infer(seen + 1, 1, false));
    memcpy(expected, actions, sizeof actions);
    pirun_request sent = seen[1];
    sent.past = seen;
    sent.past_count = 1;
    sent.prompt = "drop";
    assert_ok(infer(&sent, 1, false));
    assert_memory_equal(actions, expected, sizeof actions);
}

TEST(a_bad_past_is_refused)
{
    assert_fails_with(infer(seen, 6, false), "the policy remembers 5");
    assert_fails_with(infer(seen, 1, true), "has_no_past is set");
    assert_fails_with(infer(NULL, 1, false), "is NULL");
    assert_fails_with(infer(with_size(RELEASED_SIZE + 8, 1), 1, false), "pirun_request.size");
    pirun_request past[] = {seen[0], seen[1]};
    past[1].size = RELEASED_SIZE;
    assert_fails_with(infer(past, 2, false), "differs between items");
    past[0].images = NULL;
    assert_fails_with(infer(past, 1, false), "observation 0 of the history");
}

TEST(a_program_that_knows_no_memory_gets_one_chunk_and_a_warning)
{
    pirun_context *fresh;
    assert_ok(!pirun_context_open(policy, &fresh, &err));
    const pirun_request *released = with_size(RELEASED_SIZE, 1);
    assert_ok(!pirun_infer(fresh, released, actions, CHUNK, &err));
    size_t count;
    assert_string_equal(pirun_context_warnings(fresh, &count)->code, "missing-history");
    assert_fails_with(!pirun_infer(fresh, released, actions, CHUNK, &err), "no history");
    assert_string_equal(pirun_context_refusal(fresh), "missing-history");
    pirun_context_close(fresh);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(items_may_have_the_released_size_or_a_later_one),
        cmocka_unit_test(an_earlier_request_serves_as_it_was_sent),
        cmocka_unit_test(a_bad_past_is_refused),
        cmocka_unit_test(a_program_that_knows_no_memory_gets_one_chunk_and_a_warning),
    };
    return cmocka_run_group_tests(tests, open_policy, close_policy);
}
