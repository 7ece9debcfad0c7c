/* Each pass against the graph without it, and what the passes and the memory plan leave. */
#include "compiler/memory_plan.h"
#include "graph/pass.h"
#include "support/network.h"

static pirun_error err;
static arena memory;
static device *host, *reference;

static void close_pool(void *threads)
{
    pool_close(threads);
}

static int open_host(void **state)
{
    (void)state;
    static option_set options;
    static logger log;
    device_settings settings = {&options, pool_open(1, &err), .log = &log};
    settings.cache = arena_alloc(&memory, 1, sizeof(cache), &err);
    device_info info[BACKEND_MAX_DEVICES];
    HOST_BACKEND.list(info, &err);
    host = arena_defer(&memory, close_pool, settings.threads, &err) ? HOST_BACKEND.open(info, &settings, &memory, &err)
                                                                    : NULL;
    REFERENCE_BACKEND.list(info, &err);
    reference = host ? REFERENCE_BACKEND.open(info, &settings, &memory, &err) : NULL;
    return !reference;
}

static int close_host(void **state)
{
    (void)state;
    arena_free(&memory);
    return 0;
}

static bool evaluate(void *user, const graph *g, float *const *outputs, pirun_error *error)
{
    (void)user;
    return run_graph_once(g, host, 0, NULL, outputs, error);
}

typedef struct {
    const pirun_policy *policy;
    const device *device;
    float before[CHUNK_MAX_FLOATS];
    int passes;
} comparison;

static void compare_with_the_last(void *user, const char *pass, const graph *g)
{
    comparison *c = user;
    if (text_equal(pass, "model")) /* its dead nodes have no place in a plan */
        return;
    arena scratch = {0};
    executable x = {0};
    float after[CHUNK_MAX_FLOATS] = {0};
    assert_ok(plan_build(g, true, &scratch, &x.plan, &err));
    for (int i = 0; i < x.plan.launch_count; i++)
        x.plan.launches[i].device = c->device;
    assert_ok(executable_load(&x, 0, &scratch, &err));
    execution *e = execution_open(&x, false, &scratch, &err);
    assert_ok(e && run_made_up(c->policy, e, 5, after, &err));
    arena_free(&scratch);
    if (c->passes++ > 0 && !(largest_difference(after, c->before, CHUNK_MAX_FLOATS) < 1e-5))
        fail_msg("%s changes the result", pass);
    memcpy(c->before, after, sizeof after);
}

static void no_pass_changes_the_result(void **state)
{
    (void)state;
    static const char *const sets[] = {
        "lerobot-pi0", "lerobot-pi05-libero", "opentau-pi05", "smolvla-so101", "smolvla-variants", "lerobot07-pi05-mem",
        NULL};
    for (const char *const *set = sets; *set; set++) {
        pirun_policy *policy = read_fixture(*set);
        comparison c = {policy, host};
        graph g = {0};
        assert_ok(build_fixture(policy, &g, &err));
        assert_ok(graph_optimize(&g, PASSES_ALL, &(pass_target){&c, evaluate, .observe = compare_with_the_last}, &err));
        assert_true(c.passes >= 8);
        graph_free(&g);
        pirun_policy_close(policy);
    }
}

static int count_products(const graph *g, const char *part_of_name)
{
    int count = 0;
    for (int i = 0; i < g->count; i++)
        for (int part = 0; g->nodes[i]->weights && part < g->nodes[i]->weights->part_count; part++)
            count += strstr(g->nodes[i]->weights->parts[part]->name, part_of_name) != NULL;
    return count;
}

static void with_optimized(const char *set, void (*check)(const graph *))
{
    pirun_policy *policy = read_fixture(set);
    graph g = {0};
    assert_ok(build_fixture(policy, &g, &err) &&
              graph_optimize(&g, PASSES_ALL, &(pass_target){.evaluate = evaluate}, &err));
    check(&g);
    graph_free(&g);
    pirun_policy_close(policy);
}

/* The fixtures have three layers in each Gemma, and run two steps here. */
static void check_pi05(const graph *g)
{
    assert_int_equal(count_products(g, "language_model.layers.1."), 7);
    assert_int_equal(count_products(g, "language_model.layers.2."), 2); /* only its keys and values */
    assert_int_equal(count_products(g, "dense") + count_products(g, "time_mlp"), 0);
    for (int i = 0; i < g->count; i++) {
        const node *n = g->nodes[i];
        assert_true(n->op != OP_GELU && n->op != OP_SILU);
        if (n->weights && strstr(n->name, "q_proj"))
            assert_int_equal(n->weights->part_count, 3);
        if (n->weights && strstr(n->name, "gate_proj"))
            assert_true(n->weights->gated);
        if (n->weights && strstr(n->name, "language_model") && (n->weights->gated || n->weights->part_count > 1))
            assert_int_equal(n->weights->column_scale != NULL, n->weights->type == DTYPE_F32);
    }
}

