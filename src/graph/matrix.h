/* The weights of a linear node: a view of stored tensors, which a back end reads once to pack them its own way. */
#pragma once

#include "base/tensor.h"

enum { MATRIX_MAX_PARTS = 3 };

/* The arithmetic of a product, whatever format its weights have. Sums are always float32. */
typedef enum {
    PRECISION_F32,
    PRECISION_BF16,
    PRECISION_INT16,
    PRECISION_INT8,
    PRECISION_COUNT,
    PRECISION_AUTO = PRECISION_COUNT /* only in settings: whichever of these the device is best at */
} precision;

extern const char *const PRECISION_NAMES[PRECISION_COUNT + 1]; /* ends with NULL */

/* How a device keeps a matrix. That is apart from the arithmetic done on it, though no back end has every pair. */
typedef enum {
    FORMAT_AS_STORED,
    FORMAT_BF16,
    FORMAT_INT16,
    FORMAT_INT8,
    FORMAT_REARRANGED, /* every bit as stored, for a float32 product that does not take the plain sums */
    FORMAT_COUNT
} weight_format;

extern const char *const FORMAT_NAMES[FORMAT_COUNT];

/* The format that a precision's products read without converting it. */
weight_format format_for_precision(precision p);
precision precision_for_format(weight_format format);

typedef struct {
    int id; /* its place in the graph's list; equal matrices are one object */
    int rows, cols;
    dtype type; /* in the checkpoint */
    int part_count;
    const tensor *parts[MATRIX_MAX_PARTS]; /* stacked by rows */
    int first_col;                         /* the view starts at this column of each part */
    const float *column_scale;             /* multiplies each row; only ever set for float32 */
    bool gated;                            /* two equal halves, gate then up, that give one output */
    bool sensitive;                        /* small and close to the input or output, so never worth narrowing */
    bool needs_16_bits;                    /* little work but much of the error, so int8 leaves it at int16 */
    weight_format format;
} matrix;

static inline size_t matrix_bytes(const matrix *m)
{
    return (size_t)m->rows * (size_t)m->cols * dtype_size(m->type);
}

/* While it is open, any number of threads may read from it. */
typedef struct {
    const matrix *matrix;
    tensor_data parts[MATRIX_MAX_PARTS];
} matrix_reader;

bool matrix_open(const matrix *m, matrix_reader *reader, pirun_error *err);
void matrix_close(matrix_reader *reader);

/* Where an element is stored, without its column's scale. The rest of its row follows it. */
const void *matrix_at(const matrix_reader *reader, int row, int col);

/* Copies `count` elements of a row, in the stored type. */
void matrix_read(const matrix_reader *reader, int row, int col, int count, void *into);
