/* Every operation in the plainest loops. Other kernels are checked against these, and fall back on them. */
#include "device/cpu/kernels.h"

#include <math.h>

static float gelu(float x)
{
    return 0.5F * x * (1 + tanhf(0.7978845608028654F * (x + 0.044715F * x * x * x)));
}

static float silu(float x)
{
    return x / (1 + expf(-x));
}

static void *typed_row(const operand *x, int row)
{
    return (char *)x->data + (size_t)row * x->stride * dtype_size(x->type);
}

static float weighted_sum(const cpu_call *call, int row, int output)
{
    const matrix *m = call->node->weights;
    const void *x = typed_row(&call->in[0], row);
    dtype x_type = call->in[0].type;
    double sum = 0;
    for (size_t k = 0; k < (size_t)m->cols; k++)
        sum +=
            (double)dtype_load(x_type, x, k) * dtype_load(m->type, call->weights, (size_t)output * (size_t)m->cols + k);
    return (float)sum;
}

static void linear_row(const cpu_call *call, int row, float *out)
{
    const node_attributes *attr = &call->node->attr;
    const float *bias = repeated_row(&call->in[LINEAR_BIAS], row);
    const float *gain = repeated_row(&call->in[LINEAR_GAIN], row);
    const float *residual = repeated_row(&call->in[LINEAR_RESIDUAL], row);
    for (int i = 0; i < call->out.cols; i++) {
        float y = weighted_sum(call, row, i) + (bias ? bias[i] : 0);
        if (attr->activation != ACTIVATION_NONE)
            y = attr->activation == ACTIVATION_GELU ? gelu(y) : silu(y);
        if (attr->gated)
            y *= weighted_sum(call, row, call->out.cols + i);
        out[i] = y * (gain ? gain[i] : 1) + (residual ? residual[i] : 0);
    }
}

static void norm_row(const cpu_call *call, int row, float *out)
{
    const float *x = row_at(&call->in[0], row);
    const float *gain = repeated_row(&call->in[NORM_GAIN], row), *shift = repeated_row(&call->in[NORM_SHIFT], row);
    int cols = call->out.cols;
    double mean = 0, variance = 0;
    for (int i = 0; call->node->op == OP_LAYER_NORM && i < cols; i++)
        mean += (double)x[i] / cols;
    for (int i = 0; i < cols; i++)
        variance += (x[i] - mean) * (x[i] - mean) / cols;
    double deviation = sqrt(variance + call->node->attr.epsilon);
    for (int i = 0; i < cols; i++)
        out[i] = (float)((x[i] - mean) / deviation) * (gain ? gain[i] : 1) + (shift ? shift[i] : 0);
}

static void rope_row(const cpu_call *call, int row, float *out)
{
    int half = call->in[1].cols / 2;
    const float *x = row_at(&call->in[0], row), *cosines = row_at(&call->in[1], row), *sines = cosines + half;
    for (int head = 0; head < call->out.cols; head += 2 * half) {
        for (int i = 0; i < half; i++) {
            float a = x[head + i], b = x[head + half + i];
            out[head + i] = a * cosines[i] - b * sines[i];
            out[head + half + i] = b * cosines[i] + a * sines[i];
        }
    }
}

static segment segment_of_row(const cpu_call *call, int row)
{
    segment s = {0};
    for (int i = 0; row >= s.first_query + s.queries; i++)
        s = segment_read(row_at(&call->in[ATTENTION_SEGMENTS], i));
    return s;
}

/* The row of K or V for a segment's `key`th key. */
static const float *key_row(const cpu_call *call, int own_slot, int past_slot, const segment *s, int key)
{
    if (key < s->past_keys)
        return row_at(&call->in[past_slot], s->first_past + key);
    return row_at(&call->in[own_slot], s->first_own + key - s->past_keys);
}

