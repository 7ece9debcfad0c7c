#include "base/random.h"
#include "server/turns.h"
#include "support/check.h"

#include <pthread.h>
#include <sched.h>

/* Each character is a request. */
static void submit(turns *t, turn_client *client, const char *names)
{
    for (; *names; names++) {
        buffer message = {0};
        buffer_append(&message, names, 1);
        assert_true(turns_submit(t, client, &message, false));
    }
}

static job *take(turns *t, char expected)
{
    job *j;
    assert_int_equal(turns_take(t, &j, 1), 1);
    assert_int_equal(j->message.data[0], expected);
    return j;
}

static void run_in_order(turns *t, const char *names)
{
    for (; *names; names++)
        turns_finish(t, take(t, *names));
}

static void clients_take_turns(void **state)
{
    (void)state;
    arena memory = {0};
    turns *t = turns_new(&memory, &(pirun_error){0});
    turn_client *a = turns_join(t, ""), *b = turns_join(t, ""), *c = turns_join(t, "");
    submit(t, a, "abcd");
    submit(t, b, "12");
    job *running = take(t, 'a');
    submit(t, c, "X");
    turns_finish(t, running);
    run_in_order(t, "1Xb2cd");
    assert_int_equal(turns_count(t, a).replies, 4);
    assert_int_equal(turns_count(t, NULL).message_bytes, 0);
    turns_leave(t, a);
    turns_leave(t, b);
    turns_leave(t, c);
    arena_free(&memory);
}

static void work_is_dropped_after_a_departure_a_failure_or_the_stop(void **state)
{
    (void)state;
    arena memory = {0};
    turns *t = turns_new(&memory, &(pirun_error){0});
    turn_client *leaves = turns_join(t, ""), *fails = turns_join(t, ""), *stays = turns_join(t, "");
    submit(t, leaves, "ab");
    submit(t, fails, "12");
    submit(t, stays, "XY");
    job *abandoned = take(t, 'a'), *failing = take(t, '1'), *in_hand = take(t, 'X');
    turns_leave(t, leaves);
    turns_finish(t, abandoned);
    assert_int_equal(turns_count(t, NULL).dropped, 2);
    failing->failed = true;
    turns_finish(t, failing);
    submit(t, fails, "3");
    assert_int_equal(turns_count(t, fails).dropped, 2);
    turns_stop(t);
    turns_finish(t, in_hand);
    assert_int_equal(turns_take(t, &(job *){NULL}, 1), 0);
    assert_ptr_equal(turns_collect(t, stays), in_hand);
    assert_null(turns_collect(t, stays));
    job_free(in_hand);
    turns_leave(t, fails);
    turns_leave(t, stays);
    arena_free(&memory);
}

/* Takes a batch of at most `most`, which must be these requests, and finishes it. */
static void run_batch(turns *t, int most, const char *names)
{
    job *jobs[8];
    int count = turns_take(t, jobs, most);
    assert_int_equal(count, strlen(names));
    for (int i = 0; i < count; i++) {
        assert_int_equal(jobs[i]->message.data[0], names[i]);
        turns_finish(t, jobs[i]);
    }
}

static void a_batch_has_one_request_of_each_of_the_first_clients_in_line(void **state)
{
    (void)state;
    arena memory = {0};
    turns *t = turns_new(&memory, &(pirun_error){0});
    turn_client *clients[4];
    for (int i = 0; i < 4; i++)
        clients[i] = turns_join(t, "");

    submit(t, clients[0], "abcde");
    run_batch(t, 8, "a"); /* it does not wait for company */

    submit(t, clients[1], "12");
    submit(t, clients[2], "XY");
    submit(t, clients[3], "!");
    run_batch(t, 3, "b1X");
    run_batch(t, 3, "!c2"); /* the one that was left out comes first */

    job *elsewhere = take(t, 'Y');
    submit(t, clients[2], "Z");
    submit(t, clients[3], "?");
    turns_leave(t, clients[3]);
    run_batch(t, 8, "d"); /* without the client that another worker has, and the one that left */
    turns_finish(t, elsewhere);
    run_batch(t, 8, "eZ");

    for (int i = 0; i < 3; i++)
        turns_leave(t, clients[i]);
    arena_free(&memory);
}

/* Replies with all that the client has sent so far. */
static void *echo(void *t)
{
    job *jobs[2];
    for (int count; (count = turns_take(t, jobs, 2)) > 0;) {
        for (int i = 0; i < count; i++) {
            buffer *sent = &jobs[i]->state->last_chunk;
            buffer_append(sent, jobs[i]->message.data, jobs[i]->message.size);
            buffer_append(&jobs[i]->reply, sent->data, sent->size);
            turns_finish(t, jobs[i]);
        }
    }
    return NULL;
}

static void workers_keep_each_clients_order_and_state(void **state)
{
    (void)state;
    enum { WORKERS = 3, CLIENTS = 5 };
    arena memory = {0};
    turns *t = turns_new(&memory, &(pirun_error){0});
    pthread_t threads[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, echo, t), 0);
    rng source = {1};
    for (int round = 0; round < 40; round++) {
        turn_client *clients[CLIENTS];
        for (int i = 0; i < CLIENTS; i++)
            submit(t, clients[i] = turns_join(t, ""), &"abcdef"[i]);
        for (int i = 0; i < CLIENTS; turns_leave(t, clients[i++])) {
            for (size_t n = 1, wanted = random_bits(&source) % (7 - i); n <= wanted; n++) {
                job *j;
                while (!(j = turns_collect(t, clients[i])))
                    sched_yield();
                assert_int_equal(j->reply.size, n);
                assert_memory_equal(j->reply.data, &"abcdef"[i], n);
                job_free(j);
            }
        }
    }
    turns_stop(t);
    for (int i = 0; i < WORKERS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(turns_count(t, NULL).message_bytes, 0);
    arena_free(&memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(clients_take_turns),
        cmocka_unit_test(work_is_dropped_after_a_departure_a_failure_or_the_stop),
        cmocka_unit_test(a_batch_has_one_request_of_each_of_the_first_clients_in_line),
        cmocka_unit_test(workers_keep_each_clients_order_and_state),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
