/* Tiles of word products, for any instruction set; see words.h. A file supplies the instruction, as a dot_fn, and names
 * a tile with PLAIN_TILE or WINOGRAD_TILE. */
#pragma once

#include "device/cpu/vector_tile.h"

/* In each lane, `sums` plus the dot product of that lane's two words. */
typedef ivec dot_fn(ivec sums, ivec weights, ivec values);

typedef struct {
    ivec at[TILE_ROWS][TILE_VECTORS];
} integer_tile;

/* Each is a constant once inlined. */
typedef struct {
    dot_fn *dot;
    bool floats;
    int pairs; /* of a line's words, i and i + HALF_LINE go Winograd's way for i below this */
} word_arithmetic;

enum { HALF_LINE = LINE_WORDS / 2, LINE_PREFETCHES = TILE_COLS / 8 };

INLINE ivec load_words(const word *from)
{
    return (ivec)load(from);
}

INLINE ivec add_words(ivec a, ivec b, bool floats)
{
    return floats ? (ivec)((vec)a + (vec)b) : (ivec)((usvec)a + (usvec)b);
}

INLINE ivec subtract_words(ivec a, ivec b, bool floats)
{
    return floats ? (ivec)((vec)a - (vec)b) : (ivec)((usvec)a - (usvec)b);
}

INLINE ivec add_sums(ivec a, ivec b, bool floats)
{
    return floats ? (ivec)((vec)a + (vec)b) : (ivec)((uvec)a + (uvec)b);
}

INLINE ivec subtract_sums(ivec a, ivec b, bool floats)
{
    return floats ? (ivec)((vec)a - (vec)b) : (ivec)((uvec)a - (uvec)b);
}

INLINE void load_step(const word *b, int step, ivec *weights)
{
    EACH_VECTOR (v)
        weights[v] = load_words(b + (size_t)step * TILE_COLS + (size_t)v * LANES);
}

INLINE void add_plainly(word_arithmetic how, ivec *sums, const word *value, const ivec *weights)
{
    ivec values = splat_word(value);
    EACH_VECTOR (v)
        sums[v] = how.dot(sums[v], weights[v], values);
}

INLINE void add_pair(word_arithmetic how, ivec *sums, const word *value, const ivec *first, const ivec *second)
{
    ivec a0 = splat_word(value), a1 = splat_word(value + HALF_LINE);
    EACH_VECTOR (v)
        sums[v] = how.dot(sums[v], add_words(a0, second[v], how.floats), add_words(a1, first[v], how.floats));
}

INLINE void plain_step(word_arithmetic how, integer_tile *t, int rows, const word *a, const word *b, int step)
{
    ivec weights[TILE_VECTORS];
    load_step(b, step, weights);
    EACH_ROW (r, rows)
        add_plainly(how, t->at[r], a + (size_t)r * LINE_WORDS + step, weights);
}

INLINE void paired_step(word_arithmetic how, integer_tile *t, int rows, const word *a, const word *b, int step)
{
    ivec first[TILE_VECTORS], second[TILE_VECTORS];
    load_step(b, step, first);
    load_step(b, step + HALF_LINE, second);
    EACH_ROW (r, rows)
        add_pair(how, t->at[r], a + (size_t)r * LINE_WORDS + step, first, second);
}

/* A pair and a plain step at once, which loads adders and multipliers evenly. The plain one lags by two rows, so
 * that no sum waits for itself. */
INLINE void mixed_step(word_arithmetic how, integer_tile *t, int rows, const word *a, const word *b, int step,
                       int plain)
{
    ivec first[TILE_VECTORS], second[TILE_VECTORS], third[TILE_VECTORS];
    load_step(b, step, first);
    load_step(b, step + HALF_LINE, second);
    load_step(b, plain, third);
    EACH_ROW (r, rows + 2) {
        if (r < rows)
            add_pair(how, t->at[r], a + (size_t)r * LINE_WORDS + step, first, second);
        if (r >= 2)
            add_plainly(how, t->at[r - 2], a + (size_t)(r - 2) * LINE_WORDS + plain, third);
    }
}

/* The line's `index`th word that is in no pair. */
INLINE int unpaired_word(word_arithmetic how, int index)
{
    return how.pairs + index / 2 + index % 2 * HALF_LINE;
}

INLINE void add_line(word_arithmetic how, integer_tile *t, int rows, word_job *job)
{
    const word *a = job->a, *b = job->b;
    int unpaired = LINE_WORDS - 2 * how.pairs, steps = MAX(how.pairs, unpaired);
    UNROLL
    for (int i = 0; i < steps; i++) {
        UNROLL
        for (int row = i * rows / steps; row < (i + 1) * rows / steps; row++)
            __builtin_prefetch(job->next_a + (size_t)row * LINE_WORDS);
        UNROLL
        for (int fetch = i * LINE_PREFETCHES / steps; fetch < (i + 1) * LINE_PREFETCHES / steps; fetch++)
            job->prefetch = prefetch_and_step(job->prefetch, job->prefetch_bytes / LINE_PREFETCHES);
        if (VECTOR_REGISTERS > 16 && i < how.pairs && i < unpaired) {
            mixed_step(how, t, rows, a, b, i, unpaired_word(how, i));
            continue;
        }
        if (i < how.pairs)
            paired_step(how, t, rows, a, b, i);
        if (i < unpaired)
            plain_step(how, t, rows, a, b, unpaired_word(how, i));
    }
}

