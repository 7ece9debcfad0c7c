/* What surrounds the tiles of a word product, for any instruction set; see word_format in words.h.
 *
 * Integers are turned in blocks by a Hadamard matrix, which leaves dot products as they are but spreads an outlier, and
 * are then rounded. Floats are only scaled, by powers of two, which is exact. Winograd and Strassen add rows to weights
 * and to each other, so all must be of about one length, or the small ones would lose bits.
 */
#pragma once

#include "device/cpu/vector_rotate.h"
#include "device/cpu/vector_words.h"

#include <math.h>

enum { ROTATED_VALUES = 128, FLOAT_BLOCK = 2 * LINE_WORDS };

/* Multiplies, pads and for integers rotates. Returns the largest magnitude, unless there is a NaN. */
INLINE float gather_span(const float *x, const float *factors, int count, bool floats, vec *values)
{
    int block = floats ? FLOAT_BLOCK : ROTATED_VALUES;
    vec largest = splat(1e-30F);
    for (int k = 0; k < count; k += block, values += block / LANES) {
        float padded[ROTATED_VALUES];
        const float *from = x + k;
        if (count - k < block)
            from = memcpy(memset(padded, 0, sizeof padded), from, (size_t)(count - k) * sizeof *from);
        vec part[ROTATED_VALUES / LANES], peak = splat(0);
        UNROLL
        for (size_t i = 0; i < (size_t)block / LANES; i++)
            part[i] = load(from + i * LANES) * load(factors + k + i * LANES);
        if (!floats)
            hadamard(part, ROTATED_VALUES / LANES);
        UNROLL
        for (int i = 0; i < block / LANES; i++) {
            values[i] = part[i];
            peak = maximum(peak, magnitude(part[i]));
        }
        largest = maximum(largest, peak);
    }
    return lane_maximum(largest);
}

/* Of the values times `factor`, which keeps their squares in range. */
INLINE float length_of(const vec *values, int vectors, float factor)
{
    vec even = splat(0), odd = splat(0);
    for (int i = 0; i < vectors; i += 2) {
        even = multiply_add(values[i] * factor, values[i] * factor, even);
        odd = multiply_add(values[i + 1] * factor, values[i + 1] * factor, odd);
    }
    return sqrtf(lane_sum(even + odd));
}

INLINE float encode_span(const float *x, const float *factors, int count, size_t stride, word *into, bool floats)
{
    vec values[SPAN_VALUES / LANES];
    int padded = floats ? ROUND_UP(count, FLOAT_BLOCK) : ROUND_UP(count, ROTATED_VALUES);
    float inverse_peak = 1 / gather_span(x, factors, count, floats, values);
    float length = length_of(values, padded / LANES, inverse_peak);
    bool finite = isfinite(length);
    if (!finite)
        memset(values, 0, sizeof values);
    length = length > 1 ? length : 1;
    float factor = !finite  ? 1
                   : floats ? power_of_two_below(inverse_peak / length)
                            : inverse_peak * MIN((float)SPAN_VALUE_LIMIT, (float)SPAN_LENGTH_LIMIT / length);

    const vec *from = values;
    for (int left = padded; left > 0; left -= floats ? LINE_WORDS : 2 * LINE_WORDS, into += stride) {
        UNROLL
        for (int i = 0; i < LINE_WORDS; i += LANES, from += floats ? 1 : 2)
            store(into + i, floats ? from[0] * factor : round_to_pairs(from[0], from[1], splat(factor)));
    }
    return finite ? 1 / factor : NAN;
}

/* In a bfloat16 panel each lane holds the words of two vectors, so a shift and a mask widen both. */
INLINE void make_panel_of(const word *columns, size_t stride, int lines, char *panel, dtype type)
{
    size_t step_bytes = TILE_COLS * dtype_size(type);
    for (size_t first = 0; first < (size_t)lines * LINE_WORDS; first += LANES, panel += LANES * step_bytes) {
        vec squares[TILE_VECTORS][LANES];
        EACH_VECTOR (v) {
            UNROLL
            for (size_t i = 0; i < LANES; i++)
                squares[v][i] = load(columns + ((size_t)v * LANES + i) * stride + first);
            transpose(squares[v]);
        }
        for (size_t i = 0; i < LANES; i++) {
            EACH_VECTOR (v) {
                if (type == DTYPE_F32)
                    store(panel + i * step_bytes + (size_t)v * sizeof(vec), squares[v][i]);
                else if (v % 2 == 1)
                    store(panel + i * step_bytes + (size_t)(v / 2) * sizeof(vec),
                          (vec)((uvec)squares[v - 1][i] >> 16 | ((uvec)squares[v][i] & 0xFFFF0000)));
            }
        }
    }
}

KERNEL void make_word_panel(const word *columns, size_t stride, int lines, void *panel)
{
    make_panel_of(columns, stride, lines, panel, DTYPE_F32);
}

INLINE void store_operands(const ivec *operands, size_t count, word *into)
{
    UNROLL
    for (size_t p = 0; p < STRASSEN_PRODUCTS; p++)
        store(into + p * count, (vec)operands[p]);
}

