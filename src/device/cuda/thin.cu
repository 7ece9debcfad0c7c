/* A whole bfloat16 linear in one kernel, with its norm and all that finish.cu does. It is for few rows, where a launch
 * takes about as long as the product.
 *
 * A block makes a tile of 16 * ROW_TILES rows (GROUP_X) by PAIRS quad pairs (GROUP_Y). Its warps take turns along the
 * depth, 32 terms at a time. So each number of x and of the weights is needed by one warp only, and goes from global
 * memory straight to its registers. The warps' sums then meet in shared memory.
 *
 * An RMS norm needs no pass of its own, since (x * scale * gain + shift) W' = scale * (x * gain) W' + shift W'. The
 * squares for the scale are summed on the way, and the shift rides along as the tile's last row.
 *
 * The depth is a multiple of 8, and every row of x, of the weights and of the norm starts on a multiple of 16 bytes.
 */

enum { THIN_WARPS = THIN_THREADS / WARP, THIN_STEP = THIN_WARPS * 32 };

/* Where a tile's rows of x and of the weights start. They are in shared memory, and volatile so that they stay there:
 * the largest tile has no registers to spare. Past an edge the last row stands in, whose results are never stored. */
template <int ROWS, int COLS> struct thin_operands {
    const char *volatile x[ROWS];
    const bfloat *volatile weights[COLS];

    __device__ void locate(PARAMETERS, const bfloat *matrix, int first_row, int rows)
    {
        if (THREAD < ROWS) {
            bool is_shift = THREAD == ROWS - 1 && a.in[SLOT_X_SHIFT].cols;
            x[THREAD] = (is_shift ? TYPED_INPUT(SLOT_X_SHIFT, 0) : TYPED_INPUT(0, first_row + min(THREAD, rows - 1))).start;
        }
        if (THREAD < COLS) { /* a quad pair is the eight columns of one product on the tensor cores */
            quad_pair at = quad_pair_at(a, (GROUP_Y * COLS + THREAD) / 8);
            int col = (THREAD % 8 < 4 ? at.first : at.second) + THREAD % 4;
            weights[THREAD] = matrix + min(col, product_cols(a) - 1) * a.in[0].cols;
        }
        BARRIER();
    }
};

/* The two kinds of x. A lane has the tile's rows LANE_ROW + 8i, and takes eight terms of each at a time. */
template <int ROW_TILES> struct narrow_x {
    __device__ void move_to(PARAMETERS, int) {}

    __device__ uint4 load(const gpu_arguments &, const char *row, int, int term, bool)
    {
        return __ldg((const uint4 *)((const bfloat *)row + term));
    }

    __device__ void share_squares(float *) {}
};

template <int ROW_TILES> struct wide_x {
    enum { OWN_ROWS = 2 * ROW_TILES };

    float squares[OWN_ROWS] = {};
    float4 low_gain = same_four(1.0f), high_gain = same_four(1.0f);

    __device__ void move_to(PARAMETERS, int term)
    {
        if (!a.in[SLOT_X_GAIN].cols)
            return;
        const float4 *gain = (const float4 *)(INPUT(SLOT_X_GAIN).values + term);
        low_gain = __ldg(gain);
        high_gain = __ldg(gain + 1);
    }

    __device__ uint4 load(const gpu_arguments &a, const char *row, int i, int term, bool exists)
    {
        const float4 *at = (const float4 *)((const float *)row + term);
        float4 low = __ldg(at), high = __ldg(at + 1);
        squares[i] = exists ? add_squares(add_squares(squares[i], low), high) : squares[i];
        bool is_shift = i == OWN_ROWS - 1 && LANE_ROW == 7 && a.in[SLOT_X_SHIFT].cols;
        return is_shift ? eight_bfloats(low, high) : eight_bfloats(low * low_gain, high * high_gain);
    }

    __device__ void share_squares(float *by_row)
    {
        UNROLL for (int i = 0; i < OWN_ROWS; i++) {
            squares[i] += __shfl_xor_sync(~0u, squares[i], 1);
            squares[i] += __shfl_xor_sync(~0u, squares[i], 2);
            if (LANE_QUARTER == 0)
                by_row[i * 8 + LANE_ROW] = squares[i];
        }
    }
};

