/* Evens out a matrix's columns before it is rounded to integers, from the weights alone.
 *
 * Real networks have input channels thousands of times larger than the rest, met by weights that are as much smaller.
 * With each column of W divided by its size, and x multiplied by it, a channel's magnitude is its true share of the
 * output. Rounding errors are then a fixed fraction of the output, however the network split the scale between x and W.
 * Rows are normalised as the sizes are measured, so that a few large rows do not decide them.
 */
#include "base/random.h"
#include "device/cpu/panels.h"

/* Rows are summed in this many slabs, in a fixed order, whatever the number of threads. */
enum { SLABS = 16, SAMPLE_ROWS = 256, SAMPLE_ROUNDS = 3 };

typedef struct {
    const matrix_reader *reader;
    const kernel_set *kernels;
    size_t width; /* the columns, padded to READ_COLS */
    int rows;     /* how many are read, evenly spread */
    float *inverse;
    float *slabs; /* for each, a row's values and then each column's sum of squares */
} balance_work;

static void measure_slab(const void *job, int slab, int worker)
{
    (void)worker;
    const balance_work *w = job;
    const matrix *m = w->reader->matrix;
    float *values = w->slabs + 2 * (size_t)slab * w->width, *sums = values + w->width;
    memset(sums, 0, w->width * sizeof *sums);
    for (int i = w->rows * slab / SLABS; i < w->rows * (slab + 1) / SLABS; i++) {
        read_floats(w->reader, w->kernels, (int)((int64_t)i * m->rows / w->rows), (range){0, m->cols}, values);
        w->kernels->add_row_squares(values, w->inverse, w->width, sums);
    }
}

/* Sizes are relative to the largest. None is so small that its inverse could overflow a sum. */
static void measure(balance_work *w, int rows, pool *threads, float *sizes)
{
    w->rows = rows;
    pool_run(threads, measure_slab, w, SLABS);
    float largest = 1e-30F;
    for (size_t col = 0; col < w->width; col++) {
        float sum = 0;
        for (size_t slab = 0; slab < SLABS; slab++)
            sum += w->slabs[(2 * slab + 1) * w->width + col];
        sizes[col] = sqrtf(sum);
        largest = MAX(sizes[col], largest);
    }
    for (size_t col = 0; col < w->width; col++) {
        sizes[col] = sizes[col] / largest < 1e-9F ? 1e-9F : sizes[col] / largest;
        w->inverse[col] = 1 / sizes[col];
    }
}

bool find_balance(const matrix_reader *reader, const kernel_set *kernels, pool *threads, float *balance,
                  pirun_error *err)
{
    const matrix *m = reader->matrix;
    arena memory = {0};
    balance_work w = {reader, kernels, .width = (size_t)ROUND_UP(m->cols, READ_COLS)};
    w.inverse = arena_alloc(&memory, (2 * SLABS + 1) * w.width, sizeof(float), err);
    if (!w.inverse)
        return false;
    w.slabs = w.inverse + w.width;
    for (size_t col = 0; col < w.width; col++)
        w.inverse[col] = 1;
    for (int round = 0; round < SAMPLE_ROUNDS; round++)
        measure(&w, MIN(m->rows, SAMPLE_ROWS), threads, balance);
    measure(&w, m->rows, threads, balance);

    /* Random signs, or the rotation would gather an offset that all channels share into one large value. */
    rng signs = {1};
    for (size_t col = 0; col < w.width; col++)
        balance[col] *= random_bits(&signs) & 1 ? 1.0F : -1.0F;
    arena_free(&memory);
    return true;
}
