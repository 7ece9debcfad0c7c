/* Float32 products, for any instruction set. Weights keep their stored type and are widened in registers.
 *
 * A chunk of a tile is [rows][CHUNK] and one of a panel is [CHUNK][TILE_COLS]. In a bfloat16 panel each 32-bit lane
 * holds the values of two vectors, so a shift and a mask widen both.
 */
#pragma once

#include "device/cpu/vector_tile.h"

enum { CHUNK = 16 };

INLINE void pack_float_chunk(const char *values, size_t stride, char *into, dtype type)
{
    size_t size = dtype_size(type);
    for (size_t col = 0; col < TILE_COLS; col++) {
        size_t pair = col / LANES / 2, half = col / LANES % 2;
        size_t at = type == DTYPE_BF16 ? (pair * LANES + col % LANES) * 2 + half : col;
        UNROLL
        for (size_t k = 0; k < CHUNK; k++)
            memcpy(into + (k * TILE_COLS + at) * size, values + col * stride + k * size, size);
    }
}

KERNEL void pack_float_row(const float *x, const float *balance, int depth, int index, int rows, char *packed)
{
    (void)balance;
    float *into = (float *)packed + (size_t)index * CHUNK;
    for (int k = 0; k < depth; k += CHUNK, into += (size_t)rows * CHUNK)
        for (int i = 0; i < CHUNK; i += LANES)
            store(into + i, k + i < depth ? load_some(x + k + i, depth - k - i) : splat(0));
}

INLINE void widen_weights(const char *b, dtype type, vec *weights)
{
    EACH_VECTOR (v) {
        if (type == DTYPE_BF16) {
            uvec both = (uvec)load(b + (size_t)(v / 2) * sizeof(vec));
            weights[v] = (vec)(v % 2 ? both & 0xFFFF0000 : both << 16);
        } else {
            weights[v] =
                type == DTYPE_F32 ? load(b + (size_t)v * sizeof(vec)) : load_f16(b + (size_t)v * sizeof(vec) / 2);
        }
    }
}

INLINE void multiply_floats(int rows, const tile_job *job, dtype type)
{
    const float *a = (const float *)job->a;
    const char *b = job->b, *ahead = job->prefetch;
    tile sums;
    tile_start(&sums, rows, TILE_VECTORS, job->sums, job->resume);
    for (int chunk = 0; chunk < job->chunks; chunk++, a += (size_t)rows * CHUNK) {
#pragma GCC unroll 4
        for (int k = 0; k < CHUNK; k += STEPS_TOGETHER) {
            ahead = prefetch_and_step(ahead, job->prefetch_bytes / (CHUNK / STEPS_TOGETHER));
            UNROLL
            for (int step = 0; step < STEPS_TOGETHER; step++, b += TILE_COLS * dtype_size(type)) {
                vec weights[TILE_VECTORS];
                widen_weights(b, type, weights);
                tile_add(&sums, rows, a + k + step, CHUNK, weights);
            }
        }
    }
    tile_store(&sums, rows, TILE_VECTORS, job->sums);
}

INLINE void widen_steps(const char *panel, int steps, size_t stride, float *into, dtype type)
{
    for (int step = 0; step < steps; step++, panel += TILE_COLS * dtype_size(type), into += stride) {
        vec weights[TILE_VECTORS];
        widen_weights(panel, type, weights);
        EACH_VECTOR (v)
            store(into + (size_t)v * LANES, weights[v]);
    }
}

#define DEFINE_FLOAT_FUNCTIONS(NAME, type)                                             \
    KERNEL void NAME##_pack(const void *values, size_t stride, char *into)             \
    {                                                                                  \
        pack_float_chunk(values, stride, into, type);                                  \
    }                                                                                  \
    KERNEL void NAME##_multiply(const tile_job *job)                                   \
    {                                                                                  \
        FOR_EVEN_ROWS(job->rows, multiply_floats, job, type);                          \
    }                                                                                  \
    KERNEL void NAME##_widen(const char *panel, int steps, size_t stride, float *into) \
    {                                                                                  \
        widen_steps(panel, steps, stride, into, type);                                 \
    }
#define FLOAT_PRODUCT(NAME, weight_bytes)                                                                     \
    {                                                                                                         \
        TILE_ROWS, TILE_COLS, CHUNK, 4 * CHUNK, (weight_bytes)*TILE_COLS *CHUNK, NAME##_pack, pack_float_row, \
            NAME##_multiply, PRECISION_F32, .widen_steps = NAME##_widen                                       \
    }

DEFINE_FLOAT_FUNCTIONS(f32, DTYPE_F32)
DEFINE_FLOAT_FUNCTIONS(bf16, DTYPE_BF16)
DEFINE_FLOAT_FUNCTIONS(f16, DTYPE_F16)

static const product_kernel FLOAT_PRODUCTS[DTYPE_COUNT] = {
    [DTYPE_F32] = FLOAT_PRODUCT(f32, 4),
    [DTYPE_BF16] = FLOAT_PRODUCT(bf16, 2),
    [DTYPE_F16] = FLOAT_PRODUCT(f16, 2),
};

INLINE void finish_as(const epilogue *e, int kind, bool gated)
{
    size_t outputs = gated ? TILE_COLS / 2 : TILE_COLS;
    for (int i = 0, left = e->count; left > 0; i += LANES, left -= LANES) {
        const float *sums = e->sums + (size_t)i / outputs * e->panel_stride + (size_t)i % outputs;
        vec y = e->bias ? load(sums) + load_some(e->bias + i, left) : load(sums);
        if (kind != ACTIVATION_NONE)
            y = kind == ACTIVATION_SILU ? silu(y) : gelu(y);
        if (gated)
            y *= load(sums + outputs);
        y = e->gain ? y * load_some(e->gain + i, left) : y;
        store_some(e->out + i, e->residual ? y + load_some(e->residual + i, left) : y, left);
    }
}

KERNEL void finish(const epilogue *row)
{
    epilogue e = *row; /* a copy, which the compiler knows that no store can change */
    if (e.activation == ACTIVATION_NONE)
        finish_as(&e, ACTIVATION_NONE, false);
    else if (e.activation == ACTIVATION_GELU && e.gated)
        finish_as(&e, ACTIVATION_GELU, true);
    else if (e.activation == ACTIVATION_GELU)
        finish_as(&e, ACTIVATION_GELU, false);
    else if (e.gated)
        finish_as(&e, ACTIVATION_SILU, true);
    else
        finish_as(&e, ACTIVATION_SILU, false);
}
