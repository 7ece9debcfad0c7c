/* What the tiled kernels share. The host defines the fields of `tiling` in opencl.h in capitals, HAS_FMA
 * and LANES.
 *
 * A thread's rows are DOWN apart and its vectors ACROSS apart. So neighbours read neighbouring vectors of local memory,
 * or the same one, and never two in one bank.
 *
 * No group returns early, and loops around barriers are do-whiles: PoCL copies the rest of a kernel for each
 * way past a barrier, which makes its builds many times slower.
 */

/* Every tiling must round alike, so the compiler may not choose where to fuse. */
#pragma OPENCL FP_CONTRACT OFF

/* A device without the instruction would emulate fma exactly, which takes dozens of others. But a compiler may round
 * mad as it likes, so there the start-up check may have to drop tilings that disagree. */
#if HAS_FMA
#define MULTIPLY_ADD fma
#else
#define MULTIPLY_ADD mad
#endif

#define GROUP (ACROSS * DOWN * PARTS)
#define TILE_ROWS (DOWN * ROWS)
#define TILE_VECTORS (ACROSS * VECTORS)
#define DEPTH_VECTORS (DEPTH / 4)
#define MY_X (THREAD % ACROSS)
#define MY_Y (THREAD / ACROSS % DOWN)
#define MY_PART (PARTS > 1 ? THREAD / (ACROSS * DOWN) : 0)

/* On Intel, a subgroup's lanes share one set of registers. The compiler may pick so many lanes that it must spill. */
#if LANES > 0
#define WITH_LANES __attribute__((intel_reqd_sub_group_size(LANES)))
#else
#define WITH_LANES
#endif

#define TILED_KERNEL __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) WITH_LANES void

/* Arrays stay in registers only if their indices are constants. */
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

/* Only for `for` loops: on a do-while, it makes Rusticl abort the process. */
#define ROLLED _Pragma("nounroll")

/* The vectors that a step of `size` terms has, when only `left` terms remain. As a loop's bound it also keeps the loop
 * rolled: Intel's compiler loses most ROLLED hints, unrolls a loop of constant length, and runs out of registers. */
FUNCTION int vectors_in(int size, int left)
{
    return (min(size, left) + 3) / 4;
}

/* Four values from `col` on, with zeros in place of those past `cols`. */
FUNCTION float4 load4(GLOBAL const float *row, int col, int cols)
{
    if (col + 4 <= cols)
        return vload4(0, row + col);
    float4 values = 0.0f;
    ROLLED for (int i = cols - 1; i >= col; i--) /* a loop needs one address, where four loads would hold four */
        values = (float4)(row[i], values.x, values.y, values.z); /* .xyz crashes Oclgrind */
    return values;
}

FUNCTION void store4(GLOBAL float *row, int col, int cols, float4 values)
{
    GLOBAL float *at = row + col;
    if (col + 4 <= cols) {
        vstore4(values, 0, at);
        return;
    }
    ROLLED for (int i = 0; i < min(4, cols - col); i++, values = values.yzwx)
        at[i] = values.x;
}

FUNCTION void clear_sums(float4 sums[ROWS][VECTORS])
{
    UNROLLED (r, ROWS)
        UNROLLED (v, VECTORS)
            sums[r][v] = 0.0f;
}

/* Adds four terms, in order, to each of a thread's sums. `left` has a vector of them for each row of the tile, `pitch`
 * apart, and `right` has a row of the tile for each of them. */
FUNCTION void add_terms(float4 sums[ROWS][VECTORS], LOCAL const float4 *left, int pitch, LOCAL const float4 *right)
{
    /* With constant indices below, the compiler keeps two addresses and not one for each load. */
    left += MY_Y * pitch;
    right += MY_X;
    UNROLLED (v, VECTORS) {
        float4 terms[4];
        UNROLLED (k, 4)
            terms[k] = right[k * TILE_VECTORS + v * ACROSS];
        UNROLLED (r, ROWS) {
            float4 factors = left[r * DOWN * pitch];
            sums[r][v] = MULTIPLY_ADD((float4)factors.x, terms[0], sums[r][v]);
            sums[r][v] = MULTIPLY_ADD((float4)factors.y, terms[1], sums[r][v]);
            sums[r][v] = MULTIPLY_ADD((float4)factors.z, terms[2], sums[r][v]);
            sums[r][v] = MULTIPLY_ADD((float4)factors.w, terms[3], sums[r][v]);
        }
    }
}
