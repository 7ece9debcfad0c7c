/* Rounds rows and weights to 8 bits, for any instruction set.
 *
 * Both are cut into chunks along the depth. Each chunk is turned by a Hadamard matrix, which leaves dot products as
 * they are but spreads an outlier over the whole chunk, and then gets a scale of its own. Values go into 32-bit words,
 * four at a time, in whatever order is cheapest: rows and weights come through the same code, so they agree.
 */
#pragma once

#include "device/cpu/int8_format.h"
#include "device/cpu/vector_rotate.h"

enum { INT8_PANEL_BYTES = 4 * (CHUNK_WORDS + 1) * TILE_COLS, CHUNK_VECTORS = INT8_CHUNK / LANES };

/* The greatest length of eight values that share a short sum, once they are multiplied by `factor`. */
INLINE float longest_run(const vec *values, float factor)
{
    vec longest = splat(0);
    UNROLL
    for (int sum = 0; sum < 2 * CHUNK_RUNS / LANES; sum++) {
        vec squares = splat(0);
        UNROLL
        for (int i = 0; i < 2 * RUN_WORDS; i++) {
            vec value = values[(sum / 2 * RUN_WORDS + i / 2) * 4 + sum % 2 * 2 + i % 2] * factor;
            squares = multiply_add(value, value, squares);
        }
        longest = maximum(longest, squares);
    }
    return __builtin_sqrtf(lane_maximum(longest));
}

/* A run is rounded as one lane of RUN_WORDS vectors. This makes its words neighbours. */
INLINE void gather_runs(uvec *words)
{
    UNROLL
    for (uvec *four = words; four < words + CHUNK_WORDS / LANES; four += RUN_WORDS) {
        UNROLL
        for (int round = 1; round < RUN_WORDS; round *= 2) {
            uvec next[RUN_WORDS] = {__builtin_shufflevector(four[0], four[2], INTERLEAVE_LOW),
                                    __builtin_shufflevector(four[0], four[2], INTERLEAVE_HIGH),
                                    __builtin_shufflevector(four[1], four[3], INTERLEAVE_LOW),
                                    __builtin_shufflevector(four[1], four[3], INTERLEAVE_HIGH)};
            memcpy(four, next, sizeof next);
        }
    }
}

/* From words whose runs are not yet gathered. */
INLINE void store_run_starts(const uvec *words, char *into)
{
    UNROLL
    for (size_t i = 0; i < CHUNK_RUNS / LANES; i++) {
        svec total = {0};
        UNROLL
        for (size_t at = i * RUN_WORDS; at < (i + 1) * RUN_WORDS; at++)
            total += ((svec)((usvec)words[at] << 8) >> 8) + ((svec)words[at] >> 8);
        store(into + i * sizeof(vec), (vec)((usvec)-total * UNSIGNED_OFFSET));
    }
}

/* Turns, rounds and packs a chunk. Returns its scale, and adds its integers up in `total`. `run_length` may be 0. */
INLINE float quantize_chunk(vec *values, bool limited_pairs, int run_length, uvec *words, uvec *total)
{
    float limit = INT8_LIMIT;
    hadamard(values, CHUNK_VECTORS);
    vec largest = splat(1e-30F);
    UNROLL
    for (int i = 0; i < CHUNK_VECTORS; i += 2) {
        vec a = magnitude(values[i]), b = magnitude(values[i + 1]);
        largest = maximum(largest, limited_pairs ? a + b : maximum(a, b));
    }
    float peak = lane_maximum(largest);
    float excess = run_length ? longest_run(values, limit / peak) / (float)run_length : 1;
    peak *= excess > 1 ? excess : 1;
    vec factor = splat(limit / peak), to_integer = splat(0x1.8p23F); /* adding it leaves an integer in the low bits */
    UNROLL
    for (int at = 0; at < CHUNK_WORDS / LANES; at++) {
        words[at] = (uvec){0};
        UNROLL
        for (int i = 0; i < 4; i++) {
            uvec rounded = (uvec)multiply_add(values[at * 4 + i], factor, to_integer) - (uvec)to_integer;
            *total += rounded;
            words[at] |= (rounded & 0xFF) << (8 * i);
        }
    }
    return peak / limit;
}

INLINE size_t row_bytes(int8_format format)
{
    return format.short_sums ? SHORT_SUM_ROW_BYTES : INT8_ROW_BYTES;
}

INLINE void pack_int8_row(int8_format format, const float *x, const float *balance, int depth, int index, int rows,
                          char *packed)
{
    char *into = packed + (size_t)index * row_bytes(format);
    for (int k = 0; k < depth; k += INT8_CHUNK, into += (size_t)rows * row_bytes(format)) {
        float padded[INT8_CHUNK];
        const float *from = x + k;
        if (depth - k < INT8_CHUNK)
            from = memcpy(memset(padded, 0, sizeof padded), from, (size_t)(depth - k) * sizeof *from);
        vec values[CHUNK_VECTORS];
        UNROLL
        for (size_t i = 0; i < CHUNK_VECTORS; i++)
            values[i] = load(from + i * LANES) * load(balance + k + i * LANES);
        uvec words[CHUNK_WORDS / LANES], total = {0};
        row_trailer trailer = {.scale = quantize_chunk(values, format.limited_pairs,
                                                       format.short_sums ? ROW_RUN_LENGTH : 0, words, &total)};
        uint32_t sum = 0;
        UNROLL
        for (int i = 0; i < LANES; i++)
            sum += format.unsigned_weights ? total[i] : 0;
        trailer.start = (int32_t)(0 - sum * UNSIGNED_OFFSET);
        if (format.short_sums) {
            store_run_starts(words, into + INT8_ROW_BYTES);
            gather_runs(words);
        }
        memcpy(into, words, sizeof words);
        memcpy(into + sizeof words, &trailer, sizeof trailer);
    }
}

INLINE void pack_int8_panel(int8_format format, const char *rows, size_t stride, char *into)
{
    size_t together = (size_t)format.words_together;
    for (size_t col = 0; col < TILE_COLS; col++) {
        vec values[CHUNK_VECTORS];
        UNROLL
        for (size_t i = 0; i < CHUNK_VECTORS; i++)
            values[i] = load(rows + col * stride + i * sizeof(vec));
        uvec words[CHUNK_WORDS / LANES], total = {0};
        float scale =
            quantize_chunk(values, false, format.short_sums ? WEIGHT_RUN_LENGTH : 0, words, &total) / INT8_CHUNK;
        if (format.short_sums)
            gather_runs(words);
        memcpy(into + 4 * ((size_t)CHUNK_WORDS * TILE_COLS + col), &scale, sizeof scale);
        for (size_t i = 0; format.unsigned_weights && i < CHUNK_WORDS / LANES; i++)
            words[i] ^= 0x80808080;
        UNROLL
        for (size_t i = 0; i < CHUNK_WORDS; i += together)
            memcpy(into + 4 * (i * TILE_COLS + col * together), (const char *)words + 4 * i, 4 * together);
    }
}
