/* Winograd's and Strassen's ways against the plain sums: the same bits in int16, and hardly more error in float32. */
#include "base/platform.h"
#include "base/random.h"
#include "device/cpu/panels.h"
#include "kernels/checks.h"

#include <math.h>

enum { TILE_LINES = 3, TILE_WORDS = TILE_LINES * LINE_WORDS };

static int64_t dot_halves(word a, word b)
{
    return (int64_t)(int16_t)a * (int16_t)b + (int64_t)(int16_t)(a >> 16) * (int16_t)(b >> 16);
}

/* Every value is as large as Strassen's operands get, so the sums wrap on the way, and at the end too. */
static void fill_with_extremes(word *words, size_t count, rng *random)
{
    const uint16_t halves[] = {2 * SPAN_VALUE_LIMIT, (uint16_t)(-2 * SPAN_VALUE_LIMIT), 2 * SPAN_VALUE_LIMIT, 1};
    for (size_t i = 0; i < count; i++)
        words[i] = halves[random_bits(random) % 4] | (word)halves[random_bits(random) % 4] << 16;
}

static bool check_integer_tile(const word_tile *tile, int rows, int cols, pirun_error *err)
{
    static word a[(TILE_WORDS + LINE_WORDS) * TILE_MAX_ROWS], b[TILE_WORDS * TILE_MAX_COLS];
    word row_starts[TILE_MAX_ROWS], col_starts[TILE_MAX_COLS], sums[TILE_MAX_ROWS * TILE_MAX_COLS];
    rng random = {(uint64_t)rows};
    fill_with_extremes(a, COUNT_OF(a), &random);
    fill_with_extremes(b, COUNT_OF(b), &random);
    if (tile->start_rows) {
        tile->start_rows(a, TILE_LINES, rows, row_starts);
        tile->start_cols(b, TILE_LINES, col_starts);
    }
    tile->multiply(&(word_job){rows, TILE_LINES, a, b, row_starts, col_starts, sums, a, (const char *)a});
    for (int i = 0; i < rows * cols; i++) {
        int64_t sum = 0;
        for (int k = 0; k < TILE_WORDS; k++)
            sum +=
                dot_halves(a[(k / LINE_WORDS * rows + i / cols) * LINE_WORDS + k % LINE_WORDS], b[k * cols + i % cols]);
        if (sums[i] != (word)sum)
            return fail(err, PIRUN_INTERNAL_ERROR, "int16 tile of %d rows: sum %d is wrong", rows, i);
    }
    return true;
}

/* Large enough for Strassen, and ragged in every direction. With few outputs, some row's would all be small by chance,
 * and its relative error large. */
#ifdef EMULATED
enum { ROWS = 97, DEPTH = 650, OUTPUTS = 97 };
#else
enum { ROWS = 613, DEPTH = 1100, OUTPUTS = 97 };
#endif

typedef enum { ORDINARY, OUTLIERS, SPIKES, KIND_COUNT } input_kind;

typedef struct {
    const kernel_set *kernels;
    dtype type;
    float x[ROWS][DEPTH], weights[OUTPUTS * DEPTH]; /* the weights are in `type` */
} problem;

typedef float results[ROWS][OUTPUTS];

/* OUTLIERS has what trained networks do: huge channels with tiny weights, huge ones with ordinary weights, and rows and
 * outputs of very different sizes. SPIKES rotate into spans that are all at the limit, and give the largest sums. */
static void fill_problem(problem *p, input_kind kind)
{
    rng random = {kind};
    for (int row = 0; row < ROWS + OUTPUTS; row++) {
        bool is_x = row < ROWS;
        for (int col = 0; col < DEPTH; col++) {
            double value = kind == SPIKES ? col % 128 == 0 : random_normal(&random);
            if (kind == OUTLIERS)
                value *=
                    (row % 7 == 3 ? 3e3 : 1) * (col % 97 == 5 ? (is_x ? 1e4 : 1e-4) : 1) * (is_x && col == 9 ? 1e3 : 1);
            if (is_x)
                p->x[row][col] = (float)value;
            else
                dtype_store(p->type, p->weights, (size_t)(row - ROWS) * DEPTH + (size_t)col, (float)value);
        }
    }
}

