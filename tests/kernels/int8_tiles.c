/* An 8-bit tile must give exactly the sums of its packed operands, however large they are. */
#include "base/random.h"
#include "device/cpu/int8_format.h"
#include "device/cpu/panels.h"
#include "kernels/checks.h"

/* In 64 bits and without saturation. */
static float scalar_sum(const product_kernel *product, const char *row, const char *panel, size_t col)
{
    const int8_format *format = product->format;
    size_t together = (size_t)format->words_together, cols = (size_t)product->tile_cols;
    int64_t sum = 0;
    for (size_t at = 0; at < CHUNK_WORDS; at++) {
        const int8_t *values = (const int8_t *)row + 4 * at;
        const int8_t *weights =
            (const int8_t *)panel + 4 * ((at - at % together) * cols + col * together + at % together);
        for (int i = 0; i < 4; i++)
            sum += (int64_t)values[i] * (format->unsigned_weights ? (uint8_t)weights[i] - UNSIGNED_OFFSET : weights[i]);
    }
    return (float)sum * dtype_load(DTYPE_F32, panel, CHUNK_WORDS * cols + col) *
           dtype_load(DTYPE_F32, row, CHUNK_WORDS);
}

/* A lone spike turns into a chunk with every value at the limit, which gives the largest sums that can occur.
 * Each row is also a column, so some short sums are as large as their lengths allow. */
static bool check_tile(const product_kernel *product, int rows, bool spikes, pirun_error *err)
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
            return fail(err, PIRUN_INTERNAL_ERROR, "int8 tile of %d rows: sum %zu is %.9g, not %.9g", rows, i, sums[i],
                        expected);
    }
    return true;
}

bool check_int8_tiles(const product_kernel *product, pirun_error *err)
{
    for (int rows = 2; rows <= product->tile_rows; rows += 2)
        if (!check_tile(product, rows, false, err) || !check_tile(product, rows, true, err))
            return false;
    return true;
}
