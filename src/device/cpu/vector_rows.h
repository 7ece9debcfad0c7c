/* The row kernels, for any instruction set; see vector.h. */
#pragma once

#include <math.h>

KERNEL float row_mean(const float *x, int cols)
{
    vec sum = splat(0);
    for (int i = 0; i < cols; i += LANES)
        sum += load_some(x + i, cols - i);
    return lane_sum(sum) / (float)cols;
}

INLINE void normalize(const row_job *job, float mean)
{
    int cols = job->cols, whole = cols - cols % LANES;
    vec squares = splat(0);
    for (int i = 0; i < whole; i += LANES)
        squares = multiply_add(load(job->x + i) - mean, load(job->x + i) - mean, squares);
    float sum = lane_sum(squares);
    for (int i = whole; i < cols; i++)
        sum += (job->x[i] - mean) * (job->x[i] - mean);
    float scale = 1 / sqrtf(sum / (float)cols + job->attr->epsilon);
    scale += 0 * sum; /* NaN if the sum overflowed, not a row of zeros */
    for (int i = 0; i < cols; i += LANES) {
        vec y = (load_some(job->x + i, cols - i) - mean) * scale;
        y = job->second ? y * load_some(job->second + i, cols - i) : y;
        store_some(job->out + i, job->third ? y + load_some(job->third + i, cols - i) : y, cols - i);
    }
}

KERNEL void layer_norm_row(const row_job *job)
{
    normalize(job, row_mean(job->x, job->cols));
}

KERNEL void rms_norm_row(const row_job *job)
{
    normalize(job, 0);
}

KERNEL void rope_row(const row_job *job)
{
    int half = job->second_cols / 2;
    for (int i = 0; i < half; i += LANES) {
        vec cosine = load_some(job->second + i, half - i), sine = load_some(job->second + half + i, half - i);
        for (int at = i; at < job->cols; at += 2 * half) {
            vec a = load_some(job->x + at, half - i), b = load_some(job->x + at + half, half - i);
            store_some(job->out + at, a * cosine - b * sine, half - i);
            store_some(job->out + at + half, b * cosine + a * sine, half - i);
        }
    }
}

INLINE void elementwise(const row_job *job, opcode op)
{
    for (int i = 0, cols = job->cols; i < cols; i += LANES) {
        vec x = load_some(job->x + i, cols - i);
        if (op == OP_ADD || op == OP_MUL)
            x = op == OP_ADD ? x + load_some(job->second + i, cols - i) : x * load_some(job->second + i, cols - i);
        else
            x = op == OP_GELU ? gelu(x) : silu(x);
        store_some(job->out + i, x, cols - i);
    }
}

KERNEL void add_row(const row_job *job)
{
    elementwise(job, OP_ADD);
}

KERNEL void mul_row(const row_job *job)
{
    elementwise(job, OP_MUL);
}

KERNEL void gelu_row(const row_job *job)
{
    elementwise(job, OP_GELU);
}

KERNEL void silu_row(const row_job *job)
{
    elementwise(job, OP_SILU);
}

#define ROW_KERNELS                                                                                               \
    {                                                                                                             \
        [OP_LAYER_NORM] = layer_norm_row, [OP_RMS_NORM] = rms_norm_row, [OP_ROPE] = rope_row, [OP_ADD] = add_row, \
        [OP_MUL] = mul_row, [OP_GELU] = gelu_row, [OP_SILU] = silu_row                                            \
    }
