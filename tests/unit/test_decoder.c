/* The shared decoder as a Llama, against that network's definition in double precision. Conformance covers Gemma. */
#include "base/random.h"
#include "compiler/program.h"
#include "model/decoder.h"
#include "support/check.h"

#include <math.h>

enum {
    ROWS = 9,
    WIDTH = 10,
    MLP = 14,
    HEADS = 6,
    KV_HEADS = 2,
    HEAD = 4,
    QUERIES = HEADS * HEAD,
    KEYS = KV_HEADS * HEAD
};
enum { LONGEST = QUERIES };

/* The epsilon is large enough to show. */
static const tower_shape LLAMA = {.name = "text",
                                  .stage = "text",
                                  .layers = 1,
                                  .width = WIDTH,
                                  .mlp = MLP,
                                  .heads = HEADS,
                                  .kv_heads = KV_HEADS,
                                  .head_size = HEAD,
                                  .activation = ACTIVATION_SILU,
                                  .epsilon = 0.05F,
                                  .rope_base = 30};

static arena memory;
static tensor_set weights;
static float input[ROWS][WIDTH];
static pirun_error err;

/* ---- The definition ---- */

typedef struct {
    double at[LONGEST];
} vector;

static const tensor *weight(const char *name)
{
    return tensor_set_find(&weights, text_format("%s.weight", name).s);
}

static vector times(const char *name, vector x)
{
    const tensor *t = weight(name);
    const float *w = t->memory;
    vector y = {{0}};
    for (int row = 0; row < t->shape[0]; row++)
        for (int col = 0; col < t->shape[1]; col++)
            y.at[row] += w[row * t->shape[1] + col] * x.at[col];
    return y;
}

static vector plus(vector a, vector b)
{
    for (int i = 0; i < LONGEST; i++)
        a.at[i] += b.at[i];
    return a;
}

static vector normalized(const char *name, vector x)
{
    const float *gain = weight(name)->memory;
    double squares = 0;
    for (int i = 0; i < WIDTH; i++)
        squares += x.at[i] * x.at[i];
    for (int i = 0; i < WIDTH; i++)
        x.at[i] *= gain[i] / sqrt(squares / WIDTH + LLAMA.epsilon);
    return x;
}

static vector rotated(vector x, int position)
{
    vector y = x;
    for (int head = 0; head < LONGEST; head += HEAD) {
        for (int i = 0; i < HEAD / 2; i++) {
            double angle = position * pow(LLAMA.rope_base, -2.0 * i / HEAD);
            double a = x.at[head + i], b = x.at[head + HEAD / 2 + i];
            y.at[head + i] = a * cos(angle) - b * sin(angle);
            y.at[head + HEAD / 2 + i] = b * cos(angle) + a * sin(angle);
        }
    }
    return y;
}

static vector attended(vector q, const vector *k, const vector *v, int keys)
{
    vector y = {{0}};
    for (int head = 0; head < HEADS; head++) {
        int own = head * HEAD, shared = head / (HEADS / KV_HEADS) * HEAD;
        double total = 0;
        for (int key = 0; key < keys; key++) {
            double score = 0;
            for (int i = 0; i < HEAD; i++)
                score += q.at[own + i] * k[key].at[shared + i] / sqrt(HEAD);
            total += exp(score);
            for (int i = 0; i < HEAD; i++)
                y.at[own + i] += exp(score) * v[key].at[shared + i];
        }
        for (int i = 0; i < HEAD; i++)
            y.at[own + i] /= total;
    }
    return y;
}

static void run_definition(vector x[ROWS])
{
    vector k[ROWS], v[ROWS];
    for (int row = 0; row < ROWS; row++) {
        vector h = normalized("layers.0.input_layernorm", x[row]);
        vector q = rotated(times("layers.0.self_attn.q_proj", h), row);
        k[row] = rotated(times("layers.0.self_attn.k_proj", h), row);
        v[row] = times("layers.0.self_attn.v_proj", h);
        x[row] = plus(x[row], times("layers.0.self_attn.o_proj", attended(q, k, v, row + 1)));

        h = normalized("layers.0.post_attention_layernorm", x[row]);
        vector gate = times("layers.0.mlp.gate_proj", h), up = times("layers.0.mlp.up_proj", h);
        for (int i = 0; i < MLP; i++)
            up.at[i] *= gate.at[i] / (1 + exp(-gate.at[i]));
        x[row] = normalized("norm", plus(x[row], times("layers.0.mlp.down_proj", up)));
    }
}

