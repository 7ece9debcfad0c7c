/* AVX2 with FMA: 16 registers of 8 floats, 12 of them for a tile. */
#pragma once

#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,f16c")))
#define KERNEL_SET AVX2_KERNELS
#define LANES 8
#define TILE_ROWS 6
#define TILE_VECTORS 2
#define WINOGRAD_ROWS 4
#define VECTOR_REGISTERS 16
#define STEPS_TOGETHER 8 /* a step is short here, so a loop's own instructions would slow it by a tenth */
#define INTERLEAVE_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define INTERLEAVE_HIGH 4, 12, 5, 13, 6, 14, 7, 15

#include "device/cpu/vector.h"

INLINE vec splat(float x)
{
    return _mm256_set1_ps(x);
}

INLINE vec multiply_add(vec a, vec b, vec c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vec maximum(vec a, vec b)
{
    return _mm256_max_ps(a, b);
}

INLINE vec minimum(vec a, vec b)
{
    return _mm256_min_ps(a, b);
}

INLINE vec square_root(vec x)
{
    return _mm256_sqrt_ps(x);
}

INLINE vec load_f16(const void *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}