static void check_pi0(const graph *g)
{
    assert_int_equal(count_products(g, "state_proj"), 1);
    assert_int_equal(count_products(g, "gemma_expert.model.layers.2.mlp.down_proj"), 2); /* not for the state row */
    assert_int_equal(count_products(g, "action_time_mlp_in"), 2);                        /* not for the time */
}

static bool is_shown(const graph *g, const char *tap)
{
    for (int i = 0; i < g->count; i++)
        if (g->nodes[i]->tap && text_equal(g->nodes[i]->tap, tap))
            return g->nodes[i]->op != OP_SLICE;
    return false;
}

/* It has four layers in each tower. The expert's odd ones attend across. */
static void check_smolvla(const graph *g)
{
    assert_int_equal(count_products(g, "text_model.layers.2."), 7);
    assert_int_equal(count_products(g, "text_model.layers.3."), 2);
    assert_int_equal(count_products(g, "lm_expert.layers.2.self_attn.k_proj"), 2); /* at each step */
    assert_int_equal(count_products(g, "lm_expert.layers.3.self_attn.k_proj"), 1); /* for all of them */
    assert_int_equal(count_products(g, "lm_expert.layers.3.self_attn.v_proj"), 1);
    assert_int_equal(count_products(g, "action_time_mlp_in"), 2);
    assert_true(is_shown(g, "vision.output") && is_shown(g, "language.keys") && is_shown(g, "language.values"));
}

static void dead_and_constant_work_is_gone(void **state)
{
    (void)state;
    with_optimized("lerobot-pi05", check_pi05);
    with_optimized("lerobot-pi05-libero", check_pi05); /* bfloat16, which takes no folded gains */
    with_optimized("lerobot-pi0", check_pi0);
    with_optimized("smolvla-so101", check_smolvla);
}

static precision all_in_bf16(void *user, const node *n)
{
    (void)user, (void)n;
    return PRECISION_BF16;
}

static bool all_but_attention(void *user, const node *n)
{
    (void)user;
    return n->op != OP_ATTENTION;
}

static bool all_in_float32(void *user, const node *n)
{
    (void)user;
    return !has_narrow_values(n);
}

static int count_ops(const graph *g, opcode op)
{
    int count = 0;
    for (int i = 0; i < g->count; i++)
        count += g->nodes[i]->op == op;
    return count;
}

/* The reference rounds nothing that is not narrow, whatever its precision. */
static void linears_take_in_norms_and_rope_and_change_no_result(void **state)
{
    (void)state;
    static const struct {
        const char *set;
        int norms, ropes; /* that stay: each step's last norm, and SmolVLA's rope that a watcher is shown */
    } sets[] = {{"lerobot-pi0", 2, 0}, {"lerobot-pi05-libero", 2, 0}, {"smolvla-so101", 2, 1}};
    for (int i = 0; i < COUNT_OF(sets); i++) {
        pirun_policy *policy = read_fixture(sets[i].set);
        comparison c = {policy, reference};
        pass_target target = {&c, evaluate, .accepts_bf16_form = all_in_float32, .precision_of = all_in_bf16,
                              .observe = compare_with_the_last};
        graph g = {0};
        assert_ok(build_fixture(policy, &g, &err) && graph_optimize(&g, PASSES_ALL, &target, &err));
        assert_int_equal(count_ops(&g, OP_RMS_NORM), sets[i].norms);
        assert_int_equal(count_ops(&g, OP_ROPE), sets[i].ropes);
        graph_free(&g);
        pirun_policy_close(policy);
    }
}

static bool anything(void *user, const node *n)
{
    (void)user, (void)n;
    return true;
}

static void rope_stays_where_another_reader_wants_the_columns_unrotated(void **state)
{
    (void)state;
    static const float zeros[8 * 4];
    static const tensor weights = {.name = "weights", .rank = 2, .shape = {8, 4}, .memory = zeros};
    for (int first_col = 0; first_col <= 4; first_col += 2) {
        graph g = {0};
        node *angles = graph_constant(&g, NULL, 1, 4, zeros);
        node *both = graph_linear(&g, angles, graph_matrix_of(&g, &weights), NULL);
        both->attr.precision = PRECISION_BF16;
        graph_output(&g, graph_rope(&g, graph_slice_cols(&g, both, 0, 4), angles));
        graph_output(&g, graph_slice_cols(&g, both, first_col, 4));
        fuse_rope(&g, &(pass_target){.accepts_bf16_form = anything});
        assert_ok(graph_verify(&g, &err));
        assert_int_equal(count_ops(&g, OP_ROPE), first_col < 4);
        graph_free(&g);
    }
}