/* Where the warps' sums meet. The paddings spread a column over the banks. */
template <int ROW_TILES, int PAIRS> struct thin_sums {
    enum { ROWS = 16 * ROW_TILES, COLS = 8 * PAIRS, ROUND = 2 * THIN_THREADS / COLS };

    float2 shares[THIN_WARPS][ROUND][COLS / 2 + 4]; /* there is room for only some rows at a time */
    float4 totals[ROWS][COLS / 4 + 1];
    float squares[THIN_WARPS][ROWS];

    __device__ void add_up(const float (&sums)[ROW_TILES][PAIRS][4])
    {
        int row = THREAD / (COLS / 2), col = THREAD % (COLS / 2);
        UNROLL for (int first = 0; first < ROWS; first += ROUND) {
            UNROLL for (int i = first / 8; i < (first + ROUND) / 8; i++)
                UNROLL for (int j = 0; j < PAIRS; j++)
                    shares[WARP_INDEX][i * 8 - first + LANE_ROW][j * 4 + LANE_QUARTER] =
                        make_float2(sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]);
            BARRIER();
            float2 total = make_float2(0.0f, 0.0f);
            UNROLL for (int warp = 0; warp < THIN_WARPS; warp++) {
                total.x += shares[warp][row][col].x;
                total.y += shares[warp][row][col].y;
            }
            ((float2 *)totals[first + row])[col] = total;
            BARRIER();
        }
    }

    __device__ float4 result(const gpu_arguments &a, int row, int quad) const
    {
        if (!a.attr.normed)
            return totals[row][quad];
        float sum = 0.0f;
        UNROLL for (int warp = 0; warp < THIN_WARPS; warp++)
            sum += squares[warp][row];
        float4 shift = a.in[SLOT_X_SHIFT].cols ? totals[ROWS - 1][quad] : same_four(0.0f);
        return totals[row][quad] * scale_for_squares(sum, a.in[0].cols, a.attr.epsilon) + shift;
    }
};

/* A warp loads for STEPS of its turns at once, so that enough is on its way to hide the memory's latency. */
template <int ROW_TILES, int PAIRS, int STEPS, class X>
FUNCTION void multiply_own_terms(PARAMETERS, const thin_operands<16 * ROW_TILES, 8 * PAIRS> &starts, X &x,
                                 float (&sums)[ROW_TILES][PAIRS][4])
{
    int depth = a.in[0].cols;
    _Pragma("unroll 1") for (int first = WARP_INDEX * 32; first < depth; first += STEPS * THIN_STEP) {
        uint4 right[STEPS][PAIRS];
        UNROLL for (int step = 0; step < STEPS; step++) {
            int term = first + step * THIN_STEP + LANE_QUARTER * 8;
            UNROLL for (int j = 0; j < PAIRS; j++) {
                const uint4 *at = (const uint4 *)(starts.weights[j * 8 + LANE_ROW] + term);
                right[step][j] = term < depth ? __ldg(at) : make_uint4(0, 0, 0, 0);
            }
        }
        UNROLL for (int step = 0; step < STEPS; step++) {
            int term = first + step * THIN_STEP + LANE_QUARTER * 8;
            int safe = min(term, depth - 8); /* past the end, the last terms of x meet those zeros */
            x.move_to(work, constants, a, safe);
            UNROLL for (int i = 0; i < ROW_TILES; i++) {
                uint4 upper = x.load(a, starts.x[i * 16 + LANE_ROW], 2 * i, safe, term < depth);
                uint4 lower = x.load(a, starts.x[i * 16 + LANE_ROW + 8], 2 * i + 1, safe, term < depth);
                UNROLL for (int j = 0; j < PAIRS; j++)
                    multiply_tiles(sums[i][j], upper, lower, right[step][j]);
            }
        }
    }
}

template <int ROW_TILES, int PAIRS, int STEPS, class X> FUNCTION void thin_linear(PARAMETERS, const bfloat *weights)
{
    SHARED thin_operands<16 * ROW_TILES, 8 * PAIRS> starts;
    SHARED thin_sums<ROW_TILES, PAIRS> block;
    int room = 16 * ROW_TILES - (a.in[SLOT_X_SHIFT].cols ? 1 : 0);
    int first_row = GROUP_X * room, rows = min(room, OUTPUT_ROWS - first_row);
    if (rows <= 0)
        return;
    starts.locate(work, constants, a, weights, first_row, rows);

    X x;
    float sums[ROW_TILES][PAIRS][4] = {};
    multiply_own_terms<ROW_TILES, PAIRS, STEPS>(work, constants, a, starts, x, sums);
    x.share_squares(block.squares[WARP_INDEX]);
    block.add_up(sums);

    int pair = THREAD % PAIRS;
    quad_pair at = quad_pair_at(a, GROUP_Y * PAIRS + pair);
    _Pragma("unroll 1") for (int row = THREAD / PAIRS; row < rows && at.first_count > 0; row += THIN_THREADS / PAIRS)
        finish_pair(work, constants, a, first_row + row, at, block.result(a, row, 2 * pair),
                    block.result(a, row, 2 * pair + 1));
}

#define THIN_KERNEL(name, ROW_TILES, PAIRS, STEPS, X)                                  \
    KERNEL __launch_bounds__(THIN_THREADS, 1) name(PARAMETERS, const bfloat *weights)  \
    {                                                                                  \
        thin_linear<ROW_TILES, PAIRS, STEPS, X<ROW_TILES>>(work, constants, a, weights); \
    }

/* As THIN_TILES in route.c. */
THIN_KERNEL(pirun_thin_32x16, 2, 2, 4, narrow_x)
THIN_KERNEL(pirun_thin_32x16_wide, 2, 2, 2, wide_x)
THIN_KERNEL(pirun_thin_64x32, 4, 4, 2, narrow_x)
THIN_KERNEL(pirun_thin_64x32_wide, 4, 4, 1, wide_x)
THIN_KERNEL(pirun_thin_64x64, 4, 8, 1, narrow_x)
THIN_KERNEL(pirun_thin_64x64_wide, 4, 8, 1, wide_x)
