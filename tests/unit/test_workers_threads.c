/* The server's batches. The requests are in line before the worker starts, so no clock decides which run together. */
#include "server/workers.h"
#include "support/check.h"
#include "support/demo_call.h"

#include <sched.h>

enum { CLIENTS = 6, SIDE = 16 };

typedef enum { SOUND, UNUSUAL, REFUSED, LATE, MALFORMED } request_kind;

static pirun_error err;
static arena memory;
static loaded_policy policy;
static turns *line;
static turn_client *clients[CLIENTS];
static server_metrics metrics;
static live *page;

/* These two are for the worker's thread, while it runs. */
static void (*on_first_reply)(void);
static uint64_t batches_before_first_reply;

static uint64_t batch_count(void)
{
    uint64_t count = 0;
    for (int i = 0; i <= BATCH_BOUNDS; i++)
        count += metrics.batches.buckets[i];
    return count;
}

static void wake(void)
{
    if (on_first_reply)
        on_first_reply();
    on_first_reply = NULL;
}

static int set_up(void **state)
{
    (void)state;
    memset(&metrics, 0, sizeof metrics);
    pirun_options *options = pirun_options_new();
    pirun_options_set(options, "device", "cpu", NULL);
    pirun_options_set(options, "compile_mode", "default", NULL);
    pirun_options_set(options, "steps", "1", NULL);
    pirun_options_set(options, "max_batch", "4", NULL);
    pirun_options_set_compile_option(options, "cpu.blas", "none", NULL); /* a BLAS rounds by the number of rows */
    assert_ok(policy_load(DEMO_CHECKPOINT, options, &memory, &policy, &err));
    pirun_options_free(options);
    line = turns_new(&memory, &err);
    page = live_new(&memory, &err);
    for (int i = 0; i < CLIENTS; i++)
        clients[i] = turns_join(line, "a test");
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    for (int i = 0; i < CLIENTS; i++)
        if (clients[i])
            turns_leave(line, clients[i]);
    arena_free(&memory);
    return 0;
}

static void put_frame(msgpack_packer *to)
{
    uint8_t pixels[SIDE * SIDE * 3];
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = (uint8_t)(7 * i);
    msgpack_pack_map(to, 4);
    wire_put_text(to, "__ndarray__");
    msgpack_pack_true(to);
    wire_put_text(to, "dtype");
    wire_put_text(to, "|u1");
    wire_put_text(to, "shape");
    msgpack_pack_array(to, 3);
    msgpack_pack_int(to, SIDE);
    msgpack_pack_int(to, SIDE);
    msgpack_pack_int(to, 3);
    wire_put_text(to, "data");
    msgpack_pack_bin(to, sizeof pixels);
    msgpack_pack_bin_body(to, pixels, sizeof pixels);
}

static buffer message_for(int client, request_kind kind)
{
    static const float first_joint[] = {[SOUND] = 0.5f, [UNUSUAL] = 5, [REFUSED] = 2048, [LATE] = 0, [MALFORMED] = 0};
    buffer message = {0};
    msgpack_packer to = wire_packer(&message);
    msgpack_pack_map(&to, 5);
    wire_put_text(&to, "table");
    put_frame(&to);
    wire_put_text(&to, "state");
    wire_put_rows(&to, (const float[]){first_joint[kind], 1.5f}, 1, 2);
    wire_put_text(&to, "prompt");
    wire_put_text(&to, "reach the red block");
    wire_put_text(&to, "seed");
    msgpack_pack_int(&to, kind == MALFORMED ? -1 : client);
    wire_put_text(&to, "deadline_ms");
    msgpack_pack_double(&to, kind == LATE ? 0 : 1e9);
    return message;
}

static void submit(int client, request_kind kind)
{
    buffer message = message_for(client, kind);
    assert_true(turns_submit(line, clients[client], &message, false));
}

static bool is_connected(const void *user, uint64_t client)
{
    (void)user, (void)client;
    return true;
}

static void look_at_page(void)
{
    cJSON_Delete(live_list_clients(page, is_connected, NULL));
    buffer snapshot = {0};
    live_print_snapshot(page, 1, &snapshot);
    buffer_free(&snapshot);
}

/* Runs one worker until no request is left, while a page watches. */
static void serve(void)
{
    arena running = {0};
    look_at_page();
    assert_ok(workers_start(&(worker_setup){&policy, 1, line, &metrics, page, NULL, wake}, &running, &err));
    for (;;) {
        turn_counts work = turns_count(line, NULL);
        if (work.waiting + work.running == 0)
            break;
        look_at_page();
        sched_yield();
    }
    arena_free(&running);
}

