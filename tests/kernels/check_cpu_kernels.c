/* Checks every CPU kernel that this processor can run against scalar code, at ragged sizes. It needs only the C
 * library, so that tests/cross/run can build it for Arm.
 *
 *     check_cpu_kernels [KERNELS...]       those named must be among the ones that ran
 */
#include "base/random.h"
#include "compiler/options.h"
#include "kernels/checks.h"
#include "support/shapes.h"

#include <stdlib.h>

typedef struct {
    arena memory;
    pirun_error err;
    device *device, *reference;
    cpu_level level;
} bench;

static device *open_device(bench *b, const backend *kind, const device_settings *settings)
{
    device_info found[BACKEND_MAX_DEVICES];
    return kind->list(found, &b->err) > 0 ? kind->open(found, settings, &b->memory, &b->err) : NULL;
}

static bool check_shape(bench *b, node_shape shape)
{
    return probe_run(&shape, b->device, b->reference, &b->err) || fail_in(&b->err, "%s", shape_text(&shape).s);
}

static bool has_precision(const bench *b, const node_shape *shape, precision p)
{
    unsigned narrow = shape->op == OP_ATTENTION ? b->device->info.attention_precisions : 0;
    return p == PRECISION_F32 || shape->op == OP_LINEAR || narrow >> p & 1;
}

/* Many blocks of keys, of which the last is partly filled. */
static bool check_long_attention(bench *b, precision p, int rows, int past, bool causal)
{
    enum { HEAD = 8, COLS = 2 * HEAD };
    node_shape shape = {OP_ATTENTION, rows, COLS, .attr = {.head_size = HEAD, .causal = causal}};
    const int operands[][3] = {{ATTENTION_Q, rows, COLS},           {ATTENTION_K, rows, HEAD},
                               {ATTENTION_V, rows, HEAD},           {ATTENTION_PAST_K, past, HEAD},
                               {ATTENTION_PAST_V, past, HEAD},      {ATTENTION_SEGMENTS, 1, SEGMENT_COLS},
                               {ATTENTION_MASK, past + rows / 2, 1}};
    for (int i = 0; i < COUNT_OF(operands); i++) {
        shape.operand_rows[operands[i][0]] = operands[i][1];
        shape.operand_cols[operands[i][0]] = operands[i][2];
    }
    return !has_precision(b, &shape, p) || check_shape(b, in_precision(shape, p));
}

static bool check_shapes(bench *b, precision p, int count, int scale)
{
    for (int i = 0; i < count; i++) {
        node_shape shape = ragged_shape(i, scale, p);
        if (has_precision(b, &shape, p) && !check_shape(b, shape))
            return false;
        shape.weight_format = FORMAT_REARRANGED;
        if (p == PRECISION_F32 && shape.op == OP_LINEAR && !check_shape(b, shape))
            return false;
    }
    /* More rows than one band, and more outputs than one group for each thread. */
    return check_shape(b, in_precision((node_shape){OP_LINEAR, 1301, 33, {1301}, {21}}, p)) &&
           check_shape(b, in_precision((node_shape){OP_LINEAR, 3, 2111, {3}, {scale * 150}}, p));
}

static bool check_insides(bench *b, precision p)
{
    const kernel_set *kernels = b->level.kernels;
    const product_kernel *product = b->level.products[p], *balanced = kernels->rearranged_products;
    if (p == PRECISION_F32 && balanced)
        return check_word_product(kernels, &balanced[DTYPE_F32], DTYPE_F32, &b->err) &&
               check_word_product(kernels, &balanced[DTYPE_BF16], DTYPE_BF16, &b->err);
    if (p == PRECISION_INT16)
        return check_word_product(kernels, product, DTYPE_BF16, &b->err);
    return p != PRECISION_INT8 || check_int8_tiles(product, &b->err);
}

static bool check_precision(bench *b, precision p, int count, int scale)
{
    if (p != PRECISION_F32 && !b->level.products[p])
        return true;
    return check_insides(b, p) && check_shapes(b, p, count, scale) && check_long_attention(b, p, 30, 1025, false) &&
           check_long_attention(b, p, 301, 100, true);
}

static bool check_level(const char *name, pool *threads, int count, int scale, bench *b)
{
    option_set options;
    logger log = {0};
    device_settings settings = {&options, threads, &(cache){.log = &log}, &log};
    if (!options_resolve(&HOST_BACKEND, (const backend *[]){NULL}, &(option_choice){"cpu.kernels", name}, 1, &log,
                         &options, &b->err))
        return false;
    b->device = open_device(b, &HOST_BACKEND, &settings);
    b->reference = open_device(b, &REFERENCE_BACKEND, &settings);
    bool ok = b->device && b->reference;
    for (int p = 0; ok && p < PRECISION_COUNT; p++)
        ok = check_precision(b, (precision)p, count, scale);
    return ok;
}

int main(int argc, char **argv)
{
    (void)argc;
#if defined(PIRUN_SANITIZE) || defined(EMULATED)
    int count = getenv("PIRUN_TEST_FULL") ? 270 : 27, scale = 2;
#else
    int count = getenv("PIRUN_TEST_FULL") ? 1080 : 108, scale = 4;
#endif
    int failures = 0;
    pool *threads = pool_open(3, &(pirun_error){0});
    for (const char *const *name = CPU_LEVEL_NAMES + 1; threads && !text_equal(*name, "scalar"); name++) {
        bench b = {0};
        bool present = cpu_find_level(*name, &b.level), wanted = text_find((const char *const *)argv + 1, *name) >= 0;
        bool ok = present ? check_level(*name, threads, count, scale, &b) : !wanted;
        printf("%-12s %s%s\n", *name,
               !present ? "not run: this processor lacks it"
               : ok     ? "ok"
                        : "FAILED: ",
               ok ? "" : b.err.message);
        failures += !ok;
        arena_free(&b.memory);
    }
    pool_close(threads);
    return failures > 0 || !threads;
}
