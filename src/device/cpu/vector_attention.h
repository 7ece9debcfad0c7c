/* Attention for a tile of queries, one in each lane, for any instruction set. All three matrices in the scratch space
 * are TILE_COLS wide: the queries [head_size], the scores [keys] and the results [head_size]. */
#pragma once

#include "device/cpu/vector_tile.h"

#include <math.h>

enum { KEY_BLOCK = 96 }; /* keys whose values and weights stay in cache while all columns of V pass */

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

KERNEL void score_keys(const key_run *run, int head_size, float *queries, float *scores, bool half)
{
    multiply_all_rows((strided_product){run->k, run->k_stride, 1, head_size, queries, scores, false, NULL}, run->count,
                      true, half);
}

KERNEL void mix_values(const key_run *run, int head_size, float *weights, float *results, bool resume, bool half)
{
    for (int first = 0; first < run->count; first += KEY_BLOCK)
        multiply_all_rows((strided_product){run->v + (size_t)first * run->v_stride, 1, run->v_stride,
                                            MIN(KEY_BLOCK, run->count - first), tile_cell(weights, first, 0), results,
                                            resume || first > 0, NULL},
                          head_size, false, half);
}

/* Turns scores into weights that are not yet divided by their totals, and gives the inverses of those. */
KERNEL void softmax_lanes(float *scores, int keys, bool half, vec *inverse_totals)
{
    for (int v = 0; v < (half ? TILE_VECTORS / 2 : TILE_VECTORS); v++) {
        vec largest = splat(-INFINITY), total = splat(0);
        for (int key = 0; key < keys; key++)
            largest = maximum(largest, load(tile_cell(scores, key, v)));
        for (int key = 0; key < keys; key++) {
            vec weight = exponential(load(tile_cell(scores, key, v)) - largest);
            store(tile_cell(scores, key, v), weight);
            total += weight;
        }
        inverse_totals[v] = 1 / total;
    }
}

/* Interleaving the two halves of a square, log2(LANES) times over, transposes it. */
INLINE void transpose(vec *square)
{
    UNROLL
    for (int round = 1; round < LANES; round *= 2) {
        vec next[LANES];
        UNROLL
        for (size_t i = 0; i < LANES / 2; i++) {
            next[2 * i] = __builtin_shufflevector(square[i], square[i + LANES / 2], INTERLEAVE_LOW);
            next[2 * i + 1] = __builtin_shufflevector(square[i], square[i + LANES / 2], INTERLEAVE_HIGH);
        }
        UNROLL
        for (int i = 0; i < LANES; i++)
            square[i] = next[i];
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

KERNEL void scatter_results(const attention_job *job, float *results, const vec *inverse_totals)
{
    for (int v = 0; v * LANES < job->query_count; v++) {
        for (int col = 0; col < job->head_size; col += LANES) {
            vec square[LANES];
            for (int i = 0; i < LANES; i++)
                square[i] = load(tile_cell(results, MIN(col + i, job->head_size - 1), v)) * inverse_totals[v];
            transpose(square);
            for (int i = 0, query = v * LANES; i < LANES && query < job->query_count; i++, query++)
                store_some(job->outs[query] + col, square[i], job->head_size - col);
        }
    }
}

KERNEL void hide_later_keys(const attention_job *job, float *own_scores)
{
    for (int query = 0; query < job->query_count; query++)
        for (int key = job->places[query] + 1; key < job->runs[1].count; key++)
            tile_cell(own_scores, key, 0)[query] = -INFINITY;
}

KERNEL void attend(const attention_job *job)
{
    int size = job->head_size, past = job->runs[0].count, keys = past + job->runs[1].count;
    float *queries = job->scratch, *results = tile_cell(queries, ROUND_UP(size, LANES), 0);
    float *scores = tile_cell(results, size, 0), *own_scores = tile_cell(scores, past, 0);
    bool half = job->query_count <= TILE_COLS / 2;

    gather_queries(job, queries);
    score_keys(&job->runs[0], size, queries, scores, half);
    score_keys(&job->runs[1], size, queries, own_scores, half);
    for (int key = 0; key < MIN(job->mask.rows, keys); key++)
        if (*row_at(&job->mask, key) == 0)
            EACH_VECTOR (v)
                store(tile_cell(scores, key, v), splat(-INFINITY));
    if (job->causal)
        hide_later_keys(job, own_scores);
    vec inverse_totals[TILE_VECTORS];
    softmax_lanes(scores, keys, half, inverse_totals);
    mix_values(&job->runs[0], size, scores, results, false, half);
    mix_values(&job->runs[1], size, own_scores, results, past > 0, half);
    scatter_results(job, results, inverse_totals);
}
