/* The order in which the tuner spends its time. */
#include "support/check.h"
#include "support/remote.h"

#include "compiler/memory_plan.h"
#include "compiler/options.h"
#include "compiler/tune.h"

static text order; /* the names of the groups, as each is first run */

static bool note_run(queue *q, int first_launch, int count, const int *variables, pirun_error *err)
{
    (void)count, (void)variables, (void)err;
    const launch *l = &q->prepared->plan->launches[first_launch];
    assert_true(l->trial);
    const char *name = l->node->in[0]->name;
    if (!strstr(order.s, name))
        text_list(&order, name);
    return true;
}

static int two_variants(const device *d, const node *n)
{
    (void)d, (void)n;
    return 2;
}

static void add_products(graph *g, const char *name, int count, int rows, int outputs, int depth)
{
    tensor *weights = graph_alloc(g, 1, sizeof *weights);
    assert_non_null(weights);
    *weights = (tensor){.name = name, .rank = 2, .shape = {outputs, depth}};
    weights->memory = graph_alloc(g, (size_t)outputs * (size_t)depth, sizeof(float));
    node *x = graph_input(g, name, (extent){.fixed = rows}, depth);
    for (int i = 0; i < count; i++)
        graph_output(g, graph_linear(g, x, graph_matrix_of(g, weights), NULL));
}

static void add_attention(graph *g, const char *name, int rows, int cols, int segments)
{
    node *x = graph_input(g, name, (extent){.fixed = rows}, cols);
    segment_table table = {graph_input(g, "table", (extent){.fixed = segments}, SEGMENT_COLS), rows, rows};
    graph_output(g, graph_attention(g, (attention_inputs){x, x, x, table, .head_size = cols}));
}

static void the_costliest_group_is_tuned_first(void **state)
{
    (void)state;
    graph g = {.limits[GRAPH_BATCH] = 1, .typical[GRAPH_BATCH] = 1};
    add_products(&g, "many small", 20, 2, 8, 8);    /* 2560 multiply-adds in all */
    add_products(&g, "one medium", 1, 16, 32, 32);  /* 16384 */
    add_attention(&g, "attention", 64, 12, 4);      /* 24576 */
    add_products(&g, "some medium", 8, 16, 16, 16); /* 32768 */
    add_products(&g, "one large", 1, 32, 48, 48);   /* 73728 */

    pirun_error err;
    arena memory = {0};
    logger log = {0};
    option_set options;
    text folder = scratch_folder();
    cache choices = cache_at(folder.s, &log);
    device_settings settings = {&options, pool_open(1, &err), &choices, &log};
    device_info info;
    assert_ok(graph_ok(&g, &err) && settings.threads && REMOTE_BACKEND.list(&info, &err) &&
              options_resolve(&REMOTE_BACKEND, BACKENDS, NULL, 0, &log, &options, &err));
    backend watched = REMOTE_BACKEND;
    watched.run = note_run;
    watched.variants = two_variants;
    info.backend = &watched;
    device *d = watched.open(&info, &settings, &memory, &err);
    executable x = {0};
    assert_ok(d && plan_build(&g, true, &memory, &x.plan, &err));
    for (int i = 0; i < x.plan.launch_count; i++)
        x.plan.launches[i].device = d;

    assert_ok(executable_load(&x, 0, &memory, &err) && tune(&x, d, false, &err));
    assert_string_equal(order.s, "one large, some medium, attention, one medium, many small");
    arena_free(&memory);
    pool_close(settings.threads);
    graph_free(&g);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_costliest_group_is_tuned_first)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