/* Here and below, the blocks are named as in the textbooks: a12 is the first tile's second half. */
INLINE void split_rows_of(const word *even, const word *odd, size_t count, word *into, bool f)
{
    for (size_t i = 0; i < count; i += LANES) {
        ivec a11 = load_words(even + i), a12 = load_words(even + count + i);
        ivec a21 = load_words(odd + i), a22 = load_words(odd + count + i);
        ivec operands[] = {add_words(a11, a22, f),      add_words(a21, a22, f),     a11, a22, add_words(a11, a12, f),
                           subtract_words(a21, a11, f), subtract_words(a12, a22, f)};
        store_operands(operands, count, into + i);
    }
}

INLINE void split_panels_of(const word *left, const word *right, size_t count, word *into, bool f)
{
    for (size_t i = 0; i < count; i += LANES) {
        ivec b11 = load_words(left + i), b21 = load_words(left + count + i);
        ivec b12 = load_words(right + i), b22 = load_words(right + count + i);
        ivec operands[] = {add_words(b11, b22, f),      b11, subtract_words(b12, b22, f),
                           subtract_words(b21, b11, f), b22, add_words(b11, b12, f),
                           add_words(b21, b22, f)};
        store_operands(operands, count, into + i);
    }
}

INLINE void add_scaled(ivec products, vec col_scales, float row_scale, float *sums, bool resume, bool floats)
{
    vec values = floats ? (vec)products : __builtin_convertvector(products, vec);
    store(sums, multiply_add(values * col_scales, splat(row_scale), resume ? load(sums) : splat(0)));
}

INLINE void add_plain_of(span_sums s, bool floats)
{
    for (size_t r = 0; r < (size_t)s.rows; r++)
        EACH_VECTOR (v) {
            size_t col = (size_t)v * LANES;
            add_scaled(load_words(s.products + r * TILE_COLS + col), load(s.col_scales[0] + col), s.row_scales[r],
                       s.sums + r * s.stride + col, s.resume, floats);
        }
}

INLINE void add_strassen_of(span_sums s, bool f)
{
    for (size_t r = 0; r < (size_t)s.rows; r++) {
        EACH_VECTOR (v) {
            size_t col = (size_t)v * LANES;
            ivec m[1 + STRASSEN_PRODUCTS];
            UNROLL
            for (size_t p = 0; p < STRASSEN_PRODUCTS; p++)
                m[1 + p] = load_words(s.products + (p * (size_t)s.rows + r) * TILE_COLS + col);
            ivec c[2][2] = {
                {add_sums(add_sums(m[1], m[4], f), subtract_sums(m[7], m[5], f), f), add_sums(m[3], m[5], f)},
                {add_sums(m[2], m[4], f), add_sums(subtract_sums(m[1], m[2], f), add_sums(m[3], m[6], f), f)}};
            UNROLL
            for (size_t i = 0; i < 4; i++) {
                size_t row = 2 * r + i / 2, panel = i % 2;
                add_scaled(c[i / 2][panel], load(s.col_scales[panel] + col), s.row_scales[row],
                           s.sums + row * s.stride + panel * TILE_COLS + col, s.resume, f);
            }
        }
    }
}

/* Defines NAME's functions, for WORD_FUNCTIONS(NAME) to list in a word_format. */
#define DEFINE_WORD_FUNCTIONS(NAME, floats)                                                                \
    KERNEL float NAME##_encode(const float *x, const float *factors, int count, size_t stride, word *into) \
    {                                                                                                      \
        return encode_span(x, factors, count, stride, into, floats);                                       \
    }                                                                                                      \
    KERNEL void NAME##_split_rows(const word *even, const word *odd, size_t count, word *into)             \
    {                                                                                                      \
        split_rows_of(even, odd, count, into, floats);                                                     \
    }                                                                                                      \
    KERNEL void NAME##_split_panels(const word *left, const word *right, size_t count, word *into)         \
    {                                                                                                      \
        split_panels_of(left, right, count, into, floats);                                                 \
    }                                                                                                      \
    KERNEL void NAME##_add_plain(const span_sums *s)                                                       \
    {                                                                                                      \
        add_plain_of(*s, floats);                                                                          \
    }                                                                                                      \
    KERNEL void NAME##_add_strassen(const span_sums *s)                                                    \
    {                                                                                                      \
        add_strassen_of(*s, floats);                                                                       \
    }
#define WORD_FUNCTIONS(NAME)                                                                       \
    .encode = NAME##_encode, .split_rows = NAME##_split_rows, .split_panels = NAME##_split_panels, \
    .add_plain = NAME##_add_plain, .add_strassen = NAME##_add_strassen

#define INT16_WORDS(NAME)                                             \
    DEFINE_WORD_FUNCTIONS(NAME, false)                                \
    static const word_format NAME = {2,                               \
                                     SPAN_VALUES / 2,                 \
                                     ROTATED_VALUES / 2,              \
                                     DTYPE_F32,                       \
                                     WORD_FUNCTIONS(NAME),            \
                                     .rotation_gain = ROTATED_VALUES, \
                                     .make_panel = make_word_panel}

/* The rest of the arguments are its tiles. */
#define WORD_PRODUCT(arithmetic, word_kind, ...)                                                                    \
    {                                                                                                               \
        .tile_cols = TILE_COLS, .precision = (arithmetic), .kernels = &KERNEL_SET, .words = (word_kind), .tiles = { \
            __VA_ARGS__                                                                                             \
        }                                                                                                           \
    }
