/* AVX-512: 32 registers of 16 floats, 24 of them for a tile. */
#pragma once

#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
#define KERNEL_SET AVX512_KERNELS
#define LANES 16
#define TILE_ROWS 12
#define TILE_VECTORS 2
#define WINOGRAD_ROWS 10
#define VECTOR_REGISTERS 32
#define INTERLEAVE_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define INTERLEAVE_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31

#include "device/cpu/vector.h"

INLINE vec splat(float x)
{
    return _mm512_set1_ps(x);
}

INLINE vec multiply_add(vec a, vec b, vec c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vec maximum(vec a, vec b)
{
    return _mm512_max_ps(a, b);
}

INLINE vec minimum(vec a, vec b)
{
    return _mm512_min_ps(a, b);
}

INLINE vec square_root(vec x)
{
    return _mm512_sqrt_ps(x);
}

INLINE vec load_f16(const void *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}
