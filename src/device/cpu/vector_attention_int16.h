/* Attention with both of its products in 16 bits, for any instruction set. The softmax between them is that of
 * vector_attention.h. Queries and weights get a scale for each lane, so no query's result depends on another's. */
#pragma once

#include "device/cpu/vector_attention.h"
#include "device/cpu/vector_pack_keys.h"

typedef struct {
    running_softmax softmax;
    word *query_words, *weight_words; /* [words][TILE_COLS] */
    word query_starts[TILE_COLS], weight_starts[TILE_COLS];
    vec query_scales[TILE_VECTORS], weight_scales[TILE_VECTORS];
} rounded_attention;

INLINE vec scaled_query(const running_softmax *s, const float *key_scales, int channel, int v)
{
    return channel < s->job->head_size ? load(tile_cell(s->queries, channel, v)) * key_scales[channel] : splat(0);
}

KERNEL void round_queries(rounded_attention *r, const float *key_scales)
{
    const running_softmax *s = &r->softmax;
    int head_size = s->job->head_size, channels = (int)padded_head(head_size);
    for (int v = 0; v < TILE_VECTORS; v++) {
        vec peak = splat(1e-30F), squares = splat(0);
        for (int channel = 0; channel < head_size; channel++)
            peak = maximum(peak, magnitude(scaled_query(s, key_scales, channel, v)));
        vec inverse_peak = 1 / peak;
        for (int channel = 0; channel < head_size; channel++) {
            vec x = scaled_query(s, key_scales, channel, v) * inverse_peak;
            squares = multiply_add(x, x, squares);
        }
        r->query_scales[v] = peak * square_root(maximum(splat(1), squares)) / QUERY_LENGTH_LIMIT;
        vec factor = 1 / r->query_scales[v];
        for (int i = 0; i < channels / 2; i++) {
            int channel = i + i / LANES * LANES; /* as pack_key_tile pairs them */
            store(tile_cell((float *)r->query_words, i, v),
                  round_to_pairs(scaled_query(s, key_scales, channel, v),
                                 scaled_query(s, key_scales, channel + LANES, v), factor));
        }
    }
    if (s->job->tile->start_cols)
        s->job->tile->start_cols(r->query_words, channels / LINE_VALUES, r->query_starts);
}

/* All the rows of a packed operand, tile by tile. `job` is given as for one tile of them all. */
INLINE void multiply_packed(const word_tile *how, word_job job)
{
    int rows = job.rows, tiles = CEIL_DIV(rows, how->rows), spare = rows % tiles;
    for (int t = 0, carried = 0; t < tiles; t++) {
        carried += spare; /* the same tiles as `share` gives, without dividing for each */
        job.rows = rows / tiles + (carried >= tiles);
        carried -= carried >= tiles ? tiles : 0;
        job.next_a = job.a + (size_t)(job.rows * job.lines) * LINE_WORDS;
        job.prefetch = (const char *)job.a;
        how->multiply(&job);
        job.a = job.next_a;
        job.row_starts += job.rows;
        job.sums += (size_t)job.rows * TILE_COLS;
    }
}

KERNEL void score_packed_keys(const rounded_attention *r, const packed_block *block, int count)
{
    const attention_job *job = r->softmax.job;
    float *scores = r->softmax.scores;
    multiply_packed(job->tile, (word_job){count, CEIL_DIV(job->head_size, LINE_VALUES), block->keys, r->query_words,
                                          block->key_starts, r->query_starts, (word *)scores});
    vec scales[TILE_VECTORS];
    memcpy(scales, r->query_scales, sizeof scales);
    for (int key = 0; key < count; key++)
        EACH_VECTOR (v)
            store(tile_cell(scores, key, v),
                  __builtin_convertvector((ivec)load(tile_cell(scores, key, v)), vec) * scales[v]);
}

KERNEL void weigh_keys_roughly(running_softmax *s, int count)
{
    weigh_keys_with(s, count, rough_exponential);
}

/* A scale for each block, so that one key that draws most of the attention does not blur all the others. */
KERNEL void round_weights(rounded_attention *r, int count)
{
    const running_softmax *s = &r->softmax;
    float *weights = s->scores, *words = (float *)r->weight_words;
    int padded = ROUND_UP(count, LINE_VALUES);
    memset(tile_cell(weights, count, 0), 0, (size_t)(padded - count) * TILE_COLS * sizeof(float));
    for (int v = 0; v < TILE_VECTORS; v++) {
        vec scale = maximum(s->block_peaks[v] / WEIGHT_LIMIT, s->block_totals[v] / WEIGHT_TOTAL_LIMIT);
        r->weight_scales[v] = maximum(splat(1e-35F), scale);
        vec factor = 1 / r->weight_scales[v];
        for (int key = 0; key < padded; key += 2)
            store(tile_cell(words, key / 2, v),
                  round_to_pairs(load(tile_cell(weights, key, v)), load(tile_cell(weights, key + 1, v)), factor));
    }
    if (s->job->tile->start_cols)
        s->job->tile->start_cols(r->weight_words, padded / LINE_VALUES, r->weight_starts);
}

/* The products land where the scores were, which has room for either. */
KERNEL void mix_packed_values(const rounded_attention *r, const packed_block *block, int count)
{
    const running_softmax *s = &r->softmax;
    int head_size = s->job->head_size;
    float *products = s->scores, *results = s->results;
    multiply_packed(s->job->tile, (word_job){head_size, CEIL_DIV(count, LINE_VALUES), block->values, r->weight_words,
                                             block->value_starts, r->weight_starts, (word *)products});
    vec scales[TILE_VECTORS], shrinks[TILE_VECTORS];
    memcpy(scales, r->weight_scales, sizeof scales);
    memcpy(shrinks, s->shrinks, sizeof shrinks);
    const float *value_scales = block->value_scales;
    bool resume = s->keys_done > 0;
    for (int channel = 0; channel < head_size; channel++) {
        EACH_VECTOR (v) {
            vec sums = __builtin_convertvector((ivec)load(tile_cell(products, channel, v)), vec) * scales[v];
            vec so_far = resume ? load(tile_cell(results, channel, v)) * shrinks[v] : splat(0);
            store(tile_cell(results, channel, v), multiply_add(sums, splat(value_scales[channel]), so_far));
        }
    }
}

KERNEL void attend_to_packed_run(rounded_attention *r, const key_run *run, bool causal)
{
    running_softmax *s = &r->softmax;
    int head_size = s->job->head_size, seen = keys_seen(s->job, run, causal);
    if (seen > 0)
        round_queries(r, packed_block_at(run->packed, head_size, 0).key_scales);
    for (int first = 0; first < seen; first += PACKED_BLOCK) {
        packed_block block = packed_block_at(run->packed, head_size, first);
        int count = MIN(PACKED_BLOCK, run->count - first);
        score_packed_keys(r, &block, count);
        hide_masked_keys(s, count);
        if (causal)
            hide_later_keys(s, first, count);
        weigh_keys_roughly(s, count);
        round_weights(r, count);
        mix_packed_values(r, &block, count);
        s->keys_done += count;
    }
}

KERNEL void attend_in_int16(const attention_job *job)
{
    rounded_attention r = {start_softmax(job, false)};
    r.query_words = (word *)tile_cell(r.softmax.scores, MAX(PACKED_BLOCK, job->head_size), 0);
    r.weight_words = r.query_words + padded_head(job->head_size) / 2 * TILE_COLS;
    attend_to_packed_run(&r, &job->runs[0], false);
    attend_to_packed_run(&r, &job->runs[1], job->causal);
    scatter_results(job, r.softmax.results, r.softmax.totals);
}