static void keys_and_values_are_narrow_through_every_copy(void **state)
{
    (void)state;
    pirun_policy *policy = read_fixture_for_batches("lerobot-pi0", 2); /* its state's row joins the cached ones */
    graph g = {0};
    pass_target target = {.evaluate = evaluate, .accepts_bf16_form = anything, .precision_of = all_in_bf16};
    assert_ok(build_fixture(policy, &g, &err) && graph_optimize(&g, PASSES_ALL, &target, &err));
    int gathered = 0;
    for (int i = 0; i < g.count; i++) {
        const node *n = g.nodes[i];
        for (int slot = 0; n->op == OP_ATTENTION && slot < NODE_MAX_INPUTS; slot++) {
            if (!n->in[slot] || !reads_in_bf16(n, slot))
                continue;
            assert_int_equal(n->in[slot]->attr.type, DTYPE_BF16);
            gathered += n->in[slot]->op == OP_GATHER;
        }
    }
    assert_true(gathered > 0);
    graph_free(&g);
    pirun_policy_close(policy);
}

/* graph_optimize's verifier has seen to it that only bfloat16 products read them. */
static void values_are_narrowed_where_the_device_takes_them(void **state)
{
    (void)state;
    pirun_policy *policy = read_fixture("lerobot-pi05");
    graph g = {0};
    pass_target target = {.evaluate = evaluate, .accepts_bf16_form = all_but_attention, .precision_of = all_in_bf16};
    assert_ok(build_fixture(policy, &g, &err) && graph_optimize(&g, PASSES_ALL, &target, &err));
    int narrowed = 0;
    for (int i = 0; i < g.count; i++) {
        const node *n = g.nodes[i];
        if (n->op == OP_LINEAR && reads_in_bf16(n, 0))
            assert_int_equal(n->in[0]->attr.type, n->in[0]->op == OP_ATTENTION ? DTYPE_F32 : DTYPE_BF16);
        assert_false(n->tap && n->attr.type != DTYPE_F32);
        narrowed += n->attr.type == DTYPE_BF16;
    }
    assert_true(narrowed > 0);
    graph_free(&g);
    pirun_policy_close(policy);
}

/* Writes each launch's number over its result, and expects to find that of the right writer under each operand. */
static void check_plan(const graph *g)
{
    arena scratch = {0};
    plan p;
    assert_ok(plan_build(g, true, &scratch, &p, &err));
    int *writer = arena_alloc(&scratch, p.work_floats / PLAN_ALIGNMENT, sizeof *writer, &err);
    size_t total = 0;
    for (const launch *l = p.launches; l < p.launches + p.launch_count; l++) {
        size_t span = view_span(l->out, g->limits);
        assert_true(l->out.offset % PLAN_ALIGNMENT == 0 && l->out.offset + span <= p.work_floats);
        for (size_t at = l->out.offset; at < l->out.offset + span; at += PLAN_ALIGNMENT)
            writer[at / PLAN_ALIGNMENT] = l->node->id;
        total += span;
        for (int slot = 0; slot < NODE_MAX_INPUTS; slot++) {
            view v = l->in[slot];
            const node *root = v.cols > 0 && v.region == REGION_WORK ? node_root(l->node->in[slot]) : NULL;
            for (size_t at = v.offset; root && at < v.offset + view_span(v, g->limits); at += PLAN_ALIGNMENT)
                assert_int_equal(writer[at / PLAN_ALIGNMENT], root->op == OP_INPUT ? 0 : root->id);
        }
    }
    assert_true(p.work_floats - p.io_floats < total / 4);
    arena_free(&scratch);
}

static void the_plan_reuses_memory_but_never_too_soon(void **state)
{
    (void)state;
    with_optimized("lerobot-pi0", check_plan);
    with_optimized("opentau-pi05", check_plan);
    with_optimized("smolvla-so101", check_plan);
    with_optimized("lerobot07-pi05-mem", check_plan);
}

static void the_builder_keeps_its_first_error(void **state)
{
    (void)state;
    graph g = {0};
    node *x = graph_input(&g, "x", (extent){.per = {1}}, 4), *y = graph_input(&g, "y", (extent){.fixed = 3}, 4);
    graph_output(&g, graph_activation(&g, ACTIVATION_GELU, graph_slice_cols(&g, graph_add(&g, x, y), 3, 9)));
    assert_fails_with(graph_verify(&g, &err), "the operands of add");
    graph_free(&g);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_pass_changes_the_result),
        cmocka_unit_test(dead_and_constant_work_is_gone),
        cmocka_unit_test(linears_take_in_norms_and_rope_and_change_no_result),
        cmocka_unit_test(rope_stays_where_another_reader_wants_the_columns_unrotated),
        cmocka_unit_test(keys_and_values_are_narrow_through_every_copy),
        cmocka_unit_test(values_are_narrowed_where_the_device_takes_them),
        cmocka_unit_test(the_plan_reuses_memory_but_never_too_soon),
        cmocka_unit_test(the_builder_keeps_its_first_error),
    };
    return cmocka_run_group_tests(tests, open_host, close_host);
}
