/* Attention for a tile of queries, one in each lane, for any instruction set.
 *
 * Keys go by in blocks, so that their scores stay in the first-level cache however many there are. Each lane keeps its
 * largest score so far, and scales down what it has summed whenever that grows. All three matrices in the scratch space
 * are TILE_COLS wide: the queries [head_size], the results [head_size] and a block's scores [KEY_BLOCK]. */
#pragma once

#include "device/cpu/vector_rotate.h"

#include <float.h>
#include <math.h>

/* sums[r] (+)= the sum over k of a[r * row_step + k * depth_step] * b[k] */
typedef struct {
    const float *a;
    size_t row_step, depth_step;
    int depth;
    float *b, *sums;
    bool resume;
    const float *ahead; /* memory that is read in the same pattern next */
} strided_product;

INLINE void multiply_strided(int rows, const strided_product *p, bool along_rows, int vectors)
{
    const float *a = p->a;
    tile sums;
    tile_start(&sums, rows, vectors, p->sums, p->resume);
    for (int k = 0; k < p->depth; k++, a += along_rows ? 1 : p->depth_step) {
        vec b[TILE_VECTORS];
        EACH_VECTOR (v)
            b[v] = load(tile_cell(p->b, k, v));
        if (along_rows)
            __builtin_prefetch(p->ahead + (size_t)(k % 16) * p->row_step + (size_t)(k & ~15));
        else
            __builtin_prefetch(a + 2 * (size_t)TILE_ROWS);
        tile_add(&sums, rows, a, along_rows ? p->row_step : 1, b);
    }
    tile_store(&sums, rows, vectors, p->sums);
}

/* Any number of rows, in tiles. With `half`, only the first half of the lanes matter. */
INLINE void multiply_all_rows(strided_product p, int rows, bool along_rows, bool half)
{
    while (rows > 0) {
        int count = rows == 1 ? 1 : MIN(rows & ~1, TILE_ROWS);
        p.ahead = p.a + (size_t)count * p.row_step;
        if (count == 1)
            multiply_strided(1, &p, along_rows, TILE_VECTORS);
        else if (half)
            FOR_EVEN_ROWS(count, multiply_strided, &p, along_rows, TILE_VECTORS / 2);
        else
            FOR_EVEN_ROWS(count, multiply_strided, &p, along_rows, TILE_VECTORS);
        p.a = p.ahead;
        p.sums = tile_cell(p.sums, count, 0);
        rows -= count;
    }
}

typedef struct {
    const attention_job *job;
    float *queries, *results, *scores;
    bool half; /* only the first half of the lanes have queries */
    int keys_done;
    vec largest[TILE_VECTORS], totals[TILE_VECTORS];
    vec shrinks[TILE_VECTORS];                                 /* for what was summed before the latest block */
    vec block_peaks[TILE_VECTORS], block_totals[TILE_VECTORS]; /* of that block's weights */
} running_softmax;

KERNEL void score_keys(const running_softmax *s, const key_run *block)
{
    strided_product p = {block->k, block->k_stride, 1, s->job->head_size, s->queries, s->scores};
    multiply_all_rows(p, block->count, true, s->half);
}

KERNEL void mix_values(const running_softmax *s, const key_run *block)
{
    strided_product p = {block->v, 1, block->v_stride, block->count, s->scores, s->results, .resume = s->keys_done > 0};
    multiply_all_rows(p, s->job->head_size, false, s->half);
}

KERNEL void hide_masked_keys(const running_softmax *s, int count)
{
    const operand *mask = &s->job->mask;
    for (int key = 0; key < MIN(count, mask->rows - s->keys_done); key++)
        if (*row_at(mask, s->keys_done + key) == 0)
            EACH_VECTOR (v)
                store(tile_cell(s->scores, key, v), splat(-INFINITY));
}

/* `first` is the block's place among the segment's own keys. */
KERNEL void hide_later_keys(const running_softmax *s, int first, int count)
{
    for (int query = 0; query < s->job->query_count; query++)
        for (int key = MAX(0, s->job->places[query] + 1 - first); key < count; key++)
            tile_cell(s->scores, key, 0)[query] = -INFINITY;
}

/* Two chains, since each maximum waits for the one before. */
INLINE vec largest_score(float *scores, int count, int v)
{
    vec even = load(tile_cell(scores, count - 1, v)), odd = even;
    for (int key = 0; key + 1 < count; key += 2) {
        even = maximum(even, load(tile_cell(scores, key, v)));
        odd = maximum(odd, load(tile_cell(scores, key + 1, v)));
    }
    return maximum(even, odd);
}

