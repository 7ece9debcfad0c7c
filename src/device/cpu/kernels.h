/* The CPU's kernels. An instruction set supplies small pieces (a tile of a product, a row of a norm); the code that
 * blocks the work and shares it among threads is written once. No piece's result depends on that sharing. */
#pragma once

#include "base/numbers.h"
#include "device/backend.h"
#include "device/cpu/words.h"
#include "graph/segment.h"

enum { CACHE_LINE = 64, TILE_MAX_ROWS = 12, TILE_MAX_COLS = 32 };

/* Rows in memory. An absent operand has no data. Only the reference takes any type but float32. */
typedef struct {
    float *data;
    size_t stride;
    int rows, cols;
    dtype type;
} operand;

static inline float *row_at(const operand *x, int row)
{
    return x->data + (size_t)row * x->stride;
}

/* For an operand that repeats, or is absent. */
static inline const float *repeated_row(const operand *x, int row)
{
    return x->data ? row_at(x, row % x->rows) : NULL;
}

typedef struct kernel_set kernel_set;

/* A launch with its addresses and sizes worked out. */
typedef struct {
    const node *node;
    operand out, in[NODE_MAX_INPUTS];
    const void *weights;
    int variant;
    const kernel_set *kernels;
    pool *threads;
    char *scratch; /* as much as the operation asked for, on a cache line */
    bool trial;    /* a product may stop short along the depth */

    /* For attention in 16 bits: the launch's two stores, and the room that they are in. */
    const struct key_store *stores;
    word *packed_keys;
} cpu_call;

/* ---- Matrix products ----
 *
 * Weights are packed in panels of `tile_cols` outputs, and rows in tiles of at most `tile_rows`. Both are laid out
 * along the depth in chunks of `chunk` values, so that any run of chunks is contiguous. The last is padded with zeros.
 * Word products have spans instead, and fill in only `tile_cols`, `precision`, `words` and `tiles`.
 */

typedef struct {
    int rows; /* even, and the row count that `a` was packed with */
    int chunks;
    const char *a, *b;
    float *sums;           /* [rows][tile_cols] */
    bool resume;           /* add to the sums instead of starting from zero */
    const char *prefetch;  /* weights that will be needed soon, */
    size_t prefetch_bytes; /* and how much of them to ask for in each chunk */
} tile_job;

typedef struct product_kernel {
    int tile_rows, tile_cols, chunk;
    int row_chunk_bytes, panel_chunk_bytes; /* of one packed row, and of one panel */

    /* `values` is [tile_cols][chunk], with `stride` bytes to a row: in the stored type for a float32 product, else
     * floats. */
    void (*pack_panel_chunk)(const void *values, size_t stride, char *into);
    /* Packs a row as row `index` of a tile of `rows`. 8-bit products multiply it by `balance` first. */
    void (*pack_row)(const float *x, const float *balance, int depth, int index, int rows, char *tile);
    void (*multiply)(const tile_job *job);
    precision precision;
    const struct int8_format *format; /* NULL in the other precisions */
    /* Only in float32: turns steps of a panel into rows of floats, `stride` apart, for a BLAS. */
    void (*widen_steps)(const char *panel, int steps, size_t stride, float *into);

    const kernel_set *kernels; /* which read the weights; NULL if they are packed as they are stored */
    const word_format *words;
    const word_tile *tiles[2]; /* the second, if there is one, is Winograd's and gives the same sums */
} product_kernel;

/* What becomes of one row of sums, across some panels. For a gated product each panel is half gate, half up. */
typedef struct {
    const float *sums;
    size_t panel_stride;
    const float *bias, *gain, *residual;
    float *out;
    int count;
    int activation;
    bool gated;
} epilogue;

/* ---- Attention ----
 *
 * A task takes `tile_cols` queries and keeps one in each vector lane. Keys and values are then read where they are,
 * and the softmax needs no sums across lanes.
 */

enum { KEY_BLOCK = 96 }; /* keys whose values and weights stay in cache while all columns of V pass */

typedef struct {
    const float *k, *v;
    size_t k_stride, v_stride;
    int count;
    word *packed; /* in 16 bits; see packed_keys.h */
} key_run;

