/* The queue on the demo policy, whose network waits at a gate so that each test decides how many ticks it takes. */
#include "policy/policy.h"
#include "support/check.h"

#include <math.h>
#include <pthread.h>

enum { HORIZON = 16, WIDTH = 2, SIDE = 20, STRIDE = 3 * SIDE + 5 };
typedef float chunk[HORIZON][WIDTH];

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static const runner *real;
static runner gated;
static pirun_policy *policy;
static pirun_context *context;
static int dry_warnings;

static const float *run_gated(void *session, const network_inputs *const *inputs, int count, stage_times *times,
                              pirun_error *err)
{
    pthread_mutex_lock(&gate);
    pthread_mutex_unlock(&gate);
    return real->run(session, inputs, count, times, err);
}

static void *open_gated(const runner *self, arena *memory, pirun_error *err)
{
    (void)self;
    return real->open_session(real, memory, err);
}

static void count_warning(void *user, pirun_log_level level, const char *message)
{
    if (level == PIRUN_LOG_WARNING && strstr(message, "run dry"))
        ++*(int *)user;
}

static int open_policy(void **state)
{
    (void)state;
    pirun_options *options = pirun_options_new();
    pirun_options_set_logger(options, count_warning, &dry_warnings);
    bool ok = !pirun_options_set(options, "device", "cpu", NULL) && !pirun_options_set(options, "steps", "2", NULL) &&
              !pirun_options_set(options, "threads", "1", NULL) &&
              !pirun_policy_open(FIXTURES "/../../demo/checkpoint", options, &policy, NULL);
    pirun_options_free(options);
    if (!ok)
        return 1;
    real = policy->runner;
    gated = *real;
    gated.open_session = open_gated;
    gated.run = run_gated;
    policy->runner = &gated;
    return pirun_context_open(policy, &context, NULL);
}

static int close_policy(void **state)
{
    (void)state;
    pirun_context_close(context);
    pirun_policy_close(policy);
    return 0;
}

typedef struct {
    uint8_t pixels[SIDE][STRIDE];
    double joints[WIDTH];
    char prompt[32], key[8];
    pirun_image image;
    pirun_state state;
    pirun_request request;
} scene;

/* Each instant has an observation of its own. */
static pirun_request *look(scene *s, int instant)
{
    *s = (scene){.joints = {0.5 + 0.01 * instant, 1.5}, .prompt = "reach the red block", .key = "table"};
    for (int i = 0; i < SIDE * STRIDE; i++)
        s->pixels[i / STRIDE][i % STRIDE] = (uint8_t)(i * 7 + instant * 31);
    s->image = (pirun_image){sizeof s->image, s->key, s->pixels, SIDE, SIDE, STRIDE};
    s->state = (pirun_state){sizeof s->state, NULL, s->joints, WIDTH};
    s->request = (pirun_request){sizeof s->request, s->prompt, &s->state, 1, &s->image, 1, .use_seed = true};
    return &s->request;
}

static void infer_directly(int instant, const float *previous, int rows, int delay, int rtc_horizon, chunk actions)
{
    scene s;
    pirun_request *request = look(&s, instant);
    request->previous = previous;
    request->previous_rows = (size_t)rows;
    request->delay = delay;
    request->rtc_horizon = rtc_horizon;
    assert_int_equal(pirun_infer(context, request, actions[0], HORIZON * WIDTH, NULL), PIRUN_OK);
}

/* `expected` is NULL for a dry tick. The observation is wiped as soon as the call returns. */
static void expect_tick(pirun_queue *q, int instant, const float *expected)
{
    static scene s;
    static const float untouched[WIDTH] = {-9, -9};
    float action[WIDTH] = {-9, -9};
    pirun_status status = pirun_queue_tick(q, look(&s, instant), action, WIDTH, NULL);
    memset(&s, 0xFF, sizeof s);
    assert_int_equal(status, expected ? PIRUN_OK : PIRUN_NO_ACTION);
    assert_memory_equal(action, expected ? expected : untouched, sizeof action);
}

static pirun_queue *open_queue(pirun_queue_options options)
{
    pirun_queue *q;
    pirun_error err;
    options.size = sizeof options;
    options.max_gap = INFINITY; /* a loaded machine must not make one */
    assert_ok(pirun_queue_open(policy, &options, &q, &err) == PIRUN_OK);
    return q;
}

static pirun_queue_report report_of(const pirun_queue *q)
{
    pirun_queue_report report = {sizeof report};
    assert_int_equal(pirun_queue_get_report(q, &report, NULL), PIRUN_OK);
    return report;
}

static void open_gate(pirun_queue *q)
{
    pthread_mutex_unlock(&gate);
    pirun_queue_wait(q);
}

/* The first inference takes `delay` ticks; the second starts at row 8 and takes `second_delay`. */
static pirun_queue_report check_handover(pirun_queue_options options, int delay, int rtc_horizon, int second_delay)
{
    chunk first, second;
    infer_directly(0, NULL, 0, 0, 0, first);
    if (options.without_rtc)
        infer_directly(delay + 8, NULL, 0, 0, 0, second);
    else
        infer_directly(delay + 8, first[8], 8, delay, rtc_horizon, second);

    pirun_queue *q = open_queue(options);
    int now = 0;
    pthread_mutex_lock(&gate);
    while (now < delay)
        expect_tick(q, now++, NULL);
    open_gate(q);
    pthread_mutex_lock(&gate);
    for (int row = 0; row < 8 + second_delay; row++) {
        assert_true(row > 8 || report_of(q).wants_observation == (row == 8));
        expect_tick(q, now++, row < HORIZON ? first[row] : NULL);
    }
    open_gate(q);
    expect_tick(q, now, second[MIN(second_delay, 8)]);
    pirun_queue_report report = report_of(q);
    assert_int_equal(report.delay, second_delay);
    assert_int_equal(report.chunks, 2);
    pirun_queue_close(q);
    return report;
}

