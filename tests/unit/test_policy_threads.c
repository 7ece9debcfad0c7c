/* A policy from many threads at once, and the pool under it. */
#include "base/pool.h"
#include "compiler/program.h"
#include "support/check.h"
#include "support/demo_call.h"

#include <pthread.h>
#include <stdatomic.h>

enum { THREADS = 8, CALLS = 3 };

typedef struct {
    pirun_policy *policy;
    const char *mode, *cache;
    uint64_t first_seed;
    float actions[CALLS][DEMO_CHUNK];
    pirun_error error;
} caller;

static void *load(void *argument)
{
    caller *c = argument;
    pirun_options *options = pirun_options_new();
    pirun_options_set(options, "device", "cpu", NULL);
    pirun_options_set(options, "threads", "3", NULL);
    pirun_options_set(options, "steps", "2", NULL);
    pirun_options_set(options, "compile_mode", c->mode, NULL);
    pirun_options_set(options, "cache_dir", c->cache, NULL);
    pirun_policy_open(DEMO_CHECKPOINT, options, &c->policy, &c->error);
    pirun_options_free(options);
    return NULL;
}

static void *call(void *argument)
{
    caller *c = argument;
    pirun_context *context;
    pirun_status status = pirun_context_open(c->policy, &context, &c->error);
    for (int i = 0; i < CALLS && status == PIRUN_OK; i++)
        status = call_demo(context, c->first_seed + (uint64_t)i, c->actions[i], &c->error);
    pirun_context_close(context);
    return NULL;
}

static void run_on_threads(void *(*function)(void *), caller *callers, int count)
{
    pthread_t threads[THREADS];
    for (int i = 0; i < count; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, function, &callers[i]), 0);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < count; i++)
        assert_string_equal(callers[i].error.message, "");
}

static void eight_threads_get_what_one_does_in_every_mode(void **state)
{
    (void)state;
    text folder = scratch_folder();
    for (const char *const *mode = COMPILE_MODES; *mode; mode++) {
        caller loader = {.mode = *mode, .cache = folder.s}, callers[THREADS];
        run_on_threads(load, &loader, 1); /* that thread is gone before the policy is used */
        for (int i = 0; i < THREADS; i++)
            callers[i] = (caller){loader.policy, .first_seed = (uint64_t)i * CALLS};
        run_on_threads(call, callers, THREADS);
        for (int i = 0; i < THREADS; i++) {
            caller alone = {loader.policy, .first_seed = callers[i].first_seed};
            call(&alone);
            assert_memory_equal(callers[i].actions, alone.actions, sizeof alone.actions);
        }
        assert_memory_not_equal(callers[0].actions, callers[1].actions, sizeof callers[0].actions);
        pirun_policy_close(loader.policy);
    }
}

static void policies_can_be_loaded_at_once(void **state)
{
    (void)state;
    text folder = scratch_folder();
    caller loaders[3] = {{.mode = "max-autotune", .cache = folder.s}};
    loaders[1] = loaders[2] = loaders[0];
    run_on_threads(load, loaders, 3);
    run_on_threads(call, loaders, 3);
    assert_memory_equal(loaders[0].actions, loaders[2].actions, sizeof loaders[0].actions);
    for (int i = 0; i < 3; i++)
        pirun_policy_close(loaders[i].policy);
}

typedef struct {
    int *runs; /* plain, so that ThreadSanitizer sees whether the pool orders them */
    atomic_int *occupied, *clashes;
} tally;

static void count_task(const void *job, int task, int worker)
{
    const tally *t = job;
    atomic_fetch_add(t->clashes, atomic_fetch_add(&t->occupied[worker], 1));
    t->runs[task]++;
    atomic_fetch_sub(&t->occupied[worker], 1);
}

static void the_pool_runs_each_task_once(void **state)
{
    (void)state;
    pirun_error err;
    pool *threads = pool_open(THREADS, &err);
    assert_ok(threads);
    atomic_int occupied[THREADS] = {0}, clashes = 0;
    for (int loop = 0; loop < 3000; loop++) {
        int runs[41] = {0}, count = loop % 41;
        pool_run(threads, count_task, &(tally){runs, occupied, &clashes}, count);
        for (int task = 0; task < 41; task++)
            assert_int_equal(runs[task], task < count);
    }
    assert_int_equal(clashes, 0);
    pool_close(threads);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eight_threads_get_what_one_does_in_every_mode),
        cmocka_unit_test(policies_can_be_loaded_at_once),
        cmocka_unit_test(the_pool_runs_each_task_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
