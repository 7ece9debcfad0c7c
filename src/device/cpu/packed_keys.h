/* Keys and values in 16 bits, as the rows of word products whose columns are queries; see words.h.
 *
 * One K/V head of one run of keys is a scale for each channel of K and of V, and then its blocks. Scales by channel let
 * a few large channels pass: K's go into the queries, and V's into the results. A block is
 *
 *     keys       tiles of keys, over the channels     starts for Winograd, one for each key
 *     values     tiles of channels, over its keys     and one for each channel
 */
#pragma once

#include "device/cpu/panels.h"

enum { LINE_VALUES = 2 * LINE_WORDS, PACKED_BLOCK = 128 };

/* Scores cannot overflow, as lengths are limited; nor can results, as the weights' total is. */
enum { QUERY_LENGTH_LIMIT = 16000, KEY_LENGTH_LIMIT = 131000, KEY_LIMIT = 16383 };
enum { WEIGHT_TOTAL_LIMIT = 262000, WEIGHT_LIMIT = 24000, VALUE_LIMIT = 8191 };
_Static_assert((int64_t)(QUERY_LENGTH_LIMIT + 256) * KEY_LENGTH_LIMIT <= INT32_MAX, "with room for rounding");
_Static_assert((int64_t)(WEIGHT_TOTAL_LIMIT + PACKED_BLOCK) * VALUE_LIMIT <= INT32_MAX, "likewise");
_Static_assert(QUERY_LENGTH_LIMIT + KEY_LIMIT < INT16_MAX && WEIGHT_LIMIT + VALUE_LIMIT < INT16_MAX,
               "Winograd adds the two operands in 16 bits");

typedef struct {
    float *key_scales, *value_scales;
    word *keys, *key_starts, *values, *value_starts;
} packed_block;

static inline size_t padded_head(int head_size)
{
    return (size_t)ROUND_UP(head_size, LINE_VALUES);
}

static inline size_t packed_head_words(int head_size, int keys)
{
    size_t channels = padded_head(head_size), blocks = (size_t)CEIL_DIV(keys, PACKED_BLOCK);
    return 2 * channels + blocks * (PACKED_BLOCK * channels + PACKED_BLOCK + channels);
}

/* The block that starts at `first_key`. */
static inline packed_block packed_block_at(word *head, int head_size, int first_key)
{
    size_t channels = padded_head(head_size), operand_words = PACKED_BLOCK * channels / 2;
    packed_block b = {(float *)head, (float *)head + channels, head + packed_head_words(head_size, first_key)};
    b.key_starts = b.keys + operand_words;
    b.values = b.key_starts + PACKED_BLOCK;
    b.value_starts = b.values + operand_words;
    return b;
}

/* Where a launch finds one run of its keys, past or own. */
typedef struct key_store {
    size_t offset;     /* in words, in the queue's room for packed keys */
    size_t head_words; /* for each K/V head of each segment */
    bool filled;       /* by an earlier launch, as the prefix's are for all flow steps but the first */
} key_store;

/* Gives each of a plan's launches two stores, unless `stores` is NULL. Returns the words that all take together. */
size_t plan_key_stores(const plan *layout, const device *d, key_store *stores);
