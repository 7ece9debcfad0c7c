/* Checks every CPU kernel that this processor can run against scalar code, at ragged sizes. It needs only the C
 * library, so that tests/cross/run can build it for Arm.
 *
 *     check_cpu_kernels [KERNELS...]       those named must be among the ones that ran
 */
#include "base/random.h"
#include "compiler/options.h"
#include "device/cpu/integer_format.h"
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

/* Many blocks of keys, of which the last is partly filled. */
static bool check_long_attention(bench *b, int rows, int past, bool causal)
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
    return check_shape(b, shape);
}

static bool check_shapes(bench *b, precision p, int count, int scale)
{
    for (int i = 0; i < count; i++) {
        node_shape shape = ragged_shape(i, scale, p);
        if ((p == PRECISION_F32 || shape.op == OP_LINEAR) && !check_shape(b, shape))
            return false;
    }
    /* More rows than one band, and more outputs than one group for each thread. */
    return check_shape(b, in_precision((node_shape){OP_LINEAR, 1301, 33, {1301}, {21}}, p)) &&
           check_shape(b, in_precision((node_shape){OP_LINEAR, 3, 2111, {3}, {scale * 150}}, p));
}

static int32_t unpack(const char *word, int index, const product_kernel *product)
{
    int16_t wide[2];
    int8_t narrow[4];
    memcpy(wide, word, sizeof wide);
    memcpy(narrow, word, sizeof narrow);
    return product->precision == PRECISION_INT16 ? wide[index] : narrow[index];
}

/* The scalar reference of an integer tile, in 64 bits and without saturation, from the packed operands. */
static float scalar_sum(const product_kernel *product, const char *row, const char *panel, size_t col)
{
    const integer_format *format = product->format;
    size_t together = (size_t)format->words_together, cols = (size_t)product->tile_cols;
    int64_t sum = 0;
    for (size_t word = 0; word < CHUNK_WORDS; word++) {
        const char *weights = panel + 4 * ((word - word % together) * cols + col * together + word % together);
        for (int i = 0; i < format->per_word; i++) {
            int32_t weight = unpack(weights, i, product);
            sum += (int64_t)unpack(row + 4 * word, i, product) *
                   (format->unsigned_weights ? (weight & 0xFF) - UNSIGNED_OFFSET : weight);
        }
    }
    return (float)sum * dtype_load(DTYPE_F32, panel, CHUNK_WORDS * cols + col) *
           dtype_load(DTYPE_F32, row, CHUNK_WORDS);
}

/* A lone spike turns into a chunk with every value at the limit, which gives the largest sums that can occur.
 * Each row is also a column, so some short sums are as large as their lengths allow. */
static bool check_integer_tile(bench *b, const product_kernel *product, int rows, bool spikes)
{
    static float values[TILE_MAX_COLS][READ_COLS], ones[READ_COLS], sums[TILE_MAX_ROWS * TILE_MAX_COLS];
    static char packed_rows[TILE_MAX_ROWS * SHORT_SUM_ROW_BYTES], panel[4 * (CHUNK_WORDS + 1) * TILE_MAX_COLS];
    rng random = {(uint64_t)rows};
    for (int i = 0; i < TILE_MAX_COLS * READ_COLS; i++) {
        int row = i / READ_COLS, col = i % READ_COLS;
        values[row][col] =
            spikes ? (float)(col == row / 2 % 2) * (row % 2 ? -3.0F : 5.0F) : (float)random_normal(&random);
        ones[col] = 1;
    }
    product->pack_panel_chunk(values, sizeof values[0], panel);
    for (int row = 0; row < rows; row++)
        product->pack_row(values[row], ones, product->chunk, row, rows, packed_rows);
    product->multiply(&(tile_job){rows, 1, packed_rows, panel, sums, .prefetch = (const char *)panel});
    for (size_t i = 0, cols = (size_t)product->tile_cols; i < (size_t)rows * cols; i++) {
        float expected =
            scalar_sum(product, packed_rows + i / cols * (size_t)product->row_chunk_bytes, panel, i % cols);
        if (sums[i] != expected)
            return fail(&b->err, PIRUN_INTERNAL_ERROR, "%s tile of %d rows: sum %zu is %.9g, not %.9g",
                        PRECISION_NAMES[product->precision], rows, i, sums[i], expected);
    }
    return true;
}

static bool check_products(bench *b, precision p, int count, int scale)
{
    const product_kernel *product = b->level.products[p];
    for (int rows = 2; product && product->format && rows <= product->tile_rows; rows += 2)
        if (!check_integer_tile(b, product, rows, false) || !check_integer_tile(b, product, rows, true))
            return false;
    return (p != PRECISION_F32 && !product) || check_shapes(b, p, count, scale);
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
    bool ok = b->device && b->reference && check_long_attention(b, 30, 1025, false) &&
              check_long_attention(b, 301, 100, true);
    for (int p = 0; ok && p < PRECISION_COUNT; p++)
        ok = check_products(b, (precision)p, count, scale);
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
