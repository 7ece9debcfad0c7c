/* Row kernels that write bfloat16, and the widening of weights. GROUP_X is the row.
 *
 * Those with the parameter `narrow` write there, densely: into a value, or into scratch memory for cuBLASLt. */

#define OWN_QUAD (GROUP_Y * GPU_CHUNK + THREAD * 4) /* its first column */

enum { HELD_QUADS = NARROW_NORM_MAX_COLS / GPU_MAX_THREADS / 4 };

#define EACH_HELD(i, col) UNROLL for (int i = 0, col = THREAD * 4; i < HELD_QUADS; i++, col += THREADS * 4)

/* Either norm. A thread reads all its columns before it writes any, so that its loads overlap. */
KERNEL pirun_narrow_norm(PARAMETERS, bfloat *narrow, int centered)
{
    SHARED float shares[GPU_MAX_THREADS + GPU_MIN_THREADS];
    if (GROUP_X >= OUTPUT_ROWS)
        return;
    int cols = a.out.cols;
    float4 x[HELD_QUADS], gain[HELD_QUADS], shift[HELD_QUADS];
    EACH_HELD (i, col) {
        x[i] = load_quad(row_at(INPUT(0), GROUP_X), col, cols - col);
        gain[i] = OPTIONAL_QUAD(SLOT_NORM_GAIN, GROUP_X, col, cols - col, 1.0f);
        shift[i] = OPTIONAL_QUAD(SLOT_NORM_SHIFT, GROUP_X, col, cols - col, 0.0f);
    }

    float sum = 0.0f, squares = 0.0f;
    EACH_HELD (i, col)
        sum += sum_of(x[i]);
    float mean = centered ? group_sum(sum, shares) / (float)cols : 0.0f;
    EACH_HELD (i, col) {
        x[i] = first_of(x[i] - same_four(mean), cols - col);
        squares = add_squares(squares, x[i]);
    }
    float scale = norm_scale(squares, cols, a.attr.epsilon, shares);
    EACH_HELD (i, col)
        store_quad(typed_row_at(narrow, cols, true, GROUP_X), col, cols - col, x[i] * scale * gain[i] + shift[i]);
}

/* Copies a value of either type, and after it a second one if there is one. */
KERNEL pirun_narrow_concat(PARAMETERS, bfloat *narrow)
{
    if (GROUP_X >= OUTPUT_ROWS)
        return;
    int first_rows = INPUT(0).rows, count = a.out.cols - OWN_QUAD;
    typed_row from = GROUP_X < first_rows ? TYPED_INPUT(0, GROUP_X) : TYPED_INPUT(1, GROUP_X - first_rows);
    store_quad(typed_row_at(narrow, a.out.cols, true, GROUP_X), OWN_QUAD, count, load_quad(from, OWN_QUAD, count));
}

/* GROUP_Z is the place among the rows that are put side by side. */
KERNEL pirun_narrow_gather(PARAMETERS, bfloat *narrow)
{
    if (GROUP_X >= OUTPUT_ROWS)
        return;
    operand table = INPUT(0);
    int index = max(0, min((int)row_at(INPUT(1), GROUP_X)[GROUP_Z], table.rows - 1)); /* as in pirun_gather */
    int count = table.cols - OWN_QUAD;
    store_quad(typed_row_at(narrow, a.out.cols, true, GROUP_X), GROUP_Z * table.cols + OWN_QUAD, count,
               load_quad(TYPED_INPUT(0, index), OWN_QUAD, count));
}

FUNCTION float4 widen_four(unsigned low, unsigned high, int is_half)
{
    if (is_half)
        return make_float4(from_half(low), from_half(low >> 16), from_half(high), from_half(high >> 16));
    return four_floats(make_uint2(low, high));
}

/* For a float32 product with 16-bit weights. Both sides have room for whole runs of WIDEN_RUN. */
KERNEL pirun_widen(const uint4 *__restrict__ from, float4 *__restrict__ to, int runs, int is_half)
{
    int run = GROUP_X * THREADS + THREAD;
    if (run >= runs)
        return;
    uint4 stored = from[run];
    to[2 * run] = widen_four(stored.x, stored.y, is_half);
    to[2 * run + 1] = widen_four(stored.z, stored.w, is_half);
}
