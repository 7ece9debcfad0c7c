/* CUDA's meaning of the macros in gpu/common.cl, and the few PTX instructions in use. No header is needed. */

#define KERNEL extern "C" __global__ void
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define BARRIER() __syncthreads()
#define THREAD ((int)threadIdx.x)
#define THREADS ((int)blockDim.x)
#define GROUP_X ((int)blockIdx.x)
#define GROUP_Y ((int)blockIdx.y)
#define GROUP_Z ((int)blockIdx.z)
#define UNROLL _Pragma("unroll")

/* A warp's lanes as the tensor cores see them: eight rows of four. */
#define WARP_INDEX (THREAD / WARP)
#define LANE_ROW (THREAD % WARP / 4)
#define LANE_QUARTER (THREAD % 4)

typedef unsigned short bfloat;

/* Rounds to the nearest, ties to even. */
FUNCTION unsigned bfloat_pair(float low, float high)
{
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

FUNCTION bfloat to_bfloat(float value)
{
    return (bfloat)bfloat_pair(value, 0.0f);
}

FUNCTION float from_bfloat(unsigned bits)
{
    return __uint_as_float(bits << 16);
}

FUNCTION float from_half(unsigned short bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

/* The whole warp adds a 16 x 16 times a 16 x 8 matrix of bfloats to 16 x 8 floats, on the tensor cores.
 *
 * Lane 4g + t gives rows g (`upper`) and g + 8 (`lower`) of the first and column g of the second, and holds columns 2t
 * and 2t + 1 of those two rows of the sums. It gives four of the 16 terms; which four does not matter, as long as they
 * are the same in all three. */
FUNCTION void multiply_tiles(float (&sums)[4], uint2 upper, uint2 lower, uint2 column)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
                 "{%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(column.x), "r"(column.y));
}

/* The same for 32 terms, of which a lane gives eight: what one load of 16 bytes brings. */
FUNCTION void multiply_tiles(float (&sums)[4], uint4 upper, uint4 lower, uint4 column)
{
    multiply_tiles(sums, make_uint2(upper.x, upper.y), make_uint2(lower.x, lower.y), make_uint2(column.x, column.y));
    multiply_tiles(sums, make_uint2(upper.z, upper.w), make_uint2(lower.z, lower.w), make_uint2(column.z, column.w));
}
