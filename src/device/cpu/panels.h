/* Where a packed matrix keeps what: its panels one after another, and then its balance, if it has one.
 *
 * A panel is a run of chunks or, for a word product, of spans. A span is a scale for each column, and then its words.
 */
#pragma once

#include "device/cpu/kernels.h"

typedef struct {
    int first, count;
} range;

/* Part `index` of `total` things cut into `parts` that differ by at most one. */
static inline range share(int total, int parts, int index)
{
    int first = (int)((int64_t)total * index / parts);
    return (range){first, (int)((int64_t)total * (index + 1) / parts) - first};
}

/* The part that holds `item`. */
static inline int share_of(int total, int parts, int item)
{
    return (int)(((int64_t)(item + 1) * parts - 1) / total);
}

typedef struct {
    int index;
    int first_col, cols; /* without padding */
    int first_line, lines;
} span;

static inline int span_count(int depth, const word_format *f)
{
    return CEIL_DIV(depth, f->span_words * f->per_word);
}

/* Spans are nearly equal, so that none is too short to keep the multipliers busy. */
static inline span span_at(int depth, const word_format *f, int index)
{
    int block_cols = f->block_words * f->per_word, block_lines = f->block_words / LINE_WORDS;
    range blocks = share(CEIL_DIV(depth, block_cols), span_count(depth, f), index);
    int first_col = blocks.first * block_cols;
    return (span){index, first_col, MIN(blocks.count * block_cols, depth - first_col), blocks.first * block_lines,
                  blocks.count * block_lines};
}

static inline size_t spans_bytes(int spans, int lines, const product_kernel *product)
{
    size_t line_bytes = LINE_WORDS * dtype_size(product->words->panel_type);
    return ((size_t)spans * sizeof(float) + (size_t)lines * line_bytes) * (size_t)product->tile_cols;
}

static inline size_t span_offset(span s, const product_kernel *product)
{
    return spans_bytes(s.index, s.first_line, product);
}

static inline size_t span_bytes(span s, const product_kernel *product)
{
    return spans_bytes(1, s.lines, product);
}

static inline int panel_outputs(const matrix *m, const product_kernel *product)
{
    return m->gated ? product->tile_cols / 2 : product->tile_cols;
}

/* Strassen takes panels in twos. */
static inline int panel_count(const matrix *m, const product_kernel *product)
{
    int needed = CEIL_DIV(m->gated ? m->rows / 2 : m->rows, panel_outputs(m, product));
    return product->words ? ROUND_UP(needed, 2) : needed;
}

static inline size_t panel_bytes(const matrix *m, const product_kernel *product)
{
    if (!product->words)
        return (size_t)CEIL_DIV(m->cols, product->chunk) * (size_t)product->panel_chunk_bytes;
    span last = span_at(m->cols, product->words, span_count(m->cols, product->words) - 1);
    return span_offset(last, product) + span_bytes(last, product);
}

static inline bool is_balanced(const product_kernel *product)
{
    return product->format || product->words;
}

static inline size_t balance_offset(const matrix *m, const product_kernel *product)
{
    return (size_t)panel_count(m, product) * panel_bytes(m, product);
}

/* pack.c. Without a product kernel, weights are copied as they are. */
size_t packed_bytes(const matrix *m, const product_kernel *product);
bool pack_matrix(const matrix *m, const product_kernel *product, pool *threads, char *into, pirun_error *err);

/* balance.c: a factor for each column that evens the matrix out. A product divides the weights by it, and multiplies
 * the rows by it. */
bool find_balance(const matrix_reader *reader, const kernel_set *kernels, pool *threads, float *balance,
                  pirun_error *err);

enum { READ_COLS = 256 }; /* a multiple of every kernel's chunk */

void read_floats(const matrix_reader *reader, const kernel_set *kernels, int row, range cols, float *into);