enum { KEY_RUNS = 2 }; /* the past, then its own */

typedef struct {
    const float *queries[TILE_MAX_COLS];
    float *outs[TILE_MAX_COLS];
    int query_count, head_size;
    key_run runs[KEY_RUNS];
    const word_tile *tile; /* in 16 bits */
    operand mask;
    bool causal;
    int places[TILE_MAX_COLS]; /* of the queries in their segment */
    float *scratch;            /* see attention_scratch */
} attention_job;

/* ---- The rest go row by row ---- */

typedef struct {
    float *out;
    const float *x, *second, *third;
    int cols, second_cols;
    const node_attributes *attr;
} row_job;

typedef void row_fn(const row_job *job);

struct kernel_set {
    int tile_cols;
    row_fn *rows[OP_COUNT];
    /* Turns weights into floats. Only float32 ones may have `factors`. */
    void (*widen_stored)(dtype type, const void *from, const float *factors, size_t count, float *into);
    /* Adds a row's squares to `sums`, scaled so that the row times `inverse` would have length 1. */
    void (*add_row_squares)(const float *row, const float *inverse, size_t width, float *sums);
    void (*finish)(const epilogue *e);
    void (*attend)(const attention_job *job);
    void (*attend_in_int16)(const attention_job *job);
    void (*pack_keys)(const key_run *run, int head_size, const word_tile *how);
    void (*pack_values)(const key_run *run, int head_size, const word_tile *how);
    const product_kernel *float_products;      /* by stored type */
    const product_kernel *rearranged_products; /* word products for FORMAT_REARRANGED in f32 and bf16; may be NULL */
    int rearranged_from_rows;                  /* with fewer, those are slower than float_products */
};

extern const kernel_set AVX2_KERNELS, AVX512_KERNELS, NEON_KERNELS;
extern const product_kernel AVX2_INT16, AVX2_INT8, AVX_VNNI_INT16, AVX_VNNI_INT8;
extern const product_kernel AVX512_INT16, AVX512_INT8, AVX512_VNNI_INT16, AVX512_VNNI_INT8, AVX512_BF16;
extern const product_kernel NEON_INT16, NEON_DOT_INT8, NEON_I8MM_INT8;

/* isa.c: what this processor can run. */
typedef struct {
    const char *name;
    const kernel_set *kernels;                       /* NULL for the scalar reference */
    const product_kernel *products[PRECISION_COUNT]; /* besides float32 */
} cpu_level;

extern const char *const CPU_LEVEL_NAMES[];

/* NEON multiplies no more 16-bit values at a time than it does floats. */
#ifdef __x86_64__
enum { INT16_BEATS_FLOATS = true };
#else
enum { INT16_BEATS_FLOATS = false };
#endif

/* The named level, or for "auto" the best. False if this processor lacks it. */
bool cpu_find_level(const char *name, cpu_level *level);

/* Whether vector additions have ports of their own, as from Zen 3 on. Only then is Winograd's way sure to gain. */
bool cpu_has_spare_adders(void);

/* The tile that a word product takes unless the tuner finds better. */
static inline const word_tile *usual_tile(const product_kernel *product)
{
    return product->tiles[product->tiles[1] && cpu_has_spare_adders()];
}

/* cpu.c. NULL for the scalar reference. A format that the processor lacks stays as stored, and runs in float32. */
const product_kernel *product_for(const device *d, const matrix *m);

/* reference.c: every operation in plain loops, with the weights as they are stored. */
void reference_run(const cpu_call *call);
size_t reference_scratch(const launch *l, int threads);

/* linear.c takes any product, and hands word products to linear_spans.c. */
void linear_run(const cpu_call *call, const product_kernel *product);
size_t linear_scratch(const launch *l, const product_kernel *product, const int *limits, int threads);
int linear_variants(const product_kernel *product);

/* attention.c. `int16` is NULL for float32. */
void attention_run(const cpu_call *call, const product_kernel *int16);
size_t attention_scratch(const launch *l, int threads);

/* rows.c */
void rows_run(const cpu_call *call);
