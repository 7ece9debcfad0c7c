/* Query heads that share a K/V head are stacked as further rows, so keys and values are never repeated. Neighbouring
 * segments that are alike, such as cameras, go through together. No tensor has more than four axes. */
#include "onnx/export/attention.h"

#include "graph/segment.h"

#include <math.h>

/* Added to the score of a hidden key. Its weight becomes 0, and the sum still fits float16, even twice over. */
#define HIDDEN_SCORE (-30000.0F)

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

/* With one segment and one K/V head, the operands are plain matrices. */
static bool is_flat(const run *r)
{
    return r->count == 1 && r->kv_heads == 1;
}

/* The run's rows of an operand, which has `each` for every segment: [count, each, kv_heads, width] unless it is flat.
 */
static onnx_value rows_in(const run *r, int slot, int first, int each)
{
    onnx_value x = r->operands[slot];
    if (r->count * each != rows_of(r, slot))
        x = onnx_slice(r->b, x, 0, first, r->count * each);
    int width = r->node->in[slot]->cols / r->kv_heads;
    return is_flat(r) ? x : onnx_reshape(r->b, x, SHAPE(r->count, each, r->kv_heads, width));
}

static onnx_value past_and_own(const run *r, int past_slot, int own_slot)
{
    onnx_value own = rows_in(r, own_slot, r->first.first_own, r->first.own_keys);
    if (r->first.past_keys == 0)
        return own;
    onnx_value past = rows_in(r, past_slot, r->first.first_past, r->first.past_keys);
    return onnx_concat(r->b, past, own, is_flat(r) ? 0 : 1);
}

/* Swaps rows and heads, either way. */
static onnx_value swap_heads(const run *r, onnx_value x)
{
    return is_flat(r) ? x : onnx_transpose(r->b, x, SHAPE(0, 2, 1, 3));
}

/* Reshapes the last two axes, after swap_heads. */
static onnx_value regroup(const run *r, onnx_value x, int rows, int cols)
{
    if (r->group == 1)
        return x;
    return onnx_reshape(r->b, x, is_flat(r) ? SHAPE(rows, cols) : SHAPE(r->count, r->kv_heads, rows, cols));
}

/* [1, keys]. The mask covers only the leading keys. */
static onnx_value mask_scores(const run *r)
{
    onnx_builder *b = r->b;
    int keys = keys_of(r), covered = rows_of(r, ATTENTION_MASK);
    onnx_value shown = onnx_reshape(b, r->operands[ATTENTION_MASK], SHAPE(1, covered));
    onnx_value hidden = onnx_op(b, "Sub", onnx_scalar(b, 1), shown);
    onnx_value scores = onnx_op(b, "Mul", hidden, onnx_scalar(b, HIDDEN_SCORE));
    if (keys <= covered)
        return keys == covered ? scores : onnx_slice(b, scores, 1, 0, keys);
    const float *zeros = onnx_alloc(b, (size_t)(keys - covered), sizeof *zeros);
    return zeros ? onnx_concat(b, scores, onnx_constant(b, NULL, ONNX_FLOAT, SHAPE(1, keys - covered), zeros), 1) : "";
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

static onnx_value attend(const run *r)
{
    onnx_builder *b = r->b;
    int queries = r->first.queries;
    onnx_value q = swap_heads(r, rows_in(r, ATTENTION_Q, r->first.first_query, queries));
    q = regroup(r, q, queries * r->group, r->head_size);
    onnx_value k = past_and_own(r, ATTENTION_PAST_K, ATTENTION_K);
    k = onnx_transpose(b, k, is_flat(r) ? SHAPE(1, 0) : SHAPE(0, 2, 3, 1));
    onnx_value v = swap_heads(r, past_and_own(r, ATTENTION_PAST_V, ATTENTION_V));

    q = onnx_op(b, "Mul", q, onnx_scalar(b, 1 / sqrtf((float)r->head_size)));
    onnx_value scores = onnx_op(b, "MatMul", q, k);
    if (r->operands[ATTENTION_MASK])
        scores = onnx_op(b, "Add", scores, mask_scores(r));
    if (r->node->attr.causal)
        scores = onnx_op(b, "Add", scores, causal_scores(r));
    onnx_value mixed = onnx_op(b, "MatMul", onnx_op(b, "Softmax", scores), v);

    mixed = swap_heads(r, regroup(r, mixed, queries, r->group * r->head_size));
    return is_flat(r) ? mixed : onnx_reshape(b, mixed, SHAPE(r->count * queries, r->node->cols));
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
        all = all ? onnx_concat(b, all, rows, 0) : rows;
    }
    return all;
}
