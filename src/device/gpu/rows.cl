/* The kernels that work on one row at a time. GROUP_X is the row, and GROUP_Y a chunk of its columns.
 *
 * Defining SELECTED and WITH_pirun_rope builds that kernel alone, so a compiler that fails on one still gives the rest.
 */

/* A group past the last row has no columns, but still meets its barriers: PoCL miscompiles a return before them. */
#define EACH_IN_ROW(i) for (int i = THREAD, end = GROUP_X < OUTPUT_ROWS ? a.out.cols : 0; i < end; i += THREADS)
#define EACH_IN_CHUNK(i) \
    for (int i = GROUP_Y * GPU_CHUNK + THREAD; i < min(a.out.cols, (GROUP_Y + 1) * GPU_CHUNK); i += THREADS)

/* Two levels need two barriers, where a tree needs eight. They use separate memory, so calls may follow each other. */
FUNCTION float group_sum(float value, LOCAL float *shares)
{
    LOCAL float *subtotals = shares + GPU_MAX_THREADS;
    shares[THREAD] = value;
    BARRIER();
    if (THREAD < GPU_MIN_THREADS) {
        float subtotal = 0.0f;
        for (int i = THREAD; i < THREADS; i += GPU_MIN_THREADS)
            subtotal += shares[i];
        subtotals[THREAD] = subtotal;
    }
    BARRIER();
    float total = 0.0f;
    for (int i = 0; i < GPU_MIN_THREADS; i++)
        total += subtotals[i];
    return total;
}

FUNCTION float scale_for_squares(float sum, int cols, float epsilon)
{
    return 1.0f / sqrt(sum / (float)cols + epsilon) + 0.0f * sum; /* NaN if the sum overflowed, not a row of zeros */
}

/* `squares` is this thread's share of the row's. */
FUNCTION float norm_scale(float squares, int cols, float epsilon, LOCAL float *shares)
{
    return scale_for_squares(group_sum(squares, shares), cols, epsilon);
}

FUNCTION void scale_row(PARAMETERS, float mean, LOCAL float *shares)
{
    GLOBAL const float *x = row_at(INPUT(0), GROUP_X);
    float squares = 0.0f;
    EACH_IN_ROW (i)
        squares += (x[i] - mean) * (x[i] - mean);
    float scale = norm_scale(squares, a.out.cols, a.attr.epsilon, shares);

    GLOBAL const float *gain = repeated_row(INPUT(1), GROUP_X), *shift = repeated_row(INPUT(2), GROUP_X);
    EACH_IN_ROW (i)
        OUTPUT_ROW(GROUP_X)[i] =
            (x[i] - mean) * scale * (a.in[1].cols ? gain[i] : 1.0f) + (a.in[2].cols ? shift[i] : 0.0f);
}

#if !defined SELECTED || defined WITH_pirun_rms_norm
KERNEL pirun_rms_norm(PARAMETERS)
{
    SHARED float shares[GPU_MAX_THREADS + GPU_MIN_THREADS];
    scale_row(work, constants, a, 0.0f, shares);
}
#endif

#if !defined SELECTED || defined WITH_pirun_layer_norm
KERNEL pirun_layer_norm(PARAMETERS)
{
    SHARED float shares[GPU_MAX_THREADS + GPU_MIN_THREADS];
    GLOBAL const float *x = row_at(INPUT(0), GROUP_X);
    float sum = 0.0f;
    EACH_IN_ROW (i)
        sum += x[i];
    scale_row(work, constants, a, group_sum(sum, shares) / (float)a.out.cols, shares);
}
#endif

#if !defined SELECTED || defined WITH_pirun_rope
KERNEL pirun_rope(PARAMETERS)
{
    if (GROUP_X >= OUTPUT_ROWS)
        return;
    int head = a.in[1].cols, pairs = head / 2;
    GLOBAL const float *x = row_at(INPUT(0), GROUP_X), *cosines = row_at(INPUT(1), GROUP_X), *sines = cosines + pairs;
    EACH_IN_CHUNK (i) {
        int place = i % head, pair = place < pairs ? place : place - pairs;
        float partner = place < pairs ? -x[i + pairs] : x[i - pairs];
        OUTPUT_ROW(GROUP_X)[i] = x[i] * cosines[pair] + partner * sines[pair];
    }
}
#endif

FUNCTION void copy_chunk(GLOBAL float *work, const gpu_arguments a, GLOBAL const float *from)
{
    EACH_IN_CHUNK (i)
        OUTPUT_ROW(GROUP_X)[i] = from[i];
}

#if !defined SELECTED || defined WITH_pirun_gather
KERNEL pirun_gather(PARAMETERS)
{
    if (GROUP_X >= OUTPUT_ROWS)
        return;
    operand table = INPUT(0);
    GLOBAL const float *indices = row_at(INPUT(1), GROUP_X);
    EACH_IN_CHUNK (i) {
        int index = max(0, min((int)indices[i / table.cols], table.rows - 1)); /* a stray read can take a GPU down */
        OUTPUT_ROW(GROUP_X)[i] = row_at(table, index)[i % table.cols];
    }
}
#endif

#if !defined SELECTED || defined WITH_pirun_concat
KERNEL pirun_concat(PARAMETERS)
{
    operand first = INPUT(0);
    if (GROUP_X < OUTPUT_ROWS)
        copy_chunk(work, a, GROUP_X < first.rows ? row_at(first, GROUP_X) : row_at(INPUT(1), GROUP_X - first.rows));
}
#endif

#define ELEMENTWISE(name, result)                                                                \
    KERNEL name(PARAMETERS)                                                                      \
    {                                                                                            \
        if (GROUP_X >= OUTPUT_ROWS)                                                              \
            return;                                                                              \
        GLOBAL const float *x = row_at(INPUT(0), GROUP_X), *y = repeated_row(INPUT(1), GROUP_X); \
        (void)y;                                                                                 \
        EACH_IN_CHUNK (i)                                                                        \
            OUTPUT_ROW(GROUP_X)[i] = result;                                                     \
    }

#if !defined SELECTED || defined WITH_pirun_add
ELEMENTWISE(pirun_add, x[i] + y[i])
#endif
#if !defined SELECTED || defined WITH_pirun_mul
ELEMENTWISE(pirun_mul, x[i] * y[i])
#endif
#if !defined SELECTED || defined WITH_pirun_gelu
ELEMENTWISE(pirun_gelu, gelu_of(x[i]))
#endif
#if !defined SELECTED || defined WITH_pirun_silu
ELEMENTWISE(pirun_silu, silu_of(x[i]))
#endif
