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

static void read_row(const operand *x, int row, float *into)
{
    dtype_widen(x->type, typed_row(x, row), (size_t)x->cols, into);
}

/* In place. `gain_slot` is followed by the shift's. */
static void normalize(const cpu_call *call, int row, int gain_slot, float *x)
{
    const float *gain = repeated_row(&call->in[gain_slot], row), *shift = repeated_row(&call->in[gain_slot + 1], row);
    int cols = call->in[0].cols;
    double mean = 0, variance = 0;
    for (int i = 0; call->node->op == OP_LAYER_NORM && i < cols; i++)
        mean += (double)x[i] / cols;
    for (int i = 0; i < cols; i++)
        variance += (x[i] - mean) * (x[i] - mean) / cols;
    double deviation = sqrt(variance + call->node->attr.epsilon);
    for (int i = 0; i < cols; i++)
        x[i] = (float)((x[i] - mean) / deviation) * (gain ? gain[i] : 1) + (shift ? shift[i] : 0);
}

/* In place. */
static void rotate(const operand *angles, int row, int cols, float *x)
{
    int half = angles->cols / 2;
    const float *cosines = row_at(angles, row), *sines = cosines + half;
    for (int head = 0; head < cols; head += 2 * half) {
        for (int i = 0; i < half; i++) {
            float a = x[head + i], b = x[head + half + i];
            x[head + i] = a * cosines[i] - b * sines[i];
            x[head + half + i] = b * cosines[i] + a * sines[i];
        }
    }
}

static float weighted_sum(const cpu_call *call, const float *x, int output)
{
    const matrix *m = call->node->weights;
    double sum = 0;
    for (size_t k = 0; k < (size_t)m->cols; k++)
        sum += (double)x[k] * dtype_load(m->type, call->weights, (size_t)output * (size_t)m->cols + k);
    return (float)sum;
}

static void linear_row(const cpu_call *call, int row, float *out, float *x)
{
    const node_attributes *attr = &call->node->attr;
    const float *bias = repeated_row(&call->in[LINEAR_BIAS], row);
    const float *gain = repeated_row(&call->in[LINEAR_GAIN], row);
    const float *residual = repeated_row(&call->in[LINEAR_RESIDUAL], row);
    read_row(&call->in[0], row, x);
    if (attr->normed)
        normalize(call, row, LINEAR_NORM_GAIN, x);
    for (int i = 0; i < call->out.cols; i++) {
        float y = weighted_sum(call, x, i) + (bias ? bias[i] : 0);
        if (attr->activation != ACTIVATION_NONE)
            y = attr->activation == ACTIVATION_GELU ? gelu(y) : silu(y);
        if (attr->gated)
            y *= weighted_sum(call, x, call->out.cols + i);
        out[i] = y * (gain ? gain[i] : 1) + (residual ? residual[i] : 0);
    }
    if (attr->rotated_cols > 0)
        rotate(&call->in[LINEAR_ANGLES], row, attr->rotated_cols, out);
}

static void norm_row(const cpu_call *call, int row, float *out)
{
    read_row(&call->in[0], row, out);
    normalize(call, row, NORM_GAIN, out);
}

static void rope_row(const cpu_call *call, int row, float *out)
{
    read_row(&call->in[0], row, out);
    rotate(&call->in[1], row, call->out.cols, out);
}

static segment segment_of_row(const cpu_call *call, int row)
{
    segment s = {0};
    for (int i = 0; row >= s.first_query + s.queries; i++)
        s = segment_read(row_at(&call->in[ATTENTION_SEGMENTS], i));
    return s;
}

/* A row of an operand in either type. */
typedef struct {
    const void *values;
    dtype type;
} any_row;

static any_row any_row_at(const operand *x, int row)
{
    return (any_row){typed_row(x, row), x->type};
}

static float value_at(any_row row, int col)
{
    return dtype_load(row.type, row.values, (size_t)col);
}

