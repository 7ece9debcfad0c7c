/* Batches, through the public header. */
#include "base/numbers.h"
#include "support/check.h"
#include "support/demo_call.h"

enum { MAX_BATCH = 4, SIDE = 24 };
#define UNTOUCHED 1234.5f

/* One robot's request, with all that it points to. */
typedef struct {
    uint8_t pixels[SIDE * SIDE * 3];
    double joints[2];
    pirun_image image;
    pirun_state state;
    pirun_request request;
    float actions[DEMO_CHUNK];
} robot;

static pirun_error err;
static pirun_policy *policy;
static pirun_context *context;

/* One more than fits a batch. */
static robot robots[MAX_BATCH + 1];
static pirun_batch_item items[MAX_BATCH + 1];

static int open_policy(void **state)
{
    (void)state;
    pirun_options *options = pirun_options_new();
    pirun_options_set(options, "device", "cpu", NULL);
    pirun_options_set(options, "compile_mode", "default", NULL);
    pirun_options_set(options, "steps", "2", NULL);
    pirun_options_set(options, "max_batch", "4", NULL);
    pirun_options_set_compile_option(options, "cpu.blas", "none", NULL); /* a BLAS rounds by the number of rows */
    pirun_status status = pirun_policy_open(DEMO_CHECKPOINT, options, &policy, &err);
    pirun_options_free(options);
    return (int)status;
}

static int close_policy(void **state)
{
    (void)state;
    pirun_policy_close(policy);
    return 0;
}

/* Robots differ in their frame, state, prompt and noise. */
static void make_robot(robot *r, int number)
{
    static const char *const prompts[] = {"reach the red block", "blue", "reach the green block now"};
    for (size_t i = 0; i < sizeof r->pixels; i++)
        r->pixels[i] = (uint8_t)(i * (size_t)(7 + 2 * number));
    r->joints[0] = 0.1 * number;
    r->joints[1] = 1.5;
    r->image = (pirun_image){sizeof r->image, "table", r->pixels, SIDE, SIDE};
    r->state = (pirun_state){sizeof r->state, NULL, r->joints, 2};
    r->request = (pirun_request){.size = sizeof r->request,
                                 .prompt = prompts[number % 3],
                                 .states = &r->state,
                                 .state_count = 1,
                                 .images = &r->image,
                                 .image_count = 1,
                                 .use_seed = true,
                                 .seed = (uint64_t)number};
    for (int i = 0; i < DEMO_CHUNK; i++)
        r->actions[i] = UNTOUCHED;
}

static int start_afresh(void **state)
{
    (void)state;
    for (int i = 0; i <= MAX_BATCH; i++) {
        make_robot(&robots[i], i);
        items[i] = (pirun_batch_item){sizeof items[i], &robots[i].request, robots[i].actions, DEMO_CHUNK};
    }
    return (int)pirun_context_open(policy, &context, &err);
}

static int close_context(void **state)
{
    (void)state;
    pirun_context_close(context);
    return 0;
}

static bool infer(size_t count)
{
    return pirun_infer_batch(context, items, count, &err) == PIRUN_OK;
}

static void assert_untouched(int index)
{
    for (int i = 0; i < DEMO_CHUNK; i++)
        assert_true(robots[index].actions[i] == UNTOUCHED);
}

static void assert_failed(int index, pirun_status code, const char *words)
{
    assert_false(items[index].has_actions);
    assert_int_equal(items[index].error.code, code);
    check_fails(false, &items[index].error, words, __FILE__, __LINE__);
    assert_untouched(index);
}

/* It leaves the batch's context and the robot's history as they are. */
static void assert_same_as_alone(int index)
{
    pirun_context *other;
    pirun_request request = robots[index].request;
    request.history = NULL;
    float alone[DEMO_CHUNK];
    assert_ok(pirun_context_open(policy, &other, &err) == PIRUN_OK);
    assert_ok(pirun_infer(other, &request, alone, DEMO_CHUNK, &err) == PIRUN_OK);
    pirun_context_close(other);
    assert_true(items[index].has_actions);
    assert_int_equal(items[index].error.code, PIRUN_OK);
    assert_memory_equal(robots[index].actions, alone, sizeof alone);
}

