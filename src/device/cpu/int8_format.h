/* How 8-bit products lay out their operands.
 *
 * A row's chunk is CHUNK_WORDS 32-bit words and a row_trailer. A panel's is [CHUNK_WORDS][tile_cols] words, then a
 * scale for each column.
 *
 * With short sums, each half of a word is added up in 16 bits over a run of RUN_WORDS words: eight products. No dot
 * product exceeds the product of its two lengths, so limiting those keeps the sum in range. After its trailer a row
 * then has a word for each run, where both sums start. It cancels the weights' offset, and any wrapping on the way.
 */
#pragma once

#include "device/cpu/kernels.h"

enum { CHUNK_WORDS = 64, INT8_CHUNK = 4 * CHUNK_WORDS, INT8_LIMIT = 127, UNSIGNED_OFFSET = 128 };
enum { RUN_WORDS = 4, CHUNK_RUNS = CHUNK_WORDS / RUN_WORDS, ROW_RUN_LENGTH = 169, WEIGHT_RUN_LENGTH = 190 };

_Static_assert((int64_t)4 * CHUNK_WORDS * INT8_LIMIT * (255 + UNSIGNED_OFFSET) <= INT32_MAX, "a chunk's sum must fit");
_Static_assert(255 * (INT8_LIMIT + 1) <= INT16_MAX, "two limited products must not saturate");
_Static_assert((2 * ROW_RUN_LENGTH + 3) * (2 * WEIGHT_RUN_LENGTH + 3) <= 4 * INT16_MAX,
               "a short sum must fit, though rounding eight values can add almost 3/2 to their length");

typedef struct int8_format {
    bool unsigned_weights; /* they are stored plus UNSIGNED_OFFSET, as x86 needs one unsigned operand */
    bool limited_pairs; /* two neighbours of a row add up to at most 128, for instructions that saturate at 16 bits */
    bool short_sums;
    int words_together; /* of one column, in a panel */
} int8_format;

typedef struct {
    float scale;
    int32_t start; /* each of the row's sums starts here, which cancels the weights' offset */
    int32_t unused[2];
} row_trailer;

enum { INT8_ROW_BYTES = 4 * CHUNK_WORDS + (int)sizeof(row_trailer) };
enum { SHORT_SUM_ROW_BYTES = INT8_ROW_BYTES + 4 * CHUNK_RUNS };
