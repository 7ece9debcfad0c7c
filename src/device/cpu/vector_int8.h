/* 8-bit products, for any instruction set. A file supplies the instruction, as a dot_fn, and names a product with
 * INT8_PRODUCT. A chunk's sums are exact; they are then scaled and added to the tile's float sums, in order. */
#pragma once

#include "device/cpu/vector_quantize.h"
#include "device/cpu/vector_words.h"

/* Fills a tile with the sums of one chunk. */
typedef void chunk_fn(integer_tile *sums, int rows, const char *a, const char *b, const tile_job *job,
                      const char **ahead);

INLINE row_trailer trailer_of(const char *a, int row, size_t stride)
{
    row_trailer trailer;
    memcpy(&trailer, a + (size_t)row * stride + (size_t)4 * CHUNK_WORDS, sizeof trailer);
    return trailer;
}

INLINE void add_step(dot_fn *dot, integer_tile *sums, int rows, const char *a, size_t stride, const char *b)
{
    ivec weights[TILE_VECTORS];
    EACH_VECTOR (v)
        weights[v] = (ivec)load(b + (size_t)v * sizeof(vec));
    EACH_ROW (r, rows) {
        ivec values = splat_word(a + (size_t)r * stride);
        EACH_VECTOR (v)
            sums->at[r][v] = dot(sums->at[r][v], weights[v], values);
    }
}

INLINE void sum_chunk(dot_fn *dot, integer_tile *sums, int rows, const char *a, const char *b, const tile_job *job,
                      const char **ahead)
{
    EACH_ROW (r, rows)
        EACH_VECTOR (v)
            sums->at[r][v] = (ivec){0} + trailer_of(a, r, INT8_ROW_BYTES).start;
    for (int done = 0; done < CHUNK_WORDS; done += STEPS_TOGETHER) {
        *ahead = prefetch_and_step(*ahead, job->prefetch_bytes / (CHUNK_WORDS / STEPS_TOGETHER));
        UNROLL
        for (int step = 0; step < STEPS_TOGETHER; step++, a += 4, b += (size_t)4 * TILE_COLS)
            add_step(dot, sums, rows, a, INT8_ROW_BYTES, b);
    }
}

INLINE void multiply_integers(int rows, const tile_job *job, chunk_fn *sum, size_t stride)
{
    const char *a = job->a, *b = job->b, *ahead = job->prefetch;
    float *totals = job->sums;
    if (!job->resume)
        EACH_ROW (r, rows)
            EACH_VECTOR (v)
                store(tile_cell(totals, r, v), splat(0));
    for (int chunk = 0; chunk < job->chunks; chunk++, a += (size_t)rows * stride, b += INT8_PANEL_BYTES) {
        integer_tile sums;
        sum(&sums, rows, a, b, job, &ahead);
        __asm__("" : "+r"(totals)); /* or the compiler keeps the totals in registers that the sums need */
        vec scales[TILE_VECTORS];
        EACH_VECTOR (v)
            scales[v] = load(b + (size_t)4 * CHUNK_WORDS * TILE_COLS + (size_t)v * sizeof(vec));
        EACH_ROW (r, rows) {
            vec row_scale = splat(trailer_of(a, r, stride).scale);
            EACH_VECTOR (v)
                store(tile_cell(totals, r, v), multiply_add(__builtin_convertvector(sums.at[r][v], vec) * scales[v],
                                                            row_scale, load(tile_cell(totals, r, v))));
        }
    }
}

/* Defines the product_kernel NAME. The rest of the arguments are an int8_format's. */
#define INT8_PRODUCT_FROM(NAME, sum, row_size, ...)                                                                 \
    static const int8_format NAME##_format = {__VA_ARGS__};                                                         \
    KERNEL void NAME##_pack_panel(const void *values, size_t stride, char *into)                                    \
    {                                                                                                               \
        pack_int8_panel(NAME##_format, values, stride, into);                                                       \
    }                                                                                                               \
    KERNEL void NAME##_pack_row(const float *x, const float *balance, int depth, int index, int rows, char *packed) \
    {                                                                                                               \
        pack_int8_row(NAME##_format, x, balance, depth, index, rows, packed);                                       \
    }                                                                                                               \
    KERNEL void NAME##_multiply(const tile_job *job)                                                                \
    {                                                                                                               \
        FOR_EVEN_ROWS(job->rows, multiply_integers, job, sum, row_size);                                            \
    }                                                                                                               \
    const product_kernel NAME = {                                                                                   \
        TILE_ROWS,       TILE_COLS,       INT8_CHUNK,     row_size,       INT8_PANEL_BYTES,      NAME##_pack_panel, \
        NAME##_pack_row, NAME##_multiply, PRECISION_INT8, &NAME##_format, .kernels = &KERNEL_SET}

#define INT8_PRODUCT(NAME, dot, ...)                                                                        \
    INLINE void NAME##_sum(integer_tile *sums, int rows, const char *a, const char *b, const tile_job *job, \
                           const char **ahead)                                                              \
    {                                                                                                       \
        sum_chunk(dot, sums, rows, a, b, job, ahead);                                                       \
    }                                                                                                       \
    INT8_PRODUCT_FROM(NAME, NAME##_sum, INT8_ROW_BYTES, .words_together = 1, __VA_ARGS__)
