#include "graph/matrix.h"

const char *const PRECISION_NAMES[] = {"f32", "bf16", "int16", "int8", NULL};

const char *const FORMAT_NAMES[] = {"as stored", "bf16", "int16", "int8", "rearranged"};

weight_format format_for_precision(precision p)
{
    static const weight_format formats[PRECISION_COUNT] = {
        [PRECISION_F32] = FORMAT_AS_STORED,
        [PRECISION_BF16] = FORMAT_BF16,
        [PRECISION_INT16] = FORMAT_INT16,
        [PRECISION_INT8] = FORMAT_INT8,
    };
    return formats[p];
}

precision precision_for_format(weight_format format)
{
    for (int p = 0; p < PRECISION_COUNT; p++)
        if (format_for_precision((precision)p) == format)
            return (precision)p;
    return PRECISION_F32;
}

bool matrix_open(const matrix *m, matrix_reader *reader, pirun_error *err)
{
    *reader = (matrix_reader){.matrix = m};
    for (int i = 0; i < m->part_count; i++) {
        if (!tensor_open(m->parts[i], &reader->parts[i], err)) {
            matrix_close(reader);
            return false;
        }
    }
    return true;
}

void matrix_close(matrix_reader *reader)
{
    for (int i = 0; i < MATRIX_MAX_PARTS; i++)
        tensor_close(&reader->parts[i]);
}

const void *matrix_at(const matrix_reader *reader, int row, int col)
{
    const matrix *m = reader->matrix;
    int part = 0;
    while (part + 1 < m->part_count && row >= tensor_rows(m->parts[part]))
        row -= tensor_rows(m->parts[part++]);
    size_t start = (size_t)row * (size_t)tensor_cols(m->parts[part]) + (size_t)(m->first_col + col);
    return (const char *)reader->parts[part].values + start * dtype_size(m->type);
}

void matrix_read(const matrix_reader *reader, int row, int col, int count, void *into)
{
    const matrix *m = reader->matrix;
    memcpy(into, matrix_at(reader, row, col), (size_t)count * dtype_size(m->type));
    if (m->column_scale)
        for (int i = 0; i < count; i++)
            ((float *)into)[i] *= m->column_scale[col + i];
}
