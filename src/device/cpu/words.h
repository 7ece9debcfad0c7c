/* Products of 32-bit words, which hold two int16 values or one float. They can be had with fewer multiplications than
 * the plain sums take, in two ways. On integers both are exact, since whatever wraps in 32 bits cancels again.
 *
 * Winograd's inner product: a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1. The last two terms belong to one row or
 * one column, so they are summed once, and a tile's sums start from them. This gains where adders would sit idle.
 *
 * Strassen's product: two tiles of rows by two panels, over two halves of the depth, in seven tile products for eight.
 */
#pragma once

#include "base/dtype.h"

typedef uint32_t word;

enum { LINE_WORDS = 16, STRASSEN_PRODUCTS = 7 };

/* Strassen's sums of weights pay only if many rows share them. */
enum { STRASSEN_ROWS = 96, STRASSEN_DEPTH = 512 };

/* The depth is cut into spans. Each has a scale of its own, for each row and for each column. */
enum { SPAN_VALUES = 512 }; /* at most */

/* No dot product exceeds the product of its two lengths, so limiting a span's length keeps its sum in range. */
enum { SPAN_VALUE_LIMIT = 8191, SPAN_LENGTH_LIMIT = 46300 };
_Static_assert(4 * SPAN_VALUE_LIMIT <= INT16_MAX, "Strassen and Winograd together add four values in 16 bits");
_Static_assert((int64_t)(SPAN_LENGTH_LIMIT + 12) * (SPAN_LENGTH_LIMIT + 12) <= INT32_MAX,
               "a span's sum must fit, though rounding its 512 values can add almost 12 to their length");

typedef struct {
    int rows, lines;
    const word *a;                       /* [lines][rows][LINE_WORDS] */
    const word *b;                       /* [lines * LINE_WORDS][tile_cols] */
    const word *row_starts, *col_starts; /* only Winograd's tiles read them */
    word *sums;                          /* [rows][tile_cols], of int32 or floats */
    const word *next_a;                  /* which is fetched meanwhile */
    const char *prefetch;                /* weights that will be needed soon, */
    size_t prefetch_bytes;               /* and how much of them to ask for in each line */
} word_job;

/* One way to multiply a tile of up to `rows` rows by a panel. */
typedef struct {
    int rows;
    void (*multiply)(const word_job *job);
    /* NULL for the plain way. The first may read half a line past the end of `a`. */
    void (*start_rows)(const word *a, int lines, int rows, word *starts);
    void (*start_cols)(const word *b, int lines, word *starts);
} word_tile;

/* What becomes of a span's products: they are scaled, and added to float sums. */
typedef struct {
    int rows;                   /* of one tile */
    const word *products;       /* [1 or STRASSEN_PRODUCTS][rows][tile_cols] */
    const float *row_scales;    /* one for each row of the sums */
    const float *col_scales[2]; /* of each panel */
    float *sums;                /* Strassen's two tiles hold the even rows and the odd ones */
    size_t stride;
    bool resume; /* add to the sums instead of starting from zero */
} span_sums;

/* All that a product does to its words besides multiplying them. */
typedef struct {
    int per_word;     /* values in one */
    int span_words;   /* at most */
    int block_words;  /* the depth is padded to a multiple of this, which is an even number of lines */
    dtype panel_type; /* DTYPE_BF16 if a panel's words are kept in half the space, else DTYPE_F32 */

    /* Turns `count` values, times their `factors`, into lines that are `stride` words apart, and returns their scale.
     * If any value is not finite, the scale is NaN and the words are zeros, which harm no other row. */
    float (*encode)(const float *x, const float *factors, int count, size_t stride, word *into);
    float rotation_gain; /* by which encoding both operands enlarges their product */

    /* From [tile_cols] columns, each `stride` words after the last, to a panel; and from a bfloat16 panel to words. */
    void (*make_panel)(const word *columns, size_t stride, int lines, void *panel);
    void (*widen_panel)(const void *panel, int lines, word *into);

    /* Strassen's seven operands, of `count` words each, from two tiles or panels of twice that. */
    void (*split_rows)(const word *even, const word *odd, size_t count, word *into);
    void (*split_panels)(const word *left, const word *right, size_t count, word *into);

    void (*add_plain)(const span_sums *s);
    void (*add_strassen)(const span_sums *s);
} word_format;

static inline float power_of_two_below(float x)
{
    return float_from_bits(bits_from_float(x) & 0xFF800000);
}
