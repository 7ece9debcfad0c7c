/* What the tiled kernels share. The host defines ACROSS, DOWN, ROWS, VECTORS and DEPTH: see `tiling` in opencl.h.
 *
 * A thread's rows are DOWN apart and its vectors ACROSS apart. So neighbours read neighbouring vectors of local memory,
 * or the same one, and never two in one bank.
 *
 * No group returns early, and loops around barriers are do-whiles: PoCL copies the rest of a kernel for each
 * way past a barrier, which makes its builds many times slower.
 */

/* Every tiling must round alike, so the compiler may not choose where to fuse. */
#pragma OPENCL FP_CONTRACT OFF

#define GROUP (ACROSS * DOWN)
#define TILE_ROWS (DOWN * ROWS)
#define TILE_VECTORS (ACROSS * VECTORS)
#define DEPTH_VECTORS (DEPTH / 4)
#define MY_X (THREAD % ACROSS)
#define MY_Y (THREAD / ACROSS)

#define TILED_KERNEL __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void

/* Arrays stay in registers only if their indices are constants. */
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define ROLLED _Pragma("unroll 1")

/* Four values from `col` on, with zeros in place of those past `cols`. */
FUNCTION float4 load4(GLOBAL const float *row, int col, int cols)
{
    GLOBAL const float *at = row + col;
    if (col + 4 <= cols && (size_t)at % sizeof(float4) == 0)
        return *(GLOBAL const float4 *)at;
    int4 wanted = col + (int4)(0, 1, 2, 3), safe = min(wanted, (int4)(cols - 1));
    return select((float4)(row[safe.x], row[safe.y], row[safe.z], row[safe.w]), (float4)0.0f, wanted >= cols);
}

FUNCTION void store4(GLOBAL float *row, int col, int cols, float4 values)
{
    GLOBAL float *at = row + col;
    if (col + 4 <= cols && (size_t)at % sizeof(float4) == 0) {
        *(GLOBAL float4 *)at = values;
        return;
    }
    ROLLED for (int i = 0; i < min(4, cols - col); i++, values = values.yzwx)
        at[i] = values.x;
}

/* Adds four terms, in order, to each of a thread's sums. `left` has a vector of them for each row of the tile, `pitch`
 * apart, and `right` has a row of the tile for each of them. */
FUNCTION void add_terms(float4 sums[ROWS][VECTORS], LOCAL const float4 *left, int pitch, LOCAL const float4 *right)
{
    float4 terms[4][VECTORS];
    UNROLLED (k, 4)
        UNROLLED (v, VECTORS)
            terms[k][v] = right[k * TILE_VECTORS + v * ACROSS + MY_X];
    UNROLLED (r, ROWS) {
        float4 factors = left[(r * DOWN + MY_Y) * pitch];
        UNROLLED (v, VECTORS) {
            sums[r][v] = fma((float4)factors.x, terms[0][v], sums[r][v]);
            sums[r][v] = fma((float4)factors.y, terms[1][v], sums[r][v]);
            sums[r][v] = fma((float4)factors.z, terms[2][v], sums[r][v]);
            sums[r][v] = fma((float4)factors.w, terms[3][v], sums[r][v]);
        }
    }
}