static void attention_head(const cpu_call *call, int row, int head, float *out, float *scores)
{
    const operand *mask = &call->in[ATTENTION_MASK];
    segment s = segment_of_row(call, row);
    int size = call->node->attr.head_size;
    int kv_col = head / (call->out.cols / call->in[ATTENTION_K].cols) * size;
    int keys = s.past_keys + (call->node->attr.causal ? row - s.first_query + 1 : s.own_keys);
    const float *q = row_at(&call->in[ATTENTION_Q], row) + (size_t)head * (size_t)size;
    float largest = -INFINITY;
    for (int key = 0; key < keys; key++) {
        const float *k = key_row(call, ATTENTION_K, ATTENTION_PAST_K, &s, key) + kv_col;
        double sum = 0;
        for (int i = 0; i < size; i++)
            sum += (double)q[i] * k[i];
        scores[key] = key < mask->rows && *row_at(mask, key) == 0 ? -INFINITY : (float)(sum / sqrt(size));
        largest = fmaxf(largest, scores[key]);
    }
    double total = 0;
    for (int key = 0; key < keys; key++)
        total += scores[key] = expf(scores[key] - largest);
    memset(out, 0, (size_t)size * sizeof *out);
    for (int key = 0; key < keys; key++) {
        const float *v = key_row(call, ATTENTION_V, ATTENTION_PAST_V, &s, key) + kv_col;
        float weight = (float)(scores[key] / total);
        for (int i = 0; i < size; i++)
            out[i] += weight * v[i];
    }
}

static void attention_row(const cpu_call *call, int row, float *out, float *scores)
{
    int size = call->node->attr.head_size;
    for (int head = 0; head < call->out.cols / size; head++)
        attention_head(call, row, head, out + (size_t)head * (size_t)size, scores);
}

static void gather_row(const cpu_call *call, int row, float *out)
{
    const operand *table = &call->in[0], *indices = &call->in[1];
    for (int i = 0; i < indices->cols; i++, out += table->cols)
        memcpy(out, row_at(table, (int)row_at(indices, row)[i]), (size_t)table->cols * sizeof *out);
}

static void concat_row(const cpu_call *call, int row, float *out)
{
    const operand *first = &call->in[0], *second = &call->in[1];
    const float *from = row < first->rows ? row_at(first, row) : row_at(second, row - first->rows);
    memcpy(out, from, (size_t)call->out.cols * sizeof *out);
}

static void elementwise_row(const cpu_call *call, int row, float *out)
{
    const float *x = row_at(&call->in[0], row), *y = repeated_row(&call->in[1], row);
    opcode op = call->node->op;
    for (int i = 0; i < call->out.cols; i++)
        out[i] = y ? (op == OP_ADD ? x[i] + y[i] : x[i] * y[i]) : op == OP_GELU ? gelu(x[i]) : silu(x[i]);
}

static void compute_row(const cpu_call *call, int row, float *out, float *scores)
{
    switch (call->node->op) {
    case OP_GATHER: gather_row(call, row, out); break;
    case OP_CONCAT: concat_row(call, row, out); break;
    case OP_LINEAR: linear_row(call, row, out); break;
    case OP_LAYER_NORM:
    case OP_RMS_NORM: norm_row(call, row, out); break;
    case OP_ROPE: rope_row(call, row, out); break;
    case OP_ATTENTION: attention_row(call, row, out, scores); break;
    default: elementwise_row(call, row, out);
    }
}

/* Each worker has room for attention's scores, and for a row that is still to be narrowed. */
static size_t worker_floats(const node *n)
{
    return (size_t)n->attr.most_keys + (n->attr.type == DTYPE_F32 ? 0 : (size_t)n->cols);
}

static void run_row(const void *job, int row, int worker)
{
    const cpu_call *call = job;
    const node *n = call->node;
    bool narrow = call->out.type != DTYPE_F32;
    float *scores = (float *)call->scratch + (size_t)worker * worker_floats(n);
    float *out = narrow ? scores + n->attr.most_keys : row_at(&call->out, row);
    compute_row(call, row, out, scores);
    for (size_t i = 0; narrow && i < (size_t)n->cols; i++)
        dtype_store(call->out.type, typed_row(&call->out, row), i, out[i]);
}

void reference_run(const cpu_call *call)
{
    pool_run(call->threads, run_row, call, call->out.rows);
}

size_t reference_scratch(const launch *l, int threads)
{
    return (size_t)threads * worker_floats(l->node) * sizeof(float);
}
