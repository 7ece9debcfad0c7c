/* A queue whose policy is a callback, as a C program with a server of its own would write it. */
#include "pirun.h"
#include "support/parse.h"

#include <math.h>
#include <stdio.h>

enum { HORIZON = 16, WIDTH = 2 };

/* What the made-up server does, and the last that it was sent. */
static struct {
    pirun_status status;
    float value;
    size_t previous_rows;
    char attachment[8];
} server;

static pirun_queue *queue;
static pirun_error err;
static float action[WIDTH];

static pirun_status infer(void *user, const pirun_request *request, pirun_answer *answer, pirun_error *error)
{
    (void)user;
    server.previous_rows = request->previous_rows;
    memcpy(server.attachment, request->attachment, request->attachment_size);
    for (size_t i = 0; i < answer->capacity; i++)
        answer->actions[i] = server.value;
    answer->warnings[answer->warning_count++] = (pirun_warning){"blank-camera", "table", "it is dark"};
    snprintf(error->message, sizeof error->message, "the server is away");
    return server.status;
}

static void start(void)
{
    server.status = PIRUN_OK;
    server.value = 1;
    char *description;
    assert_ok(!pirun_inspect(FIXTURES "/../../demo/checkpoint", NULL, &description, &err));
    pirun_queue_options options = {sizeof options, .interval = 1, .max_gap = INFINITY};
    pirun_queue_close(queue);
    assert_ok(!pirun_queue_open_remote(description, infer, NULL, NULL, &options, &queue, &err));
    pirun_free(description);
}

static pirun_status tick_at(double joint)
{
    pirun_state state = {sizeof state, NULL, (double[]){joint, 1.5}, WIDTH};
    pirun_request request = {sizeof request, .states = &state, .state_count = 1};
    request.attachment = "frames";
    request.attachment_size = sizeof "frames";
    pirun_status status = pirun_queue_tick(queue, &request, action, WIDTH, &err);
    pirun_queue_wait(queue);
    return status;
}

static bool has_warning(const char *code)
{
    size_t count;
    const pirun_warning *warnings = pirun_queue_warnings(queue, &count);
    for (size_t i = 0; i < count; i++)
        if (strcmp(warnings[i].code, code) == 0)
            return true;
    return false;
}

TEST(the_callback_gets_the_request_and_gives_actions_and_warnings)
{
    start();
    assert_int_equal(tick_at(0.5), PIRUN_NO_ACTION);
    assert_string_equal(server.attachment, "frames");
    assert_int_equal(server.previous_rows, 0);
    assert_int_equal(tick_at(0.5), PIRUN_OK);
    assert_true(action[0] == 1 && has_warning("blank-camera"));
    assert_int_equal(tick_at(0.5), PIRUN_OK);
    assert_int_equal(server.previous_rows, HORIZON - 1);
}

TEST(silence_is_asked_again_and_a_failure_stops_the_queue)
{
    start();
    server.status = PIRUN_NO_ACTION;
    tick_at(0.5);
    server.status = PIRUN_SERVER_ERROR;
    assert_int_equal(tick_at(0.5), PIRUN_NO_ACTION);
    assert_true(has_warning("no-answer"));
    server.status = PIRUN_OK;
    assert_int_equal(tick_at(0.5), PIRUN_SERVER_ERROR);
    assert_int_equal(tick_at(0.5), PIRUN_SERVER_ERROR);
}

TEST(a_chunk_that_is_not_finite_is_never_played)
{
    start();
    server.value = NAN;
    tick_at(0.5);
    assert_int_equal(tick_at(0.5), PIRUN_NOT_FINITE);
}

TEST(the_state_is_checked_on_the_robot)
{
    start();
    assert_fails_with(!tick_at(2048), "--allow state-range");
}

TEST(a_description_without_a_recipe_is_refused)
{
    pirun_queue_close(queue);
    queue = NULL;
    assert_fails_with(!pirun_queue_open_remote("{}", infer, NULL, NULL, NULL, &queue, &err),
                      "the policy's description");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_callback_gets_the_request_and_gives_actions_and_warnings),
        cmocka_unit_test(silence_is_asked_again_and_a_failure_stops_the_queue),
        cmocka_unit_test(a_chunk_that_is_not_finite_is_never_played),
        cmocka_unit_test(the_state_is_checked_on_the_robot),
        cmocka_unit_test(a_description_without_a_recipe_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
