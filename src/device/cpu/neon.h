/* NEON: 32 registers of 4 floats, 24 of them for a tile. */
#pragma once

#include <arm_neon.h>

#define TARGET
#define KERNEL_SET NEON_KERNELS
#define LANES 4
#define TILE_ROWS 6
#define TILE_VECTORS 4
#define VECTOR_REGISTERS 32
#define INTERLEAVE_LOW 0, 4, 1, 5
#define INTERLEAVE_HIGH 2, 6, 3, 7

#include "device/cpu/vector.h"

INLINE vec splat(float x)
{
    return vdupq_n_f32(x);
}

INLINE vec multiply_add(vec a, vec b, vec c)
{
    return vfmaq_f32(c, a, b);
}

INLINE vec maximum(vec a, vec b)
{
    return vmaxq_f32(a, b);
}

INLINE vec minimum(vec a, vec b)
{
    return vminq_f32(a, b);
}

INLINE vec square_root(vec x)
{
    return vsqrtq_f32(x);
}

INLINE vec load_f16(const void *from)
{
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}
