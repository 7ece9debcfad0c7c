/* activation(x W' + bias) * gain + residual, a tile for each group.
 *
 * Each result is one chain of fused multiply-adds in the order of x's columns, whatever the tiling. GROUP_X picks the
 * rows, so groups that run together share their weights. Those come in panels: see PANEL in opencl.h.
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
#define X_LOADS (TILE_ROWS * DEPTH_VECTORS / GROUP)
#define WEIGHT_LOADS (DEPTH * TILE_VECTORS / GROUP)

/* A thread's share of one step's tiles, on its way from global to local memory. */
typedef struct {
    float4 x[X_LOADS];
    weight4 weights[WEIGHT_LOADS];
} share;

/* Where a tile hangs over the edge, it repeats the last row or panel. Those results are never stored. */
FUNCTION void fetch(share *s, operand x, GLOBAL const weight4 *weights, int panels, int depth, int start)
{
    UNROLLED (i, X_LOADS) {
        int place = i * GROUP + THREAD, row = min(GROUP_X * TILE_ROWS + place / DEPTH_VECTORS, x.rows - 1);
        s->x[i] = load4(row_at(x, row), start + place % DEPTH_VECTORS * 4, x.cols);
    }
    UNROLLED (i, WEIGHT_LOADS) {
        int place = i * GROUP + THREAD, vector = GROUP_Y * TILE_VECTORS + place % TILE_VECTORS;
        int panel = min(vector / PANEL_VECTORS, panels - 1), term = start + place / TILE_VECTORS;
        s->weights[i] = weights[(panel * depth + term) * PANEL_VECTORS + vector % PANEL_VECTORS];
    }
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

TILED_KERNEL pirun_linear(PARAMETERS, GLOBAL const weight4 *restrict weights)
{
    SHARED float4 x_tile[TILE_ROWS * DEPTH_VECTORS], weight_tile[DEPTH * TILE_VECTORS];
    operand x = INPUT(0);
    int panels = ((a.attr.gated ? 2 : 1) * a.out.cols + PANEL - 1) / PANEL;
    int depth = (x.cols + PANEL - 1) / PANEL * PANEL;

    float4 sums[ROWS][VECTORS];
    UNROLLED (r, ROWS)
        UNROLLED (v, VECTORS)
            sums[r][v] = 0.0f;
    share next;
    fetch(&next, x, weights, panels, depth, 0);
    int start = 0;
    do {
        UNROLLED (i, X_LOADS)
            x_tile[i * GROUP + THREAD] = next.x[i];
        UNROLLED (i, WEIGHT_LOADS)
            weight_tile[i * GROUP + THREAD] = WIDEN(next.weights[i]);
        BARRIER();
        if (start + DEPTH < depth) /* the next step's loads are under way during this step's arithmetic */
            fetch(&next, x, weights, panels, depth, start + DEPTH);
        UNROLLED (k, DEPTH_VECTORS)
            add_terms(sums, x_tile + k, DEPTH_VECTORS, weight_tile + 4 * k * TILE_VECTORS);
        BARRIER();
    } while ((start += DEPTH) < depth);

    /* The rows move up in turn, so that this long code is not repeated for each. */
    int end = min((GROUP_X + 1) * TILE_ROWS, x.rows);
    ROLLED for (int row = GROUP_X * TILE_ROWS + MY_Y; row < end; row += DOWN) {
        UNROLLED (v, VECTORS) {
            finish(work, constants, a, row, GROUP_Y * TILE_VECTORS + v * ACROSS + MY_X, sums[0][v]);
            UNROLLED (r, ROWS - 1)
                sums[r][v] = sums[r + 1][v];
        }
    }
}