INLINE int used_vectors(const running_softmax *s)
{
    return s->half ? TILE_VECTORS / 2 : TILE_VECTORS;
}

/* Turns a block's scores into weights that are not yet divided by their totals. */
INLINE void weigh_keys_with(running_softmax *s, int count, vec exp_of(vec))
{
    float *scores = s->scores;
    for (int v = 0; v < used_vectors(s); v++) {
        vec peak = largest_score(scores, count, v), largest = maximum(s->largest[v], peak), total = splat(0);
#pragma GCC unroll 2
        for (int key = 0; key < count; key++) {
            vec weight = exp_of(load(tile_cell(scores, key, v)) - largest);
            store(tile_cell(scores, key, v), weight);
            total += weight;
        }
        s->shrinks[v] = exponential(s->largest[v] - largest);
        s->block_peaks[v] = exp_of(peak - largest);
        s->block_totals[v] = total;
        s->largest[v] = largest;
        s->totals[v] = multiply_add(s->totals[v], s->shrinks[v], total);
    }
}

KERNEL void weigh_keys(running_softmax *s, int count)
{
    weigh_keys_with(s, count, exponential);
}

KERNEL void shrink_results(const running_softmax *s)
{
    float *results = s->results;
    int rows = s->keys_done > 0 ? s->job->head_size : 0;
    for (int v = 0; v < used_vectors(s); v++) {
        vec shrink = s->shrinks[v];
        for (int row = 0; row < rows; row++)
            store(tile_cell(results, row, v), load(tile_cell(results, row, v)) * shrink);
    }
}

INLINE int keys_seen(const attention_job *job, const key_run *run, bool causal)
{
    return causal ? MIN(run->count, job->places[job->query_count - 1] + 1) : run->count;
}

KERNEL void attend_to_run(running_softmax *s, const key_run *run, bool causal)
{
    int seen = keys_seen(s->job, run, causal);
    for (int first = 0; first < seen; first += KEY_BLOCK) {
        key_run block = *run;
        block.k += (size_t)first * run->k_stride;
        block.v += (size_t)first * run->v_stride;
        block.count = MIN(KEY_BLOCK, seen - first);
        score_keys(s, &block);
        hide_masked_keys(s, block.count);
        if (causal)
            hide_later_keys(s, first, block.count);
        weigh_keys(s, block.count);
        shrink_results(s);
        mix_values(s, &block);
        s->keys_done += block.count;
    }
}

KERNEL void gather_queries(const attention_job *job, float *queries)
{
    float scale = 1 / sqrtf((float)job->head_size);
    for (int v = 0; v < TILE_VECTORS; v++) {
        for (int col = 0; col < job->head_size; col += LANES) {
            vec square[LANES];
            for (int i = 0, query = v * LANES; i < LANES; i++, query++)
                square[i] =
                    query < job->query_count ? load_some(job->queries[query] + col, job->head_size - col) : splat(0);
            transpose(square);
            for (int i = 0; i < LANES; i++)
                store(tile_cell(queries, col + i, v), square[i] * scale);
        }
    }
}

KERNEL void scatter_results(const attention_job *job, float *results, const vec *totals)
{
    for (int v = 0; v * LANES < job->query_count; v++) {
        vec inverse_total = 1 / totals[v];
        for (int col = 0; col < job->head_size; col += LANES) {
            vec square[LANES];
            for (int i = 0; i < LANES; i++)
                square[i] = load(tile_cell(results, MIN(col + i, job->head_size - 1), v)) * inverse_total;
            transpose(square);
            for (int i = 0, query = v * LANES; i < LANES && query < job->query_count; i++, query++)
                store_some(job->outs[query] + col, square[i], job->head_size - col);
        }
    }
}

INLINE running_softmax start_softmax(const attention_job *job, bool half)
{
    running_softmax s = {job, .queries = job->scratch, .half = half};
    s.results = tile_cell(s.queries, ROUND_UP(job->head_size, LANES), 0);
    s.scores = tile_cell(s.results, job->head_size, 0);
    EACH_VECTOR (v)
        s.largest[v] = splat(-FLT_MAX); /* finite, so that a block of hidden keys gives zeros */
    gather_queries(job, s.queries);
    return s;
}

KERNEL void attend(const attention_job *job)
{
    running_softmax s = start_softmax(job, job->query_count <= TILE_COLS / 2);
    attend_to_run(&s, &job->runs[0], false);
    attend_to_run(&s, &job->runs[1], job->causal);
    scatter_results(job, s.results, s.totals);
}
