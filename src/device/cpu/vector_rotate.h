/* Rotating, measuring and rounding vectors, for any instruction set. */
#pragma once

#include "device/cpu/vector_tile.h"

/* Interleaving the two halves of a square, log2(LANES) times over, transposes it. */
INLINE void transpose(vec *square)
{
    UNROLL
    for (int round = 1; round < LANES; round *= 2) {
        vec next[LANES];
        UNROLL
        for (size_t i = 0; i < LANES / 2; i++) {
            next[2 * i] = __builtin_shufflevector(square[i], square[i + LANES / 2], INTERLEAVE_LOW);
            next[2 * i + 1] = __builtin_shufflevector(square[i], square[i + LANES / 2], INTERLEAVE_HIGH);
        }
        UNROLL
        for (int i = 0; i < LANES; i++)
            square[i] = next[i];
    }
}

INLINE void butterfly(vec *a, vec *b)
{
    vec sum = *a + *b;
    *b = *a - *b;
    *a = sum;
}

/* Without normalising, so a length grows by the root of the count. */
INLINE void hadamard(vec *values, int vectors)
{
    UNROLL
    for (vec *pair = values; pair < values + vectors; pair += 2) {
        UNROLL
        for (int round = 1; round < LANES;
             round *= 2) { /* each interleave brings another bit of the lane between the two */
            butterfly(pair, pair + 1);
            vec low = __builtin_shufflevector(pair[0], pair[1], INTERLEAVE_LOW);
            pair[1] = __builtin_shufflevector(pair[0], pair[1], INTERLEAVE_HIGH);
            pair[0] = low;
        }
    }
    UNROLL
    for (int gap = 1; gap < vectors; gap *= 2) {
        UNROLL
        for (int i = 0; i < vectors / 2; i++)
            butterfly(values + i + (i & -gap), values + i + (i & -gap) + gap);
    }
}

INLINE vec magnitude(vec v)
{
    return (vec)((uvec)v & 0x7FFFFFFF);
}

/* After the rotation a NaN is in every lane, so it comes through. */
INLINE float lane_maximum(vec v)
{
    UNROLL
    for (int round = 1; round < LANES; round *= 2)
        v = maximum(__builtin_shufflevector(v, v, INTERLEAVE_LOW), __builtin_shufflevector(v, v, INTERLEAVE_HIGH));
    return v[0];
}

/* Both times `factor`, rounded to 16 bits, in the two halves of each lane. */
INLINE vec round_to_pairs(vec low, vec high, vec factor)
{
    vec to_integer = splat(0x1.8p23F); /* adding it leaves an integer in the low bits */
    return (vec)(((uvec)multiply_add(low, factor, to_integer) & 0xFFFF) | (uvec)multiply_add(high, factor, to_integer)
                                                                              << 16);
}