static bool selected_warns_of(const char *code)
{
    size_t count;
    const pirun_warning *warnings = pirun_context_warnings(context, &count);
    for (size_t i = 0; i < count; i++)
        if (text_equal(warnings[i].code, code))
            return true;
    return false;
}

static size_t selected_token_count(void)
{
    size_t count;
    pirun_context_tokens(context, &count);
    return count;
}

static void each_request_gets_its_own_actions(void **state)
{
    (void)state;
    assert_int_equal(pirun_policy_max_batch(policy), MAX_BATCH);
    assert_ok(infer(MAX_BATCH));
    for (int i = 0; i < MAX_BATCH; i++)
        assert_same_as_alone(i);
    assert_memory_not_equal(robots[0].actions, robots[1].actions, sizeof robots[0].actions);
}

static void a_wrong_call_runs_nothing(void **state)
{
    (void)state;
    assert_fails_with(infer(0), "empty");
    assert_fails_with(pirun_infer_batch(context, NULL, 2, &err) == PIRUN_OK, "NULL");

    assert_int_equal(pirun_infer_batch(NULL, items, 2, NULL), PIRUN_BAD_ARGUMENT);
    assert_failed(1, PIRUN_BAD_ARGUMENT, "context");

    assert_fails_with(infer(MAX_BATCH + 1), "`max_batch` is 4");
    for (int i = 0; i <= MAX_BATCH; i++)
        assert_failed(i, PIRUN_BAD_ARGUMENT, "has 5 requests");

    static pirun_batch_item many[1000];
    for (int i = 0; i < COUNT_OF(many); i++)
        many[i] = (pirun_batch_item){.size = sizeof many[i]};
    assert_int_equal(pirun_infer_batch(context, many, COUNT_OF(many), NULL), PIRUN_BAD_ARGUMENT);
    assert_int_equal(many[COUNT_OF(many) - 1].error.code, PIRUN_BAD_ARGUMENT);

    items[1].size = 0;
    assert_fails_with(infer(2), "differs between items 0 and 1");
    items[0].size = 0;
    assert_fails_with(infer(2), "sizeof(pirun_batch_item)");
    assert_untouched(0);
    assert_untouched(1);
}

static void no_request_writes_over_another_ones_actions(void **state)
{
    (void)state;
    items[2].actions = items[0].actions + DEMO_CHUNK - 1;
    assert_fails_with(infer(3), "overlaps that of request 0");
    assert_false(items[2].has_actions);
    assert_same_as_alone(0);
    assert_same_as_alone(1);
}

static void a_refused_batch_leaves_nothing_of_the_last(void **state)
{
    (void)state;
    assert_ok(infer(2));
    assert_fails_with(infer(MAX_BATCH + 1), "`max_batch`");
    assert_false(items[0].has_actions || pirun_context_select(context, 0));
    assert_null(pirun_context_tokens(context, NULL));
    assert_null(pirun_context_stage(context, 0, NULL));

    items[0].request = NULL;
    assert_fails_with(infer(2), "request 0");
    assert_string_equal(pirun_context_stage(context, 0, NULL), "prepare");
}

static void a_wrong_item_fails_alone(void **state)
{
    (void)state;
    items[0].request = NULL;
    items[1].actions = NULL;
    items[3].capacity = DEMO_CHUNK - 1;
    assert_fails_with(infer(MAX_BATCH), "request 0: ");
    assert_failed(0, PIRUN_BAD_ARGUMENT, "both needed");
    assert_failed(1, PIRUN_BAD_ARGUMENT, "both needed");
    assert_same_as_alone(2);
    assert_failed(3, PIRUN_BAD_ARGUMENT, "16 rows of 2");
}

