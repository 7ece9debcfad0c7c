/* Writes attention of every form as ONNX files, each with the reference's result, for test_onnx_attention.py.
 *
 *     write_attention FOLDER        gives N.onnx, and N.bin with the float32 values that it must compute
 */
#include "base/random.h"
#include "compiler/executable.h"
#include "graph/segment.h"
#include "onnx/export/lower.h"
#include "onnx/export/save.h"

enum { CASES = 48, MOST_SEGMENTS = 4, HEAD = 3 };

static int between(rng *random, int low, int high)
{
    return low + (int)(random_bits(random) % (uint64_t)(high - low + 1));
}

static node *random_constant(graph *g, rng *random, int rows, int cols)
{
    float *values = graph_alloc(g, (size_t)rows * (size_t)cols, sizeof *values);
    for (int i = 0; values && i < rows * cols; i++)
        values[i] = (float)random_normal(random);
    return graph_constant(g, NULL, rows, cols, values);
}

/* Half of the segments are like the one before, and so go through with it. Returns the one after the last. */
static segment random_segments(graph *g, rng *random, bool has_past, attention_inputs *a)
{
    int count = between(random, 1, MOST_SEGMENTS);
    float *table = graph_alloc(g, (size_t)count * SEGMENT_COLS, sizeof *table);
    segment s = {0};
    for (size_t i = 0; table && i < (size_t)count; i++) {
        int queries = between(random, 1, 5), past_keys = has_past ? between(random, i == 0, 4) : 0;
        int own_keys = a->causal ? queries : between(random, 1, 5);
        bool alike = i > 0 && between(random, 0, 1);
        s = alike ? segment_after(s, s.queries, s.past_keys, s.own_keys)
                  : segment_after(s, queries, past_keys, own_keys);
        segment_write(s, table + i * SEGMENT_COLS);
    }
    a->segments = (segment_table){graph_constant(g, NULL, count, SEGMENT_COLS, table), 5, 9};
    return segment_after(s, 0, 0, 0);
}

/* The index's bits choose among the forms, so that every combination comes. */
static void build(graph *g, int index)
{
    static const float mask[] = {1, 0, 1, 0};
    rng random = {(uint64_t)index};
    bool has_past = index & 1;
    int kv_cols = HEAD * (index & 2 ? 2 : 1), group = index & 4 ? 3 : 1;
    attention_inputs a = {.head_size = HEAD, .causal = index & 8};
    segment end = random_segments(g, &random, has_past, &a);
    a.q = random_constant(g, &random, end.first_query, kv_cols * group);
    a.k = random_constant(g, &random, end.first_own, kv_cols);
    a.v = random_constant(g, &random, end.first_own, kv_cols);
    if (has_past) {
        a.past_k = random_constant(g, &random, end.first_past, kv_cols);
        a.past_v = random_constant(g, &random, end.first_past, kv_cols);
    }
    if (index & 16)
        a.mask = graph_constant(g, NULL, COUNT_OF(mask), 1, mask);
    graph_output(g, graph_attention(g, a));
}

static bool write_model(const graph *g, const char *path, pirun_error *err)
{
    static onnx_builder b;
    memset(&b, 0, sizeof b);
    onnx_begin(&b);
    const node *out = g->outputs[0];
    onnx_output(&b, &(onnx_port){"y", ONNX_FLOAT, SHAPE(out->rows.fixed, out->cols)},
                (onnx_node){"Identity", {onnx_lower(&(lowering){&b, g}, out)}});
    bool ok = onnx_save(&(onnx_file){&b, path}, 1, false, &(logger){0}, err);
    arena_free(&b.memory);
    return ok;
}

static bool write_result(graph *g, const device *reference, const char *path, pirun_error *err)
{
    size_t count = (size_t)g->outputs[0]->rows.fixed * (size_t)g->outputs[0]->cols;
    float *values = graph_alloc(g, count, sizeof *values);
    output_file file;
    if (!graph_ok(g, err) || !run_graph_once(g, reference, 0, NULL, &values, err) || !output_open(path, &file, err))
        return false;
    fwrite(values, sizeof *values, count, file.stream);
    return output_commit(&file, err);
}

int main(int argc, char **argv)
{
    pirun_error err = {.message = "usage: write_attention FOLDER"};
    arena memory = {0};
    device_info found[BACKEND_MAX_DEVICES];
    device_settings settings = {&(option_set){0}, pool_open(1, &err), &(cache){0}, &(logger){0}};
    REFERENCE_BACKEND.list(found, &err);
    const device *reference = settings.threads ? REFERENCE_BACKEND.open(found, &settings, &memory, &err) : NULL;
    bool ok = reference && argc == 2;
    for (int index = 0; ok && index < CASES; index++) {
        graph g = {0};
        build(&g, index);
        ok = write_result(&g, reference, text_format("%s/%d.bin", argv[1], index).s, &err) &&
             write_model(&g, text_format("%s/%d.onnx", argv[1], index).s, &err);
        graph_free(&g);
    }
    arena_free(&memory);
    pool_close(settings.threads);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    return !ok;
}