static void expect_actions(int client, request_kind kind)
{
    buffer message = message_for(client, kind);
    pirun_history empty = {0};
    answer alone = {.message = buffer_bytes(&message), .from = {.history = &empty}};
    answers_decode(&policy, &alone, 1, &memory);
    answers_infer(&policy, &alone, 1, &memory);
    assert_false(answer_has_failed(&alone));

    job *done = turns_collect(line, clients[client]);
    assert_false(done->failed);
    const wire_value *reply = wire_parse(buffer_bytes(&done->reply), &memory, &err);
    assert_ok(reply);
    size_t rows;
    const float *actions = wire_read_rows(wire_field(reply, "actions"), 2, 16, &memory, &rows, &err);
    assert_ok(actions);
    assert_memory_equal(actions, alone.actions, DEMO_CHUNK * sizeof *actions);
    assert_memory_equal(done->state->last_chunk.data, actions, DEMO_CHUNK * sizeof *actions);
    assert_int_equal(wire_field(reply, "warnings")->via.array.size, kind == UNUSUAL);
    job_free(done);
    buffer_free(&message);
}

static void expect_error(int client, const char *words)
{
    job *done = turns_collect(line, clients[client]);
    assert_true(done->failed);
    assert_non_null(strstr(text_format("%.*s", (int)done->reply.size, done->reply.data).s, words));
    job_free(done);
}

static uint64_t count_of(const _Atomic uint64_t *by_check, const char *code)
{
    int check = 0;
    while (!text_equal(pirun_warning_code(check), code))
        check++;
    return by_check[check];
}

static void waiting_requests_run_together(void **state)
{
    (void)state;
    submit(0, SOUND);
    submit(0, UNUSUAL);
    submit(0, SOUND);
    for (int i = 1; i < CLIENTS; i++)
        submit(i, SOUND);
    serve();

    /* The batches were of the clients 0 1 2 3, then 4 5 0, then 0. */
    assert_int_equal(batch_count(), 3);
    assert_int_equal(metrics.batches.buckets[0], 1);
    assert_int_equal(metrics.batches.requests, 8);
    assert_int_equal(metrics.requests[OUTCOME_OK], 8);
    for (int i = 1; i < CLIENTS; i++)
        expect_actions(i, SOUND);
    assert_int_equal(turns_count(line, clients[0]).replies, 3);
    assert_int_equal(count_of(metrics.guard_warnings, "unusual-state"), 1);
}

static void expect_on_page(int client, const char *words, size_t pixels)
{
    buffer snapshot = {0};
    assert_true(live_print_snapshot(page, turns_client_number(clients[client]), &snapshot));
    assert_non_null(strstr(snapshot.data, words));
    assert_int_equal(snapshot.size, strlen(snapshot.data) + 1 + 3 * pixels);
    buffer_free(&snapshot);
}

static void note_batches_so_far(void)
{
    batches_before_first_reply = batch_count();
}

static void each_request_of_a_batch_has_its_own_outcome(void **state)
{
    (void)state;
    submit(0, MALFORMED);
    submit(1, REFUSED);
    submit(2, UNUSUAL);
    submit(3, SOUND);
    submit(4, LATE);
    submit(5, UNUSUAL);
    serve();

    expect_error(0, "seed");
    expect_error(1, "state-range");
    expect_actions(2, UNUSUAL);
    expect_actions(3, SOUND);
    expect_error(4, "past its deadline");
    expect_actions(5, UNUSUAL);
    assert_int_equal(batch_count(), 2);
    assert_int_equal(metrics.batches.requests, 4);
    assert_int_equal(metrics.requests[OUTCOME_OK], 3);
    assert_int_equal(metrics.requests[OUTCOME_BAD_REQUEST], 2);
    assert_int_equal(metrics.requests[OUTCOME_EXPIRED], 1);
    assert_int_equal(count_of(metrics.guard_warnings, "unusual-state"), 2);
    assert_int_equal(count_of(metrics.guard_refusals, "state-range"), 1);
    expect_on_page(0, "seed", 0);
    expect_on_page(1, "state-range", 0);
    expect_on_page(2, "unusual-state", (size_t)48 * 48);
}

static void an_error_does_not_wait_for_the_others_inference(void **state)
{
    (void)state;
    submit(0, SOUND);
    submit(1, LATE);
    batches_before_first_reply = UINT64_MAX;
    on_first_reply = note_batches_so_far;
    serve();
    assert_int_equal(batches_before_first_reply, 0);
    expect_actions(0, SOUND);
}

static void disconnect_first_two(void)
{
    for (int i = 0; i < 2; i++) {
        turns_leave(line, clients[i]);
        clients[i] = NULL;
    }
}

/* The first reply is client 0's error, which comes after the batch was taken and before it is run. */
static void clients_may_leave_during_their_batch(void **state)
{
    (void)state;
    submit(0, MALFORMED);
    submit(1, SOUND);
    submit(2, UNUSUAL);
    on_first_reply = disconnect_first_two;
    serve();
    expect_actions(2, UNUSUAL);
    assert_int_equal(turns_count(line, NULL).dropped, 2);
}

#define WORKER_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WORKER_TEST(waiting_requests_run_together),
        WORKER_TEST(each_request_of_a_batch_has_its_own_outcome),
        WORKER_TEST(an_error_does_not_wait_for_the_others_inference),
        WORKER_TEST(clients_may_leave_during_their_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