static void a_bad_request_fails_alone_and_may_be_mended(void **state)
{
    (void)state;
    robots[1].image.key = "wrist";
    robots[2].request.size = 0;
    assert_int_equal(pirun_infer_batch(context, items, MAX_BATCH, &err), PIRUN_BAD_REQUEST);
    assert_non_null(text_after(err.message, "request 1: "));
    assert_same_as_alone(0);
    assert_failed(1, PIRUN_BAD_REQUEST, "wrist");
    assert_failed(2, PIRUN_BAD_ARGUMENT, "sizeof(pirun_request)");
    assert_same_as_alone(3);

    /* The items still hold the old errors, which the call must clear. */
    make_robot(&robots[1], 1);
    make_robot(&robots[2], 2);
    assert_ok(infer(MAX_BATCH));
    assert_same_as_alone(1);
    assert_same_as_alone(2);
}

static void a_batch_takes_one_request_of_each_history(void **state)
{
    (void)state;
    pirun_history shared = {0}, own = {0};
    robots[0].request.history = &shared;
    robots[1].request.history = &own;
    robots[2].request.history = &shared;
    assert_false(infer(3));
    assert_same_as_alone(0);
    assert_same_as_alone(1);
    assert_failed(2, PIRUN_BAD_ARGUMENT, "the history of request 0");
}

/* Both robots move, and both show the same frame in every call until robot 0's camera comes back. */
static void each_position_has_a_history(void **state)
{
    (void)state;
    for (int call = 0; call < 4; call++) {
        robots[0].joints[0] = robots[1].joints[0] = 0.1 * call;
        robots[0].pixels[0] = call < 3 ? 0 : 255;
        assert_ok(infer(2));
        assert_int_equal(selected_warns_of("frozen-camera"), call == 2);
        assert_true(pirun_context_select(context, 1));
        assert_int_equal(selected_warns_of("frozen-camera"), call >= 2);
    }
}

static void select_chooses_the_request_to_report_on(void **state)
{
    (void)state;
    assert_false(pirun_context_select(context, 0));
    robots[1].joints[0] = 5;
    robots[2].joints[0] = 2048;
    assert_false(infer(3));

    size_t first_tokens = selected_token_count();
    const float *first_picture = pirun_context_image(context, 0, NULL, NULL);
    assert_false(selected_warns_of("unusual-state"));
    assert_null(pirun_context_refusal(context));

    assert_true(pirun_context_select(context, 1));
    assert_true(selected_warns_of("unusual-state"));
    assert_int_in_range(selected_token_count(), 1, first_tokens - 1);
    assert_memory_not_equal(pirun_context_image(context, 0, NULL, NULL), first_picture, SIDE * sizeof(float));

    assert_true(pirun_context_select(context, 2));
    assert_false(pirun_context_select(context, 3)); /* which leaves 2 selected */
    assert_string_equal(pirun_context_refusal(context), "state-range");
    assert_int_equal(selected_token_count(), 0);
    assert_null(pirun_context_image(context, 0, NULL, NULL));

    assert_ok(infer(1));
    assert_null(pirun_context_refusal(context));
    assert_int_equal(selected_token_count(), first_tokens);
    assert_false(pirun_context_select(context, 1));
}

#define BATCH_TEST(name) cmocka_unit_test_setup_teardown(name, start_afresh, close_context)

int main(void)
{
    const struct CMUnitTest tests[] = {
        BATCH_TEST(each_request_gets_its_own_actions),
        BATCH_TEST(a_wrong_call_runs_nothing),
        BATCH_TEST(no_request_writes_over_another_ones_actions),
        BATCH_TEST(a_refused_batch_leaves_nothing_of_the_last),
        BATCH_TEST(a_wrong_item_fails_alone),
        BATCH_TEST(a_bad_request_fails_alone_and_may_be_mended),
        BATCH_TEST(a_batch_takes_one_request_of_each_history),
        BATCH_TEST(each_position_has_a_history),
        BATCH_TEST(select_chooses_the_request_to_report_on),
    };
    return cmocka_run_group_tests(tests, open_policy, close_policy);
}
