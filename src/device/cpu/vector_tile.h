/* A tile of sums in registers: up to TILE_ROWS rows of TILE_VECTORS vectors, which the instruction set's file defines.
 * Every loop here is unrolled, and every `rows` is a constant once inlined, so the array never reaches memory. */
#pragma once

#include "device/cpu/vector.h"

/* A product's loop takes this many steps along the depth for each prefetch. */
#ifndef STEPS_TOGETHER
#define STEPS_TOGETHER 1
#endif

enum { TILE_COLS = TILE_VECTORS * LANES };

typedef struct {
    vec at[TILE_ROWS][TILE_VECTORS];
} tile;

#define EACH_ROW(r, rows) UNROLL for (int r = 0; r < (rows); r++)    /* NOLINT(bugprone-macro-parentheses) */
#define EACH_VECTOR(v) UNROLL for (int v = 0; v < TILE_VECTORS; v++) /* NOLINT(bugprone-macro-parentheses) */

/* Expands `call` for each even row count, which it takes as its first argument. */
#define ROWS_CASE(count, call, ...)               \
    case count:                                   \
        call(MIN(count, TILE_ROWS), __VA_ARGS__); \
        break;
#if TILE_ROWS > 6
#define TALL_ROWS_CASES(...) ROWS_CASE(8, __VA_ARGS__) ROWS_CASE(10, __VA_ARGS__) ROWS_CASE(12, __VA_ARGS__)
#else
#define TALL_ROWS_CASES(...)
#endif
#define FOR_EVEN_ROWS(rows, ...)                                                                              \
    do {                                                                                                      \
        switch (rows) {                                                                                       \
            ROWS_CASE(2, __VA_ARGS__)                                                                         \
            ROWS_CASE(4, __VA_ARGS__) ROWS_CASE(6, __VA_ARGS__) TALL_ROWS_CASES(__VA_ARGS__) default : break; \
        }                                                                                                     \
    } while (0)

/* Puts 32 bits from memory in every lane, by the instruction that leaves the arithmetic units free. With AVX-512 that
 * is the integer one: on Zen 4 the float one takes an adder's turn, which costs Winograd's tile two fifths of its
 * speed. */
INLINE ivec splat_word(const void *from)
{
#if LANES == 16
    ivec words;
    __asm__("vpbroadcastd %1, %0" : "=v"(words) : "m"(*(const char(*)[4])from));
    return words;
#else
    float bits;
    memcpy(&bits, from, sizeof bits);
    return (ivec)splat(bits);
#endif
}

INLINE float *tile_cell(float *sums, int row, int vector)
{
    return sums + (size_t)row * TILE_COLS + (size_t)vector * LANES;
}

INLINE void tile_start(tile *t, int rows, int vectors, float *sums, bool resume)
{
    EACH_ROW (r, rows)
        EACH_VECTOR (v)
            t->at[r][v] = resume && v < vectors ? load(tile_cell(sums, r, v)) : splat(0);
}

/* The compiler drops the work on vectors that are not stored. */
INLINE void tile_store(const tile *t, int rows, int vectors, float *sums)
{
    EACH_ROW (r, rows)
        EACH_VECTOR (v)
            if (v < vectors)
                store(tile_cell(sums, r, v), t->at[r][v]);
}

/* Adds the outer product of a[0], a[step], ... and `b`. */
INLINE void tile_add(tile *t, int rows, const float *a, size_t step, const vec *b)
{
    EACH_ROW (r, rows) {
        vec factor = (vec)splat_word(a + (size_t)r * step);
        EACH_VECTOR (v)
            t->at[r][v] = multiply_add(factor, b[v], t->at[r][v]);
    }
}

/* Into the second-level cache. Asking for one line several times costs less than a branch would. */
INLINE const char *prefetch_and_step(const char *from, size_t step)
{
    __builtin_prefetch(from, 0, 2);
    return from + step;
}
