/* The queue's bookkeeping, against a robot that walks along a line: row i of a chunk asked for at place p is p + i. */
#include "base/numbers.h"
#include "base/random.h"
#include "queue/timeline.h"
#include "support/check.h"

typedef struct {
    timeline t;
    int place;            /* the step that the robot should take next */
    int origin, asked_at; /* the places of row 0: of the playing chunk, and of the one on its way */
    int countdown, asks;
} walk;

static const timeline_rules GUIDED = {.horizon = 50, .interval = 25, .rtc = true};

/* Returns whether the robot moved. A request that starts now takes `latency` ticks. */
static bool step(walk *w, int latency)
{
    timeline *t = &w->t;
    if (t->asked && --w->countdown == 0) {
        timeline_receive(t);
        w->origin = w->asked_at;
    }
    if (timeline_is_due(t)) {
        int delay = timeline_ask(t);
        assert_int_in_range(delay, 0, t->rules.rtc ? t->left : 0);
        assert_true(t->rules.max_prefix == 0 || delay <= t->rules.max_prefix);
        w->asked_at = w->place;
        w->countdown = latency;
        w->asks++;
    }
    int row = timeline_play(t);
    if (row == TIMELINE_DRY)
        return false;
    assert_int_in_range(row, 0, t->rules.horizon - 1);
    assert_int_equal(w->origin + row, w->place++); /* no step is skipped or repeated */
    return true;
}

static walk run(timeline_rules rules, int latency, int ticks)
{
    walk w = {.t = {rules}};
    for (int i = 0; i < ticks; i++)
        step(&w, latency);
    return w;
}

static void the_first_chunk_is_played_from_row_0(void **state)
{
    (void)state;
    walk w = run(GUIDED, 7, 7);
    assert_int_equal(w.place, 0);
    assert_true(step(&w, 7));
    assert_int_equal(w.t.left, 49);
    assert_int_equal(w.t.delays[0], 7);
    assert_int_equal(w.t.dry_ticks, 0);
}

static void a_delay_of_up_to_half_a_chunk_never_runs_dry(void **state)
{
    (void)state;
    for (int interval = 1; interval <= 50; interval++) {
        for (int latency = 1; latency <= 25; latency++) {
            walk w = run((timeline_rules){.horizon = 50, .interval = interval, .rtc = true}, latency, 400);
            assert_int_equal(w.place, 400 - latency);
            assert_int_equal(w.t.dry_ticks + w.t.late_chunks, 0);
        }
    }
}

static void chunks_are_asked_for_at_the_interval(void **state)
{
    (void)state;
    assert_int_equal(run(GUIDED, 4, 4 + 250).asks, 10);
    assert_int_equal(run(GUIDED, 4, 4 + 251).asks, 11);
}

static void a_delay_past_the_horizon_plays_whole_chunks_between_pauses(void **state)
{
    (void)state;
    walk w = run(GUIDED, 300, 3 * 350);
    assert_int_equal(w.place, 150);
    assert_int_equal(w.asks, 3);
    assert_int_equal(w.t.dry_ticks, 600);
    assert_int_equal(w.t.late_chunks, 0);
}

static void a_delay_past_the_trained_prefix_pauses_at_its_end(void **state)
{
    (void)state;
    walk w = run((timeline_rules){.horizon = 50, .interval = 25, .rtc = true, .max_prefix = 5}, 8, 8 + 53 + 1);
    assert_int_equal(w.t.held, 5);
    assert_int_equal(w.t.dry_ticks, 3);
    assert_int_equal(w.t.late_chunks, 0);
    assert_int_equal(w.t.left, 44);
}

static void a_slow_inference_is_counted_and_then_expected_for_a_while(void **state)
{
    (void)state;
    walk w = run(GUIDED, 3, 10);
    while (w.t.chunks < 2)
        step(&w, 9);
    assert_int_equal(w.t.late_chunks, 1);
    while (w.t.chunks < 2 + TIMELINE_MEMORY) {
        assert_int_equal(timeline_expected_delay(&w.t), 9);
        step(&w, 3);
    }
    assert_int_equal(timeline_expected_delay(&w.t), 3);
    w.t.rules.min_delay = 6;
    assert_int_equal(timeline_expected_delay(&w.t), 6);
}

static void a_reset_keeps_only_the_delays_and_counts(void **state)
{
    (void)state;
    walk w = run(GUIDED, 5, 32);
    assert_true(w.t.asked);
    timeline_reset(&w.t);
    for (int i = 0; i < 5; i++)
        assert_false(step(&w, 5));
    assert_true(step(&w, 5));
    assert_int_equal(w.t.left, 49);
    assert_int_equal(w.t.dry_ticks, 0);
    assert_int_equal(w.t.ticks, 38);
}

static int pick(rng *r, int low, int high)
{
    return low + (int)(random_bits(r) % (uint64_t)(high - low + 1));
}

static void any_rules_and_delays_keep_the_robot_on_its_line(void **state)
{
    (void)state;
    rng r = {1};
    for (int round = 0; round < 500; round++) {
        int horizon = pick(&r, 1, 60), slowest = pick(&r, 1, 2 * horizon);
        walk w = {.t = {{.horizon = horizon, .interval = pick(&r, 1, horizon), .rtc = round % 3}}};
        w.t.rules.max_prefix = round % 2 ? pick(&r, 1, horizon) : 0;
        for (int tick = 0, still = 0; tick < 1000; tick++) {
            still = step(&w, pick(&r, 1, slowest)) ? 0 : still + 1;
            assert_true(still <= 2 * slowest);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_chunk_is_played_from_row_0),
        cmocka_unit_test(a_delay_of_up_to_half_a_chunk_never_runs_dry),
        cmocka_unit_test(chunks_are_asked_for_at_the_interval),
        cmocka_unit_test(a_delay_past_the_horizon_plays_whole_chunks_between_pauses),
        cmocka_unit_test(a_delay_past_the_trained_prefix_pauses_at_its_end),
        cmocka_unit_test(a_slow_inference_is_counted_and_then_expected_for_a_while),
        cmocka_unit_test(a_reset_keeps_only_the_delays_and_counts),
        cmocka_unit_test(any_rules_and_delays_keep_the_robot_on_its_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
