/* Packs attention's keys and values, for any instruction set; see packed_keys.h. */
#pragma once

#include "device/cpu/packed_keys.h"
#include "device/cpu/vector_rotate.h"

#include <math.h>

INLINE vec load_channels(const float *row, int first, int head_size)
{
    return first < head_size ? load_some(row + first, head_size - first) : splat(0);
}

/* Scales that take each channel's largest magnitude to `limit`. One that is not finite gives NaN. */
KERNEL void find_channel_scales(const float *rows, size_t stride, int count, int head_size, float limit, float *scales)
{
    int channels = (int)padded_head(head_size);
    for (int col = 0; col < channels; col += LANES)
        store(scales + col, splat(1e-30F));
    for (const float *row = rows; row < rows + (size_t)count * stride; row += stride) {
        for (int col = 0; col < head_size; col += LANES) {
            vec x = load_channels(row, col, head_size);
            store(scales + col, multiply_add(x, splat(0), maximum(magnitude(x), load(scales + col))));
        }
    }
    for (int col = 0; col < channels; col += LANES)
        store(scales + col, load(scales + col) / limit);
}

/* A word pairs a channel with the one LANES further on. */
KERNEL void pack_key_tile(const key_run *run, range keys, int head_size, const float *scales, word *into)
{
    for (int col = 0; col < (int)padded_head(head_size); col += 2 * LANES) {
        vec low = 1 / load(scales + col), high = 1 / load(scales + col + LANES);
        word *line = into + (size_t)(col / LINE_VALUES * keys.count) * LINE_WORDS + (size_t)col % LINE_VALUES / 2;
        for (int key = keys.first; key < keys.first + keys.count; key++, line += LINE_WORDS) {
            const float *row = run->k + (size_t)key * run->k_stride;
            store(line, round_to_pairs(load_channels(row, col, head_size) * low,
                                       load_channels(row, col + LANES, head_size) * high, splat(1)));
        }
    }
}

KERNEL void pack_keys(const key_run *run, int head_size, const word_tile *how)
{
    float *scales = packed_block_at(run->packed, head_size, 0).key_scales;
    float limit = floorf(MIN((float)KEY_LIMIT, (float)KEY_LENGTH_LIMIT / sqrtf((float)head_size)));
    find_channel_scales(run->k, run->k_stride, run->count, head_size, limit, scales);
    int lines = CEIL_DIV(head_size, LINE_VALUES);
    for (int first = 0; first < run->count; first += PACKED_BLOCK) {
        packed_block block = packed_block_at(run->packed, head_size, first);
        int count = MIN(PACKED_BLOCK, run->count - first), tiles = CEIL_DIV(count, how->rows);
        for (int t = 0; t < tiles; t++) {
            range keys = share(count, tiles, t);
            word *packed = block.keys + (size_t)(keys.first * lines) * LINE_WORDS;
            pack_key_tile(run, (range){first + keys.first, keys.count}, head_size, scales, packed);
            if (how->start_rows)
                how->start_rows(packed, lines, keys.count, block.key_starts + keys.first);
        }
    }
}

/* The words of LANES channels, one channel in each vector. A word pairs two neighbouring keys. */
INLINE void turn_values(const key_run *run, int first_key, int col, int head_size, vec factors, vec *square)
{
    UNROLL
    for (int i = 0, key = first_key; i < LANES; i++, key += 2) {
        const float *row = run->v + (size_t)MIN(key, run->count - 1) * run->v_stride;
        const float *next = run->v + (size_t)MIN(key + 1, run->count - 1) * run->v_stride;
        square[i] = round_to_pairs(load_channels(row, col, head_size), load_channels(next, col, head_size), factors);
    }
    transpose(square);
}

/* The last line is filled up with the last key's values, which meet weights of zero. */
KERNEL void pack_value_block(const key_run *run, int first, int head_size, const word_tile *how)
{
    packed_block block = packed_block_at(run->packed, head_size, first);
    int lines = CEIL_DIV(MIN(PACKED_BLOCK, run->count - first), LINE_VALUES), tiles = CEIL_DIV(head_size, how->rows);
    for (int col = 0; col < head_size; col += LANES) {
        vec factors = 1 / load(block.value_scales + col), words[PACKED_BLOCK / 2 / LANES][LANES];
        for (int i = 0; i < lines * LINE_WORDS / LANES; i++)
            turn_values(run, first + 2 * LANES * i, col, head_size, factors, words[i]);
        for (int channel = col; channel < MIN(col + LANES, head_size); channel++) {
            range rows = share(head_size, tiles, share_of(head_size, tiles, channel));
            word *line = block.values + (size_t)(rows.first * lines + channel - rows.first) * LINE_WORDS;
            for (size_t at = 0; at < (size_t)lines * LINE_WORDS; at += LANES)
                store(line + (at - at % LINE_WORDS) * (size_t)rows.count + at % LINE_WORDS,
                      words[at / LANES][channel - col]);
        }
    }
    for (int t = 0; how->start_rows && t < tiles; t++) {
        range rows = share(head_size, tiles, t);
        how->start_rows(block.values + (size_t)(rows.first * lines) * LINE_WORDS, lines, rows.count,
                        block.value_starts + rows.first);
    }
}

KERNEL void pack_values(const key_run *run, int head_size, const word_tile *how)
{
    float *scales = packed_block_at(run->packed, head_size, 0).value_scales;
    find_channel_scales(run->v, run->v_stride, run->count, head_size, VALUE_LIMIT, scales);
    for (int first = 0; first < run->count; first += PACKED_BLOCK)
        pack_value_block(run, first, head_size, how);
}