static void a_chunk_continues_the_unplayed_rows_and_skips_the_played_ones(void **state)
{
    (void)state;
    pirun_queue_report report = check_handover((pirun_queue_options){0}, 3, 10, 3);
    assert_int_equal(report.dry_ticks + report.late_chunks, 0);
    assert_int_equal(report.rows_left, 12);
    assert_int_equal(check_handover((pirun_queue_options){.without_rtc = true}, 3, 0, 5).late_chunks, 0);
}

static void guidance_reaches_past_the_delay(void **state)
{
    (void)state;
    policy->parts.checkpoint.recipe.sampling.rtc_horizon = 2;
    check_handover((pirun_queue_options){0}, 3, 6, 3);
    policy->parts.checkpoint.recipe.sampling.rtc_horizon = 10;
}

static void running_dry_is_reported_and_costs_no_rows(void **state)
{
    (void)state;
    dry_warnings = 0;
    pirun_queue_report report = check_handover((pirun_queue_options){0}, 2, 10, 30);
    assert_int_equal(report.dry_ticks, 22);
    assert_int_equal(report.late_chunks, 1);
    assert_int_equal(dry_warnings, 1);
}

static void a_reset_discards_the_inference_under_way(void **state)
{
    (void)state;
    chunk fresh;
    infer_directly(2, NULL, 0, 0, 0, fresh);
    pirun_queue *q = open_queue((pirun_queue_options){0});
    pthread_mutex_lock(&gate);
    expect_tick(q, 0, NULL);
    pirun_queue_reset(q);
    expect_tick(q, 1, NULL);
    open_gate(q);
    expect_tick(q, 2, NULL);
    pirun_queue_wait(q);
    expect_tick(q, 3, fresh[0]);
    pirun_queue_reset(q);
    expect_tick(q, 4, NULL);
    pirun_queue_close(q); /* while it infers */
}

static void a_failed_inference_stops_the_actions_until_a_reset(void **state)
{
    (void)state;
    chunk first;
    scene s;
    float action[WIDTH];
    pirun_error err;
    infer_directly(0, NULL, 0, 0, 0, first);
    pirun_queue *q = open_queue((pirun_queue_options){.interval = 1});
    for (int episode = 0; episode < 2; episode++) {
        expect_tick(q, 0, NULL);
        pirun_queue_wait(q);
        expect_tick(q, 1, first[0]);
        look(&s, 2);
        s.image.key = "ceiling";
        assert_ok(!pirun_queue_tick(q, &s.request, action, WIDTH, &err));
        pirun_queue_wait(q);
        for (int i = 0; i < 2; i++)
            assert_fails_with(!pirun_queue_tick(q, look(&s, 3), action, WIDTH, &err), "unknown camera");
        assert_int_equal(err.code, PIRUN_BAD_REQUEST);
        assert_int_equal(report_of(q).rows_left, 0);
        pirun_queue_reset(q);
    }
    pirun_queue_close(q);
}

static void wrong_calls_are_refused(void **state)
{
    (void)state;
    scene s;
    float action[WIDTH];
    pirun_error err;
    pirun_queue *q;
    assert_fails_with(!pirun_queue_open(NULL, NULL, &q, &err), "a policy");
    assert_fails_with(!pirun_queue_open(policy, &(pirun_queue_options){0}, &q, &err), "size is 0");
    assert_fails_with(!pirun_queue_open(policy, &(pirun_queue_options){sizeof(pirun_queue_options), 17}, &q, &err),
                      "16 rows");
    assert_ok(!pirun_queue_open(policy, NULL, &q, &err));
    assert_fails_with(!pirun_queue_get_report(q, &(pirun_queue_report){0}, &err), "sizeof");
    assert_fails_with(!pirun_queue_tick(q, NULL, action, 1, &err), "room for 1");
    look(&s, 0)->delay = 1;
    assert_fails_with(!pirun_queue_tick(q, &s.request, action, WIDTH, &err), "itself");
    assert_int_equal(pirun_queue_tick(q, NULL, action, WIDTH, NULL), PIRUN_NO_ACTION);
    assert_false(report_of(q).inferring);
    look(&s, 0);
    s.image.height = -1;
    assert_fails_with(!pirun_queue_tick(q, &s.request, action, WIDTH, &err), "camera table");
    pirun_queue_close(q);
    pirun_queue_close(NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chunk_continues_the_unplayed_rows_and_skips_the_played_ones),
        cmocka_unit_test(guidance_reaches_past_the_delay),
        cmocka_unit_test(running_dry_is_reported_and_costs_no_rows),
        cmocka_unit_test(a_reset_discards_the_inference_under_way),
        cmocka_unit_test(a_failed_inference_stops_the_actions_until_a_reset),
        cmocka_unit_test(wrong_calls_are_refused),
    };
    return cmocka_run_group_tests(tests, open_policy, close_policy);
}
