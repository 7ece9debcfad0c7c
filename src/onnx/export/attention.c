/* Query heads that share a K/V head are stacked as further rows, so keys and values are never repeated. Neighbouring
 * segments that are alike, such as cameras, go through together. No tensor has more than four axes.
 *
 * The shapes also keep clear of two faults in the attention that OpenVINO 2026.5 fuses in bfloat16:
 * - Where it takes in the transposition of heads and rows, it is wrong if there are as many of each. So the products
 *   have three axes, and a Reshape stands between them and the Transpose.
 * - It reads past the end of a mask that is broadcast over the rows. So masks are added in four axes, which it does not
 *   fuse.
 */
#include "onnx/export/attention.h"

#include "graph/segment.h"

#include <math.h>

/* Added to the score of a hidden key, whose weight then becomes 0. It is exact in both 16-bit types, and fits float16
 * even twice over. */
#define HIDDEN_SCORE (-16384.0F)

/* Segments that are alike, and follow one another in every operand. */
typedef struct {
    onnx_builder *b;
    const node *node;
    const onnx_value *operands;
    const int *variables;
    int head_size, kv_heads, group;
    segment first;
    int count;
} run;

static int rows_of(const run *r, int slot)
{
    return extent_value(r->node->in[slot]->rows, r->variables);
}

static int keys_of(const run *r)
{
    return r->first.past_keys + r->first.own_keys;
}

/* The run's rows of an operand, which has `each` for every segment: [requests x segments, each, kv_heads, width]. */
static onnx_value rows_in(const run *r, int slot, int first, int each)
{
    onnx_value x = r->operands[slot];
    int rows = rows_of(r, slot), cols = r->node->in[slot]->cols;
    if (r->count * each != rows)
        x = onnx_slice(r->b, onnx_by_request(r->b, x, rows, cols), 1, first, r->count * each);
    return onnx_reshape(r->b, x, SHAPE(-1, each, r->kv_heads, cols / r->kv_heads));
}

static onnx_value past_and_own(const run *r, int past_slot, int own_slot)
{
    onnx_value own = rows_in(r, own_slot, r->first.first_own, r->first.own_keys);
    if (r->first.past_keys == 0)
        return own;
    onnx_value past = rows_in(r, past_slot, r->first.first_past, r->first.past_keys);
    return onnx_concat(r->b, past, own, 1);
}

/* Swaps rows and heads, either way. */
static onnx_value swap_heads(const run *r, onnx_value x)
{
    return r->kv_heads == 1 ? x : onnx_transpose(r->b, x, SHAPE(0, 2, 1, 3));
}

/* A matrix for each K/V head of each segment of each request. */
static onnx_value by_head(const run *r, onnx_value x, int rows)
{
    return onnx_reshape(r->b, swap_heads(r, x), SHAPE(-1, rows, r->head_size));
}

/* [requests, 1, 1, keys]. The mask covers only the leading keys. */
static onnx_value mask_scores(const run *r)
{
    onnx_builder *b = r->b;
    int keys = keys_of(r), covered = rows_of(r, ATTENTION_MASK);
    onnx_value shown = onnx_reshape(b, r->operands[ATTENTION_MASK], SHAPE(-1, 1, 1, covered));
    /* Not (1 - shown) * HIDDEN_SCORE. OpenVINO multiplies that out, and rounds only one of the two terms. */
    onnx_value is_shown = onnx_op(b, "Greater", shown, onnx_scalar(b, 0.5F));
    onnx_value scores = onnx_op(b, "Where", is_shown, onnx_scalar(b, 0), onnx_scalar(b, HIDDEN_SCORE));
    return keys < covered ? onnx_slice(b, scores, 3, 0, keys) : onnx_pad(b, scores, 4, 3, 0, keys - covered);
}

/* [stacked queries, keys] */
static onnx_value causal_scores(const run *r)
{
    int rows = r->first.queries * r->group, keys = keys_of(r);
    float *scores = onnx_alloc(r->b, (size_t)rows * (size_t)keys, sizeof *scores);
    if (!scores)
        return "";
    for (int row = 0; row < rows; row++)
        for (int key = r->first.past_keys + row / r->group + 1; key < keys; key++)
            scores[(size_t)row * (size_t)keys + (size_t)key] = HIDDEN_SCORE;
    return onnx_constant(r->b, "causal_scores", ONNX_FLOAT, SHAPE(rows, keys), scores);
}

static onnx_value weights_from(const run *r, onnx_value scores)
{
    onnx_builder *b = r->b;
    if (!r->operands[ATTENTION_MASK] && !r->node->attr.causal)
        return onnx_op(b, "Softmax", scores);
    int rows = r->first.queries * r->group, keys = keys_of(r);
    scores = onnx_reshape(b, scores, SHAPE(-1, (int64_t)r->count * r->kv_heads, rows, keys));
    if (r->operands[ATTENTION_MASK])
        scores = onnx_op(b, "Add", scores, mask_scores(r));
    if (r->node->attr.causal)
        scores = onnx_op(b, "Add", scores, causal_scores(r));
    return onnx_reshape(b, onnx_op(b, "Softmax", scores), SHAPE(-1, rows, keys));
}

/* [requests, the run's queries, cols] */
static onnx_value attend(const run *r)
{
    onnx_builder *b = r->b;
    int queries = r->first.queries, keys = keys_of(r);
    onnx_value q = by_head(r, rows_in(r, ATTENTION_Q, r->first.first_query, queries), queries * r->group);
    onnx_value k = by_head(r, past_and_own(r, ATTENTION_PAST_K, ATTENTION_K), keys);
    onnx_value v = by_head(r, past_and_own(r, ATTENTION_PAST_V, ATTENTION_V), keys);

    q = onnx_op(b, "Mul", q, onnx_scalar(b, 1 / sqrtf((float)r->head_size)));
    onnx_value scores = onnx_op(b, "MatMul", q, onnx_transpose(b, k, SHAPE(0, 2, 1)));
    onnx_value mixed = onnx_op(b, "MatMul", weights_from(r, scores), v);

    if (r->kv_heads > 1)
        mixed =
            swap_heads(r, onnx_reshape(b, mixed, SHAPE(-1, r->kv_heads, queries, (int64_t)r->group * r->head_size)));
    return onnx_by_request(b, mixed, r->count * queries, r->node->cols);
}

static segment segment_at(const node *table, int index)
{
    return segment_read(table->data + (size_t)index * SEGMENT_COLS);
}

static int count_alike(const node *table, int first)
{
    int end = first + 1;
    for (; end < table->rows.fixed; end++) {
        segment last = segment_at(table, end - 1), next = segment_at(table, end);
        segment alike = segment_after(last, last.queries, last.past_keys, last.own_keys);
        if (memcmp(&next, &alike, sizeof next) != 0)
            break;
    }
    return end - first;
}

onnx_value onnx_attention(onnx_builder *b, const node *n, const onnx_value *operands, const int *variables)
{
    const node *table = n->in[ATTENTION_SEGMENTS];
    int kv_cols = n->in[ATTENTION_K]->cols;
    run r = {b, n, operands, variables, n->attr.head_size, kv_cols / n->attr.head_size, n->cols / kv_cols};
    onnx_value all = NULL;
    for (int index = 0; index < table->rows.fixed; index += r.count) {
        r.first = segment_at(table, index);
        r.count = count_alike(table, index);
        onnx_value rows = attend(&r);
        all = all ? onnx_concat(b, all, rows, 1) : rows;
    }
    return onnx_flatten(b, all, n->cols);
}
