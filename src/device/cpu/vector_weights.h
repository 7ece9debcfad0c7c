/* Reading and measuring weights as they are packed, for any instruction set. Every start waits for this. */
#pragma once

#include "device/cpu/vector.h"

#include <math.h>

typedef uint16_t half_vec __attribute__((vector_size(2 * LANES)));

INLINE vec load_as(dtype type, const char *from)
{
    if (type != DTYPE_BF16)
        return type == DTYPE_F32 ? load(from) : load_f16(from);
    half_vec halves;
    memcpy(&halves, from, sizeof halves);
    return (vec)(__builtin_convertvector(halves, uvec) << 16);
}

INLINE void widen_as(dtype type, const char *from, const float *factors, size_t count, float *into)
{
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vec values = load_as(type, from + i * dtype_size(type));
        store(into + i, factors ? values * load(factors + i) : values);
    }
    for (; i < count; i++)
        into[i] = dtype_load(type, from, i) * (factors ? factors[i] : 1);
}

KERNEL void widen_stored(dtype type, const void *from, const float *factors, size_t count, float *into)
{
    if (type == DTYPE_F32)
        widen_as(DTYPE_F32, from, factors, count, into);
    else if (type == DTYPE_BF16)
        widen_as(DTYPE_BF16, from, NULL, count, into);
    else
        widen_as(DTYPE_F16, from, NULL, count, into);
}

KERNEL void add_row_squares(const float *row, const float *inverse, size_t width, float *sums)
{
    enum { CHAINS = 4 }; /* as each sum waits for the one before */
    vec partial[CHAINS] = {{0}};
    for (size_t col = 0; col < width; col += (size_t)CHAINS * LANES) {
        UNROLL
        for (size_t i = 0; i < CHAINS; i++) {
            vec even = load(row + col + i * LANES) * load(inverse + col + i * LANES);
            partial[i] = multiply_add(even, even, partial[i]);
        }
    }
    float squares = lane_sum((partial[0] + partial[1]) + (partial[2] + partial[3]));
    float weight = squares > 0 ? 1 / sqrtf(squares) : 1;
#pragma GCC unroll 4
    for (size_t col = 0; col < width; col += LANES) {
        vec value = load(row + col) * weight;
        store(sums + col, multiply_add(value, value, load(sums + col)));
    }
}