/* ---- The graph ---- */

static bool build(void *user, graph *g, pirun_error *error)
{
    (void)user;
    model m = {.weights = &weights, .padded_tokens = ROWS};
    builder b = {g, &m};
    g->limits[MODEL_REQUESTS] = 1;
    node *x = graph_input(g, "x", (extent){.fixed = ROWS}, WIDTH);
    decoder_pass pass = {.angles = decoder_rope_table(&b, &LLAMA, ROWS), .causal = true};
    pass.segments =
        declare_segments(&b, "segments", per_request(1), (attention_rows){.queries = x->rows, .own_keys = x->rows});
    decoder tower = decoder_take(&b, "", &LLAMA, NULL);
    graph_output(g, decoder_run(&b, &tower, &pass, x));
    return graph_ok(g, error);
}

static void add_weight(rng *random, const char *name, int rows, int cols)
{
    float *values = arena_alloc(&memory, (size_t)rows * (size_t)MAX(cols, 1), sizeof *values, &err);
    assert_ok(values);
    tensor t = {.name = arena_format(&memory, &err, "%s.weight", name),
                .rank = cols ? 2 : 1,
                .shape = {rows, cols},
                .memory = values};
    for (size_t i = 0; i < tensor_count(&t); i++)
        values[i] = (float)(random_normal(random) / sqrt(MAX(cols, 1)));
    assert_ok(tensor_set_add(&weights, &t, &memory, &err));
}

static int set_up(void **state)
{
    (void)state;
    rng random = {3};
    add_weight(&random, "layers.0.input_layernorm", WIDTH, 0);
    add_weight(&random, "layers.0.self_attn.q_proj", QUERIES, WIDTH);
    add_weight(&random, "layers.0.self_attn.k_proj", KEYS, WIDTH);
    add_weight(&random, "layers.0.self_attn.v_proj", KEYS, WIDTH);
    add_weight(&random, "layers.0.self_attn.o_proj", WIDTH, QUERIES);
    add_weight(&random, "layers.0.post_attention_layernorm", WIDTH, 0);
    add_weight(&random, "layers.0.mlp.gate_proj", MLP, WIDTH);
    add_weight(&random, "layers.0.mlp.up_proj", MLP, WIDTH);
    add_weight(&random, "layers.0.mlp.down_proj", WIDTH, MLP);
    add_weight(&random, "norm", WIDTH, 0);
    for (int i = 0; i < ROWS * WIDTH; i++)
        input[i / WIDTH][i % WIDTH] = (float)random_normal(&random);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    arena_free(&memory);
    return 0;
}

static bool has_operation(const program *p, const char *label)
{
    for (int i = 0; i < p->placement_count; i++)
        if (text_equal(p->placements[i].operation, label))
            return true;
    return false;
}

static void a_causal_llama_follows_its_definition(void **state)
{
    (void)state;
    vector expected[ROWS] = {{{0}}};
    for (int i = 0; i < ROWS * WIDTH; i++)
        expected[i / WIDTH].at[i % WIDTH] = input[i / WIDTH][i % WIDTH];
    run_definition(expected);

    for (int optimized = 0; optimized < 2; optimized++) {
        option_choice kernels = {"cpu.kernels", optimized ? "auto" : "scalar"};
        compile_settings settings = {.device = "cpu",
                                     .mode = optimized ? "default" : "none",
                                     .options = &kernels,
                                     .option_count = 1,
                                     .strict = true};
        program *p = program_compile(build, NULL, &settings, &err);
        assert_ok(p);
        assert_int_equal(has_operation(p, "linear+gated_silu"), optimized);
        arena context = {0};
        execution *e = program_open_execution(p, &context, &err);
        assert_ok(e);
        float got[ROWS * WIDTH];
        memcpy(execution_input(e, "x"), input, sizeof input);
        assert_ok(execution_run(e, p->graph.limits, &err));
        execution_read(e, 0, p->graph.limits, got);
        for (int i = 0; i < ROWS * WIDTH; i++)
            assert_true(fabs(got[i] - expected[i / WIDTH].at[i % WIDTH]) < 1e-5);
        arena_free(&context);
        program_free(p);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_causal_llama_follows_its_definition)};
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
