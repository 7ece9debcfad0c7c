/* Eight threads share one set of weights and programs, each through its own queue. */
#include "support/check.h"
#include "support/opencl_rig.h"

#include <pthread.h>

enum { THREADS = 8, CALLS = 12 };

static float expected[CALLS][NETWORK_FLOATS];

typedef struct {
    const executable *shared;
    int index, matches;
    pirun_error err;
} worker;

static bool run_call(execution *e, int call, float *result, pirun_error *err)
{
    return network_run(e, call, (int[GRAPH_VARIABLES]){1 + 6 * call, call % 3}, result, err);
}

static void *work(void *argument)
{
    worker *w = argument;
    arena memory = {0};
    execution *e = execution_open(w->shared, w->index % 2, &memory, &w->err);
    for (int i = 0; e && i < CALLS; i++) {
        float got[NETWORK_FLOATS];
        int call = (i + w->index) % CALLS;
        w->matches += run_call(e, call, got, &w->err) && memcmp((char *)got, (char *)expected[call], sizeof got) == 0;
    }
    arena_free(&memory);
    return NULL;
}

static void threads_get_the_single_threaded_results(void **state)
{
    (void)state;
    skip_without_opencl();
    pirun_error err;
    opencl_rig rig;
    assert_ok(rig_open(&rig, NULL, "", &err));
    const executable *x = rig_load(&rig, rig.device, 0, &err);
    execution *alone = x ? execution_open(x, false, &rig.memory, &err) : NULL;
    for (int call = 0; call < CALLS; call++)
        assert_ok(alone && run_call(alone, call, expected[call], &err));

    worker workers[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){x, i, .err = {.message = "the results differ"}};
        assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) {
        err = workers[i].err;
        assert_ok(workers[i].matches == CALLS);
    }
    rig_close(&rig);
}

int main(void)
{
    share_pocl_cache();
    const struct CMUnitTest tests[] = {cmocka_unit_test(threads_get_the_single_threaded_results)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
