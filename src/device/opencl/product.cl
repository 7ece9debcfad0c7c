/* What both product kernels share: the weights, and what becomes of the sums.
 *
 * A group computes one tile of activation(x W' + bias) * gain + residual. GROUP_X picks the rows, so groups that run
 * together share their weights. Those come in panels: see PANEL in opencl.h.
 */

#if WEIGHT_TYPE == 0
typedef float4 weight4;
#define WIDEN(weights) (weights)
#elif WEIGHT_TYPE == 1
typedef ushort4 weight4;
#define WIDEN(weights) as_float4(convert_uint4(weights) << 16)
#else
typedef ushort4 weight4;
#define WIDEN(weights) vload_half4(0, (const half *)&(weights))
#endif

#define PANEL_VECTORS (PANEL / 4)

FUNCTION int padded_depth(const gpu_arguments a)
{
    return (a.in[0].cols + PANEL - 1) / PANEL * PANEL;
}

/* Where a tile hangs over the edge, these two repeat the last row or panel. Those results are never stored. */
FUNCTION GLOBAL const float *tile_row(operand x, int row)
{
    return row_at(x, min(GROUP_X * TILE_ROWS + row, x.rows - 1));
}

/* The place of the first weights for one of the tile's vectors. Those of each later term are PANEL_VECTORS further. */
FUNCTION int first_weights(const gpu_arguments a, int vector)
{
    int panels = ((a.attr.gated ? 2 : 1) * a.out.cols + PANEL - 1) / PANEL;
    int panel = min((GROUP_Y * TILE_VECTORS + vector) / PANEL_VECTORS, panels - 1);
    return panel * padded_depth(a) * PANEL_VECTORS + vector % PANEL_VECTORS;
}

/* In a gated product, gates and their partners take turns. */
FUNCTION float4 activate4(int activation, int gated, float4 y)
{
    if (gated)
        return (float4)(activate(activation, y.x) * y.y, activate(activation, y.z) * y.w, 0.0f, 0.0f);
    return (float4)(activate(activation, y.x), activate(activation, y.y), activate(activation, y.z),
                    activate(activation, y.w));
}

/* A vector of sums gives four results, or two if it is gated. */
FUNCTION void finish(PARAMETERS, int row, int vector, float4 y)
{
    int width = a.attr.gated ? 2 : 4, col = vector * width, end = min(col + width, a.out.cols);
    if (a.in[SLOT_BIAS].cols)
        y += load4(row_at(INPUT(SLOT_BIAS), 0), col, end);
    y = activate4(a.attr.activation, a.attr.gated, y);
    if (a.in[SLOT_GAIN].cols)
        y *= load4(repeated_row(INPUT(SLOT_GAIN), row), col, end);
    if (a.in[SLOT_RESIDUAL].cols)
        y += load4(repeated_row(INPUT(SLOT_RESIDUAL), row), col, end);
    store4(OUTPUT_ROW(row), col, end, y);
}

/* The rows move up in turn, so that the long code of `finish` is not repeated for each. */
FUNCTION void finish_tile(PARAMETERS, float4 sums[ROWS][VECTORS])
{
    int end = MY_PART == 0 ? min((GROUP_X + 1) * TILE_ROWS, OUTPUT_ROWS) : 0;
    ROLLED for (int row = GROUP_X * TILE_ROWS + MY_Y; row < end; row += DOWN) {
        UNROLLED (v, VECTORS) {
            finish(work, constants, a, row, GROUP_Y * TILE_VECTORS + v * ACROSS + MY_X, sums[0][v]);
            UNROLLED (r, ROWS - 1)
                sums[r][v] = sums[r + 1][v];
        }
    }
}