static bool multiply(problem *p, const product_kernel *product, int variant, int threads, results out, pirun_error *err)
{
    tensor stored = {.type = p->type, .rank = 2, .shape = {OUTPUTS, DEPTH}, .memory = p->weights};
    matrix m = {.rows = OUTPUTS, .cols = DEPTH, .type = p->type, .part_count = 1, .parts = {&stored}};
    launch sizes = {.out.rows.fixed = ROWS, .in[0].cols = DEPTH};
    arena memory = {0};
    char *packed = pages_alloc_in(&memory, packed_bytes(&m, product), err);
    cpu_call call = {&(node){.op = OP_LINEAR, .weights = &m},
                     {out[0], OUTPUTS, ROWS, OUTPUTS},
                     {{p->x[0], DEPTH, ROWS, DEPTH}},
                     packed,
                     variant,
                     p->kernels,
                     pool_open(threads, err),
                     pages_alloc_in(&memory, linear_scratch(&sizes, product, (int[GRAPH_VARIABLES]){0}, threads), err)};
    bool ok = packed && call.threads && call.scratch && pack_matrix(&m, product, call.threads, packed, err);
    if (ok)
        linear_run(&call, product);
    pool_close(call.threads);
    arena_free(&memory);
    return ok;
}

/* The worst row's. */
static double relative_error(results got, results exact)
{
    double worst = 0;
    for (int row = 0; row < ROWS; row++) {
        double errors[2] = {0}, sizes[2] = {0}; /* the small outputs apart from the large, which would hide them */
        for (int col = 0; col < OUTPUTS; col++) {
            errors[(ROWS + col) % 7 == 3] += pow((double)got[row][col] - exact[row][col], 2);
            sizes[(ROWS + col) % 7 == 3] += pow(exact[row][col], 2);
        }
        double error = sqrt(errors[0] / sizes[0] + errors[1] / sizes[1]);
        worst = error > worst || isnan(error) ? error : worst;
    }
    return worst;
}

static void multiply_in_doubles(const problem *p, results out)
{
    for (size_t col = 0; col < OUTPUTS; col++) {
        float weights[DEPTH];
        dtype_widen(p->type, (const char *)p->weights + col * DEPTH * dtype_size(p->type), DEPTH, weights);
        for (int row = 0; row < ROWS; row++) {
            double sum = 0;
            for (int k = 0; k < DEPTH; k++)
                sum += (double)p->x[row][k] * weights[k];
            out[row][col] = (float)sum;
        }
    }
}

static bool same_bits(const void *a, const void *b, size_t size)
{
    return memcmp(a, b, size) == 0;
}

/* It is paired with another row, which must not suffer. */
static bool check_bad_row(problem *p, const product_kernel *product, results clean, pirun_error *err)
{
    static results got;
    enum { BAD = 10 };
    p->x[BAD][3] = INFINITY;
    if (!multiply(p, product, 0, 2, got, err))
        return false;
    for (int col = 0; col < OUTPUTS; col++) {
        if (isfinite(got[BAD][col]))
            return fail(err, PIRUN_INTERNAL_ERROR, "an infinite value gave a finite sum");
        got[BAD][col] = clean[BAD][col];
    }
    return relative_error(got, clean) < 1e-5 || fail(err, PIRUN_INTERNAL_ERROR, "an infinite value spoilt another row");
}

static bool check_kind(problem *p, const product_kernel *product, input_kind kind, pirun_error *err)
{
    static results exact, first, other;
    fill_problem(p, kind);
    multiply_in_doubles(p, exact);
    if (!multiply(p, product, 0, 1, first, err))
        return false;
    if (!multiply(p, &p->kernels->float_products[p->type], 0, 1, other, err))
        return false;
    double error = relative_error(first, exact), plain_error = relative_error(other, exact);
    double limit = product->precision == PRECISION_F32 ? 2 * plain_error : 1e-3;
    if (!(error <= limit))
        return fail(err, PIRUN_INTERNAL_ERROR, "inputs of kind %d give an error of %.1e", kind, error);
    for (int variant = 0; variant < linear_variants(product); variant++) {
        if (!multiply(p, product, variant, 5 + variant, other, err))
            return false;
        if (!same_bits(first, other, sizeof other))
            return fail(err, PIRUN_INTERNAL_ERROR, "variant %d on more threads gives other bits", variant);
    }
    return kind != ORDINARY || check_bad_row(p, product, first, err);
}

bool check_word_product(const kernel_set *kernels, const product_kernel *product, dtype type, pirun_error *err)
{
    static problem p;
    p.kernels = kernels;
    p.type = type;
    bool ok = true;
    for (int i = 0; product->precision == PRECISION_INT16 && i < COUNT_OF(product->tiles); i++)
        for (int rows = 1; ok && product->tiles[i] && rows <= product->tiles[i]->rows; rows++)
            ok = check_integer_tile(product->tiles[i], rows, product->tile_cols, err);
    for (int kind = 0; ok && kind < KIND_COUNT; kind++)
        ok = check_kind(&p, product, (input_kind)kind, err);
    return ok || fail_in(err, "%s words, from %s weights", PRECISION_NAMES[product->precision], dtype_name(type));
}