/* The row of K or V for a segment's `key`th key. */
static any_row key_row(const cpu_call *call, int own_slot, int past_slot, const segment *s, int key)
{
    if (key < s->past_keys)
        return any_row_at(&call->in[past_slot], s->first_past + key);
    return any_row_at(&call->in[own_slot], s->first_own + key - s->past_keys);
}

static void attention_head(const cpu_call *call, int row, int head, float *out, float *scores)
{
    const operand *mask = &call->in[ATTENTION_MASK];
    segment s = segment_of_row(call, row);
    int size = call->node->attr.head_size;
    int kv_col = head / (call->out.cols / call->in[ATTENTION_K].cols) * size;
    int keys = s.past_keys + (call->node->attr.causal ? row - s.first_query + 1 : s.own_keys);
    any_row q = any_row_at(&call->in[ATTENTION_Q], row);
    float largest = -INFINITY;
    for (int key = 0; key < keys; key++) {
        any_row k = key_row(call, ATTENTION_K, ATTENTION_PAST_K, &s, key);
        double sum = 0;
        for (int i = 0; i < size; i++)
            sum += (double)value_at(q, head * size + i) * value_at(k, kv_col + i);
        scores[key] = key < mask->rows && *row_at(mask, key) == 0 ? -INFINITY : (float)(sum / sqrt(size));
        largest = fmaxf(largest, scores[key]);
    }
    double total = 0;
    for (int key = 0; key < keys; key++)
        total += scores[key] = expf(scores[key] - largest);
    memset(out, 0, (size_t)size * sizeof *out);
    for (int key = 0; key < keys; key++) {
        any_row v = key_row(call, ATTENTION_V, ATTENTION_PAST_V, &s, key);
        float weight = (float)(scores[key] / total);
        for (int i = 0; i < size; i++)
            out[i] += weight * value_at(v, kv_col + i);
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
        read_row(table, (int)row_at(indices, row)[i], out);
}

static void concat_row(const cpu_call *call, int row, float *out)
{
    const operand *first = &call->in[0], *second = &call->in[1];
    if (row < first->rows)
        read_row(first, row, out);
    else
        read_row(second, row - first->rows, out);
}

static void elementwise_row(const cpu_call *call, int row, float *out)
{
    const float *x = row_at(&call->in[0], row), *y = repeated_row(&call->in[1], row);
    opcode op = call->node->op;
    for (int i = 0; i < call->out.cols; i++)
        out[i] = y ? (op == OP_ADD ? x[i] + y[i] : x[i] * y[i]) : op == OP_GELU ? gelu(x[i]) : silu(x[i]);
}

static void compute_row(const cpu_call *call, int row, float *out, float *spare)
{
    switch (call->node->op) {
    case OP_GATHER: gather_row(call, row, out); break;
    case OP_CONCAT: concat_row(call, row, out); break;
    case OP_LINEAR: linear_row(call, row, out, spare); break;
    case OP_LAYER_NORM:
    case OP_RMS_NORM: norm_row(call, row, out); break;
    case OP_ROPE: rope_row(call, row, out); break;
    case OP_ATTENTION: attention_row(call, row, out, spare); break;
    default: elementwise_row(call, row, out);
    }
}

/* For a linear's row of x, or attention's scores. */
static size_t spare_floats(const node *n)
{
    return (size_t)(n->op == OP_LINEAR ? n->in[0]->cols : n->attr.most_keys);
}

/* Each worker has those, and room for a row that is still to be narrowed. */
static size_t worker_floats(const node *n)
{
    return spare_floats(n) + (n->attr.type == DTYPE_F32 ? 0 : (size_t)n->cols);
}

static void run_row(const void *job, int row, int worker)
{
    const cpu_call *call = job;
    const node *n = call->node;
    bool narrow = call->out.type != DTYPE_F32;
    float *spare = (float *)call->scratch + (size_t)worker * worker_floats(n);
    float *out = narrow ? spare + spare_floats(n) : row_at(&call->out, row);
    compute_row(call, row, out, spare);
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