INLINE void start_tile(word_arithmetic how, integer_tile *t, int rows, const word *row_starts, const word *col_starts)
{
    EACH_ROW (r, rows)
        EACH_VECTOR (v)
            t->at[r][v] = how.pairs == 0 ? (ivec){0}
                                         : add_sums(splat_word(row_starts + r),
                                                    load_words(col_starts + (size_t)v * LANES), how.floats);
}

INLINE void multiply_words(int rows, word_job job, word_arithmetic how)
{
    integer_tile t;
    start_tile(how, &t, rows, job.row_starts, job.col_starts);
    for (int left = job.lines; left > 0; left--) {
        add_line(how, &t, rows, &job);
        job.a += (size_t)rows * LINE_WORDS;
        job.next_a += (size_t)rows * LINE_WORDS;
        job.b += (size_t)LINE_WORDS * TILE_COLS;
    }
    EACH_ROW (r, rows)
        EACH_VECTOR (v)
            store(job.sums + (size_t)r * TILE_COLS + (size_t)v * LANES, (vec)t.at[r][v]);
}

INLINE void start_rows(word_arithmetic how, const word *a, int lines, int rows, word *starts)
{
    for (int r = 0; r < rows; r++) {
        ivec sums = {0}, start = {0};
        for (const word *line = a + (size_t)r * LINE_WORDS; line < a + (size_t)lines * (size_t)rows * LINE_WORDS;
             line += (size_t)rows * LINE_WORDS)
            sums = how.dot(sums, load_words(line), load_words(line + HALF_LINE));
        UNROLL
        for (int i = 0; i < how.pairs; i++) /* the other lanes are no pairs */
            start = subtract_sums(start, (ivec){sums[i]}, how.floats);
        starts[r] = (word)start[0];
    }
}

INLINE void start_cols(word_arithmetic how, const word *b, int lines, word *starts)
{
    enum { CHAINS = 4 }; /* as each product waits for the one before */
    ivec sums[CHAINS][TILE_VECTORS] = {{{0}}};
    for (int line = 0; line < lines; line++, b += (size_t)LINE_WORDS * TILE_COLS) {
        UNROLL
        for (int i = 0; i < how.pairs; i++) {
            ivec first[TILE_VECTORS], second[TILE_VECTORS];
            load_step(b, i, first);
            load_step(b, i + HALF_LINE, second);
            EACH_VECTOR (v)
                sums[i % CHAINS][v] = how.dot(sums[i % CHAINS][v], first[v], second[v]);
        }
    }
    EACH_VECTOR (v) {
        ivec start = {0};
        UNROLL
        for (int i = 0; i < CHAINS; i++)
            start = subtract_sums(start, sums[i][v], how.floats);
        store(starts + (size_t)v * LANES, (vec)start);
    }
}

/* Unrolled, this is a copy of the loop for each row count. */
INLINE void multiply_any_rows(int most_rows, const word_job *job, word_arithmetic how)
{
#define ROWS_ARE(count)                               \
    if ((count) <= most_rows && job->rows == (count)) \
        multiply_words(MIN(count, TILE_ROWS), *job, how);
    ROWS_ARE(1)
    else ROWS_ARE(2) else ROWS_ARE(3) else ROWS_ARE(4) else ROWS_ARE(5) else ROWS_ARE(6)
#if TILE_ROWS > 6
        else ROWS_ARE(7) else ROWS_ARE(8) else ROWS_ARE(9) else ROWS_ARE(10) else ROWS_ARE(11) else ROWS_ARE(12)
#endif
#undef ROWS_ARE
}

#define PLAIN_TILE(NAME, dot, floats)                                         \
    KERNEL void NAME##_multiply(const word_job *job)                          \
    {                                                                         \
        multiply_any_rows(TILE_ROWS, job, (word_arithmetic){dot, floats, 0}); \
    }                                                                         \
    static const word_tile NAME = {TILE_ROWS, NAME##_multiply}

#define WINOGRAD_TILE(NAME, dot, floats, pairs)                                       \
    KERNEL void NAME##_multiply(const word_job *job)                                  \
    {                                                                                 \
        multiply_any_rows(WINOGRAD_ROWS, job, (word_arithmetic){dot, floats, pairs}); \
    }                                                                                 \
    KERNEL void NAME##_rows(const word *a, int lines, int rows, word *starts)         \
    {                                                                                 \
        start_rows((word_arithmetic){dot, floats, pairs}, a, lines, rows, starts);    \
    }                                                                                 \
    KERNEL void NAME##_cols(const word *b, int lines, word *starts)                   \
    {                                                                                 \
        start_cols((word_arithmetic){dot, floats, pairs}, b, lines, starts);          \
    }                                                                                 \
    static const word_tile NAME = {WINOGRAD_ROWS, NAME##_multiply, NAME##_rows, NAME##_cols}
