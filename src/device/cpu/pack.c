/* Packs weights into panels, once, as they are read from the checkpoint. */
#include "device/cpu/panels.h"

#include <math.h>

typedef struct {
    const matrix *matrix;
    const product_kernel *product;
    matrix_reader reader;
    char *into;
    float *inverse_balance; /* NULL if there is none */
} pack_work;

static size_t balance_bytes(const matrix *m, const product_kernel *product)
{
    return is_balanced(product) ? (size_t)ROUND_UP(m->cols, READ_COLS) * sizeof(float) : 0;
}

size_t packed_bytes(const matrix *m, const product_kernel *product)
{
    size_t size = product ? balance_offset(m, product) + balance_bytes(m, product) : matrix_bytes(m);
    return ROUND_UP(size, CACHE_LINE);
}

void read_floats(const matrix_reader *reader, const kernel_set *kernels, int row, range cols, float *into)
{
    const matrix *m = reader->matrix;
    const float *factors = m->column_scale ? m->column_scale + cols.first : NULL;
    kernels->widen_stored(m->type, matrix_at(reader, row, cols.first), factors, (size_t)cols.count, into);
}

/* A panel's rows are read a piece of each at a time, which is more streams than the processor follows by itself. */
static void fetch_next_piece(const pack_work *w, int row, range cols)
{
    const matrix *m = w->matrix;
    bool last = cols.first + cols.count == m->cols;
    int next_row = last ? row + panel_outputs(m, w->product) : row;
    if (next_row >= m->rows)
        return;
    const char *next = matrix_at(&w->reader, next_row, last ? 0 : cols.first + cols.count);
    for (size_t at = 0; at < (size_t)cols.count * dtype_size(m->type); at += CACHE_LINE)
        __builtin_prefetch(next + at, 0, 2);
}

/* The matrix row that a panel's lane holds, or -1 for padding. */
static int source_row(const pack_work *w, int panel, int lane)
{
    const matrix *m = w->matrix;
    int outputs = panel_outputs(m, w->product), total = m->gated ? m->rows / 2 : m->rows;
    int output = panel * outputs + lane % outputs;
    return output < total ? output + lane / outputs * total : -1;
}

static void multiply_lane(float *restrict values, const float *restrict factors)
{
    for (int i = 0; i < READ_COLS; i++)
        values[i] *= factors[i];
}

/* READ_COLS values, as pack_panel_chunk takes them. */
static void read_lane(const pack_work *w, int row, int col, float *restrict into)
{
    int count = MIN(READ_COLS, w->matrix->cols - col);
    if (row < 0 || count < READ_COLS)
        memset(into, 0, READ_COLS * sizeof *into);
    if (row < 0)
        return;
    fetch_next_piece(w, row, (range){col, count});
    if (w->product->kernels)
        read_floats(&w->reader, w->product->kernels, row, (range){col, count}, into);
    else
        matrix_read(&w->reader, row, col, count, into);
    if (w->inverse_balance)
        multiply_lane(into, w->inverse_balance + col);
}

static void pack_chunks(const void *job, int panel, int worker)
{
    (void)worker;
    const pack_work *w = job;
    const matrix *m = w->matrix;
    const product_kernel *product = w->product;
    char *into = w->into + (size_t)panel * panel_bytes(m, product);
    _Alignas(
        CACHE_LINE) float values[TILE_MAX_COLS][READ_COLS + 16]; /* padded, or a column would share a few cache sets */
    size_t size = product->precision == PRECISION_F32 ? dtype_size(m->type) : sizeof(float);
    for (int col = 0; col < m->cols; col += READ_COLS) {
        for (int lane = 0; lane < product->tile_cols; lane++)
            read_lane(w, source_row(w, panel, lane), col, values[lane]);
        for (int k = 0; k < MIN(READ_COLS, m->cols - col); k += product->chunk, into += product->panel_chunk_bytes)
            product->pack_panel_chunk((const char *)values + (size_t)k * size, sizeof values[0], into);
    }
}

/* Returns the column's scale. */
static float encode_lane(const pack_work *w, int row, span s, word *into)
{
    _Alignas(CACHE_LINE) float values[SPAN_VALUES];
    range cols = {s.first_col, s.cols};
    if (row >= 0) {
        fetch_next_piece(w, row, cols);
        read_floats(&w->reader, w->product->kernels, row, cols, values);
    } else {
        memset(values, 0, sizeof values);
    }
    const word_format *format = w->product->words;
    return format->encode(values, w->inverse_balance + s.first_col, s.cols, LINE_WORDS, into) / format->rotation_gain;
}

static void pack_spans(const void *job, int panel, int worker)
{
    (void)worker;
    enum { STRIDE = SPAN_VALUES + LINE_WORDS }; /* padded, or a column would share a few cache sets */
    const pack_work *w = job;
    const product_kernel *product = w->product;
    _Alignas(CACHE_LINE) word columns[TILE_MAX_COLS][STRIDE];
    for (int index = 0; index < span_count(w->matrix->cols, product->words); index++) {
        span s = span_at(w->matrix->cols, product->words, index);
        float *scales = (float *)(w->into + (size_t)panel * panel_bytes(w->matrix, product) + span_offset(s, product));
        for (int lane = 0; lane < product->tile_cols; lane++)
            scales[lane] = encode_lane(w, source_row(w, panel, lane), s, columns[lane]);
        product->words->make_panel(columns[0], STRIDE, s.lines, scales + product->tile_cols);
    }
}

static bool prepare_balance(pack_work *w, pool *threads, arena *memory, pirun_error *err)
{
    float *balance = (float *)(w->into + balance_offset(w->matrix, w->product));
    w->inverse_balance = arena_alloc(memory, balance_bytes(w->matrix, w->product), 1, err);
    if (!w->inverse_balance || !find_balance(&w->reader, w->product->kernels, threads, balance, err))
        return false;
    for (int i = 0; i < w->matrix->cols; i++) {
        if (w->product->precision == PRECISION_F32 && isfinite(balance[i]))
            balance[i] = power_of_two_below(balance[i]); /* so that neither operand is rounded */
        w->inverse_balance[i] = balance[i] == 0 ? 0 : 1 / balance[i];
    }
    return true;
}

static bool pack_panels(pack_work *w, pool *threads, arena *memory, pirun_error *err)
{
    if (is_balanced(w->product) && !prepare_balance(w, threads, memory, err))
        return false;
    pool_run(threads, w->product->words ? pack_spans : pack_chunks, w, panel_count(w->matrix, w->product));
    return true;
}

bool pack_matrix(const matrix *m, const product_kernel *product, pool *threads, char *into, pirun_error *err)
{
    pack_work w = {m, product, .into = into};
    if (!matrix_open(m, &w.reader, err))
        return false;
    arena memory = {0};
    bool ok = !product || pack_panels(&w, threads, &memory, err);
    for (int row = 0; !product && row < m->rows; row++)
        matrix_read(&w.reader, row, 0, m->cols, into + (size_t)row * (size_t)m->cols * dtype_size(m->type));
    arena_free(&memory);
    matrix_close(&w.reader);
    return ok;
}
