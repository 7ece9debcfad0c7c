/* The past that a queue gives its function, while ticks go on beside it. Each tick's attachment is its number. */
#include "queue/queue.h"

#include "support/parse.h"

#include <math.h>
#include <pthread.h>

enum { JOINTS = 6, STRIDE = 30, MOST_PAST = 5 };

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER; /* the function reads nothing while a test holds it */
static pirun_queue *queue;

static struct {
    int ticks[MOST_PAST];
    size_t count;
    bool has_no_past;
} given;

static pirun_status infer(void *user, const pirun_request *request, pirun_answer *answer, pirun_error *error)
{
    (void)user, (void)error;
    pthread_mutex_lock(&gate);
    given.count = request->past_count;
    given.has_no_past = request->has_no_past;
    for (size_t i = 0; i < request->past_count; i++)
        memcpy(&given.ticks[i], request->past[i].attachment, sizeof(int));
    for (size_t i = 0; i < answer->capacity; i++)
        answer->actions[i] = 20;
    pthread_mutex_unlock(&gate);
    return PIRUN_OK;
}

static pirun_status tick(int number)
{
    pirun_state state = {sizeof state, NULL, (double[JOINTS]){20, 20, 20, 20, 20, 20}, JOINTS};
    pirun_request request = {sizeof request, .states = &state, .state_count = 1};
    request.attachment = &number;
    request.attachment_size = sizeof number;
    float action[JOINTS];
    return pirun_queue_tick(queue, &request, action, JOINTS, &err);
}

static void play(int first, int end)
{
    for (int number = first; number < end; number++) {
        pirun_queue_wait(queue);
        assert_int_equal(tick(number), PIRUN_OK);
    }
    pirun_queue_wait(queue);
}

/* It asks at every tenth tick. */
static int start(void **state)
{
    (void)state;
    char *description;
    assert_ok(!pirun_inspect(FIXTURES "/lerobot07-pi05-mem/checkpoint", NULL, &description, &err));
    pirun_queue_options options = {sizeof options, .interval = 10, .max_gap = INFINITY};
    assert_ok(!pirun_queue_open_remote(description, infer, NULL, NULL, &options, &queue, &err));
    pirun_free(description);
    return tick(0) != PIRUN_NO_ACTION;
}

static int finish(void **state)
{
    pirun_queue_close(queue);
    return free_memory(state);
}

static void check_past_of(int number, size_t count)
{
    assert_int_equal(given.count, count);
    assert_int_equal(given.has_no_past, count == 0);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(given.ticks[i], number - STRIDE * (int)(count - i));
}

TEST(the_past_grows_with_each_stride_and_then_slides)
{
    for (int asked = 0; asked < 400; asked += 10) {
        play(asked, asked + 10);
        check_past_of(asked, (size_t)MIN(asked / STRIDE, MOST_PAST));
    }
}

TEST(a_slow_function_keeps_its_past_while_the_ring_moves_on)
{
    play(0, 200);
    pthread_mutex_lock(&gate);
    for (int number = 200; number < 240; number++)
        assert_int_equal(tick(number), PIRUN_OK);
    pirun_queue_reset(queue);
    assert_int_equal(tick(1000), PIRUN_NO_ACTION);
    pthread_mutex_unlock(&gate);
    pirun_queue_wait(queue);
    check_past_of(200, MOST_PAST);

    assert_int_equal(tick(1000), PIRUN_NO_ACTION);
    play(1000, 1031);
    check_past_of(1030, 1);
}

static void check_tick_after_gap(void)
{
    queue->last_tick /= 2;
    queue->pace.max_gap = queue->last_tick / 2;
    assert_int_equal(tick(1000), PIRUN_NO_ACTION);
    size_t count;
    assert_non_null(strstr(pirun_queue_warnings(queue, &count)->message, "its rows and its history"));

    queue->pace.max_gap = INFINITY;
    play(1000, 1001);
    check_past_of(1000, 0);
    play(1001, 1031);
    check_past_of(1030, 1);
}

TEST(a_gap_empties_the_past_and_says_so)
{
    play(0, 65);
    check_tick_after_gap();
}

TEST(so_it_does_once_the_rows_are_gone)
{
    play(0, 65);
    timeline_reset(&queue->timeline); /* as when the robot is moved while it waits */
    check_tick_after_gap();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_past_grows_with_each_stride_and_then_slides, start, finish),
        cmocka_unit_test_setup_teardown(a_slow_function_keeps_its_past_while_the_ring_moves_on, start, finish),
        cmocka_unit_test_setup_teardown(a_gap_empties_the_past_and_says_so, start, finish),
        cmocka_unit_test_setup_teardown(so_it_does_once_the_rows_are_gone, start, finish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
