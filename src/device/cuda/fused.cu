/* The kernels around cuBLASLt's products. GROUP_X is the row.
 *
 * `sums` is a product before its bias, activation, gain and residual, and is dense. These kernels can write their
 * value in bfloat16.
 *
 * A thread's columns are THREADS apart. It reads them all before it writes any, so that its loads overlap. */

#define EACH_HELD(j, i, count, first) \
    UNROLL for (int j = 0, i = (first) + THREAD; j < (count); j++, i += THREADS) if (i < a.out.cols)

enum { HELD_OF_CHUNK = GPU_CHUNK / GPU_MAX_THREADS, HELD_OF_ROW = FUSED_NORM_MAX_COLS / GPU_MAX_THREADS };

FUNCTION bfloat *narrow_row(float *work, const gpu_arguments &a, int row)
{
    return (bfloat *)(work + a.out.offset) + row * a.out.stride;
}

FUNCTION void store_result(float *work, const gpu_arguments &a, int row, int col, float value)
{
    if (a.attr.type == TYPE_BF16)
        narrow_row(work, a, row)[col] = to_bfloat(value);
    else
        OUTPUT_ROW(row)[col] = value;
}

/* An optional operand's share of the row. */
template <int COUNT>
FUNCTION void read_held(PARAMETERS, int slot, int first, float absent, float (&values)[COUNT])
{
    const float *row = repeated_row(INPUT(slot), GROUP_X);
    EACH_HELD (j, i, COUNT, first)
        values[j] = a.in[slot].cols ? row[i] : absent;
}

template <int COUNT> FUNCTION void finish_held(PARAMETERS, const float *sums, int first, float (&values)[COUNT])
{
    bool gated = a.attr.gated;
    const float *row = sums + (size_t)GROUP_X * a.out.cols * (gated ? 2 : 1);
    float bias[COUNT], gain[COUNT], residual[COUNT], up[COUNT];
    EACH_HELD (j, i, COUNT, first) {
        values[j] = row[i];
        up[j] = gated ? row[a.out.cols + i] : 1.0f;
    }
    read_held(work, constants, a, SLOT_BIAS, first, 0.0f, bias);
    read_held(work, constants, a, SLOT_GAIN, first, 1.0f, gain);
    read_held(work, constants, a, SLOT_RESIDUAL, first, 0.0f, residual);
    EACH_HELD (j, i, COUNT, first) {
        float y = activate(a.attr.activation, values[j] + bias[j]) * up[j];
        values[j] = fmaf(y, gain[j], residual[j]);
    }
}

KERNEL pirun_finish(PARAMETERS, const float *sums)
{
    if (GROUP_X >= OUTPUT_ROWS)
        return;
    float values[HELD_OF_CHUNK];
    finish_held(work, constants, a, sums, GROUP_Y * GPU_CHUNK, values);
    EACH_HELD (j, i, HELD_OF_CHUNK, GROUP_Y * GPU_CHUNK)
        store_result(work, a, GROUP_X, i, values[j]);
}

/* Either norm, adding up in the order of those in rows.cl. Given `sums`, it first finishes the linear that it reads. */
KERNEL pirun_fused_norm(PARAMETERS, int centered, const gpu_arguments linear, const float *sums)
{
    SHARED float shares[GPU_MAX_THREADS + GPU_MIN_THREADS];
    if (GROUP_X >= OUTPUT_ROWS)
        return;
    float x[HELD_OF_ROW], gain[HELD_OF_ROW], shift[HELD_OF_ROW], sum = 0.0f, squares = 0.0f;
    read_held(work, constants, a, SLOT_NORM_GAIN, 0, 1.0f, gain);
    read_held(work, constants, a, SLOT_NORM_SHIFT, 0, 0.0f, shift);
    if (sums)
        finish_held(work, constants, linear, sums, 0, x);
    else
        read_held(work, constants, a, 0, 0, 0.0f, x);
    EACH_HELD (j, i, HELD_OF_ROW, 0) {
        if (sums)
            store_result(work, linear, GROUP_X, i, x[j]);
        sum += x[j];
    }
    float mean = centered ? group_sum(sum, shares) / (float)a.out.cols : 0.0f;
    EACH_HELD (j, i, HELD_OF_ROW, 0)
        squares += (x[j] - mean) * (x[j] - mean);
    float scale = norm_scale(squares, a.out.cols, a.attr.epsilon, shares);
    EACH_HELD (j, i, HELD_OF_ROW, 0)
        store_result(work, a, GROUP_X, i, (x[j] - mean) * scale * gain[j] + shift[j]);
}

/* Queries and keys in one launch. Without the bound, a compiler could take more registers than such a block has. */
KERNEL __launch_bounds__(GPU_CHUNK) pirun_rope_pair(PARAMETERS, const gpu_arguments second)
{
    if (GROUP_Z == 0)
        rope_chunk(work, constants, a);
    else
        rope_chunk(work, constants, second);
}

/* For a bfloat16 product of a float32 value. Here `a.out` is that value too, and `narrow` is dense. */
KERNEL pirun_narrow(PARAMETERS, bfloat *narrow)
{
    if (GROUP_X >= OUTPUT_ROWS)
        return;
    float values[HELD_OF_CHUNK];
    read_held(work, constants, a, 0, GROUP_Y * GPU_CHUNK, 0.0f, values);
    EACH_HELD (j, i, HELD_OF_CHUNK, GROUP_Y * GPU_CHUNK)
        narrow[GROUP_X * a.out.cols + i] = to_bfloat(values[j]);
}

/* For a float32 product with 16-bit weights. */
KERNEL pirun_widen(const unsigned short *__restrict__ from, float *__restrict__ to, int count, int is_half)
{
    UNROLL for (int j = 0; j < WIDEN_CHUNK / GPU_MAX_THREADS; j++)
    {
        int i = GROUP_X * WIDEN_CHUNK + j * GPU_MAX_THREADS + THREAD;
        if (i < count)
            to[i] = is_half ? from_half(from[i]) : __uint_as_float((unsigned)from[i] << 16);
    }
}
