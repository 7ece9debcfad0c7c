/* Blocks a matrix product for the caches and shares it among threads.
 *
 * Rows are packed once. A task then takes a band of row tiles and a group of weight panels, and goes along the depth in
 * slices: the group's slice stays in the second-level cache while each tile's slice, in the first, meets all its
 * panels. Each sum runs along the depth in order whatever the blocking, so every variant and thread count gives the
 * same bits.
 */
#include "device/cpu/kernels.h"

static const struct blocking {
    int slice_bytes; /* of one packed row */
    int group_cols;
} BLOCKINGS[LINEAR_VARIANTS] = {{2048, 256}, {1024, 256}, {1024, 512}, {2048, 128}};

enum { BAND_MAX_ROWS = 600, GROUP_MAX_COLS = 512, PARALLEL_PACK_FLOATS = 16384 };

typedef struct {
    const cpu_call *call;
    const product_kernel *product;
    int chunks, slices;
    int row_pairs, tiles, bands;
    int panels, groups;
    size_t panel_bytes;
    char *packed_rows, *sums;
} product_work;

typedef struct {
    int first, count;
} range;

/* Part `index` of `total` things cut into `parts` that differ by at most one. */
static range share(int total, int parts, int index)
{
    int first = (int)((int64_t)total * index / parts);
    return (range){first, (int)((int64_t)total * (index + 1) / parts) - first};
}

/* Tiles are even and nearly equal, so none is too short to keep the multipliers busy. */
static range tile_rows(const product_work *w, int tile)
{
    range pairs = share(w->row_pairs, w->tiles, tile);
    return (range){2 * pairs.first, 2 * pairs.count};
}

static char *packed_tile(const product_work *w, range rows, int chunk)
{
    size_t position = (size_t)rows.first * (size_t)w->chunks + (size_t)rows.count * (size_t)chunk;
    return w->packed_rows + position * (size_t)w->product->row_chunk_bytes;
}

static size_t packed_rows_bytes(int rows, int depth, const product_kernel *product)
{
    size_t row_bytes = (size_t)CEIL_DIV(depth, product->chunk) * (size_t)product->row_chunk_bytes;
    return ROUND_UP((size_t)ROUND_UP(rows, 2) * row_bytes, CACHE_LINE);
}

static size_t worker_sums_bytes(int rows)
{
    return (size_t)(MIN(rows, BAND_MAX_ROWS) + 2 * TILE_MAX_ROWS) * GROUP_MAX_COLS * sizeof(float);
}

size_t linear_scratch(const launch *l, const product_kernel *product, const int *limits, int threads)
{
    int rows = extent_value(l->out.rows, limits);
    return packed_rows_bytes(rows, l->in[0].cols, product) + (size_t)threads * worker_sums_bytes(rows);
}

static void pack_pair(const void *job, int pair, int worker)
{
    (void)worker;
    const product_work *w = job;
    const operand *x = &w->call->in[0];
    const float *balance = (const float *)((const char *)w->call->weights + (size_t)w->panels * w->panel_bytes);
    range rows = tile_rows(w, (int)(((int64_t)(pair + 1) * w->tiles - 1) / w->row_pairs)); /* the inverse of share */
    for (int row = 2 * pair; row < 2 * pair + 2; row++) /* an odd last row is packed twice */
        w->product->pack_row(row_at(x, MIN(row, x->rows - 1)), balance, x->cols, row - rows.first, rows.count,
                             packed_tile(w, rows, 0));
}

static const char *panel_at(const product_work *w, int panel, int chunk)
{
    return (const char *)w->call->weights + (size_t)panel * w->panel_bytes +
           (size_t)chunk * (size_t)w->product->panel_chunk_bytes;
}

static const float *from_col(const float *row, int col)
{
    return row ? row + col : NULL;
}

/* `sums` holds the tile's panels one after another. */
static void finish_tile(const product_work *w, range rows, range panels, const float *sums)
{
    const cpu_call *call = w->call;
    int outputs = panel_outputs(call->node->weights, w->product), col = panels.first * outputs;
    size_t tile_cols = (size_t)w->product->tile_cols;
    for (int i = 0, row = rows.first; i < rows.count && row < call->out.rows; i++, row++)
        call->kernels->finish(&(epilogue){
            .sums = sums + (size_t)i * tile_cols,
            .panel_stride = (size_t)rows.count * tile_cols,
            .bias = from_col(call->in[LINEAR_BIAS].data, col),
            .gain = from_col(repeated_row(&call->in[LINEAR_GAIN], row), col),
            .residual = from_col(repeated_row(&call->in[LINEAR_RESIDUAL], row), col),
            .out = row_at(&call->out, row) + col,
            .count = MIN(panels.count * outputs, call->out.cols - col),
            .activation = call->node->attr.activation,
            .gated = call->node->attr.gated,
        });
}

/* One slice of a task. Meanwhile its tiles fetch the weights of the next slice, or of the next task's first. */
static void multiply_slice(const product_work *w, range tiles, range panels, int slice, float *all_sums)
{
    range chunks = share(w->chunks, w->slices, slice);
    bool last = slice + 1 == w->slices;
    const char *ahead =
        last ? panel_at(w, panels.first + panels.count, 0) : panel_at(w, panels.first, chunks.first + chunks.count);
    size_t step = ROUND_UP((size_t)CEIL_DIV(w->product->panel_chunk_bytes, tiles.count), CACHE_LINE);
    size_t tile_cols = (size_t)w->product->tile_cols;

    for (int t = 0; t < tiles.count; t++) {
        range rows = tile_rows(w, tiles.first + t);
        tile_job job = {rows.count, chunks.count, packed_tile(w, rows, chunks.first), .resume = slice > 0};
        size_t fetched = (size_t)t * step * (size_t)chunks.count;
        bool fetches = fetched < (size_t)chunks.count * (size_t)w->product->panel_chunk_bytes;
        for (int p = 0; p < panels.count; p++) {
            job.b = panel_at(w, panels.first + p, chunks.first);
            job.sums = all_sums + (size_t)p * (size_t)rows.count * tile_cols;
            job.prefetch_bytes = fetches && (!last || panels.first + panels.count + p < w->panels) ? step : 0;
            job.prefetch = job.prefetch_bytes ? ahead + (size_t)p * w->panel_bytes + fetched : job.b;
            w->product->multiply(&job);
        }
        if (last)
            finish_tile(w, rows, panels, all_sums);
        if (w->slices > 1)
            all_sums += (size_t)panels.count * (size_t)rows.count * tile_cols;
    }
}

static void multiply_task(const void *job, int task, int worker)
{
    const product_work *w = job;
    range tiles = share(w->tiles, w->bands, task / w->groups), panels = share(w->panels, w->groups, task % w->groups);
    float *sums = (float *)(w->sums + (size_t)worker * worker_sums_bytes(w->call->out.rows));
    for (int slice = 0; slice < w->slices; slice++)
        multiply_slice(w, tiles, panels, slice, sums);
}

/* Tasks come in a multiple of the threads. Rows are cut further only when there are too few panels to go round. */
static void choose_tasks(product_work *w, const struct blocking *blocking, int threads)
{
    int groups = CEIL_DIV(w->panels, blocking->group_cols / w->product->tile_cols);
    w->groups = MIN(ROUND_UP(groups, threads), w->panels);
    w->bands = CEIL_DIV(w->tiles, BAND_MAX_ROWS / w->product->tile_rows);
    if (w->panels < 4 * threads && w->tiles >= 4) {
        w->groups = CEIL_DIV(w->panels, w->panels * (w->tiles / 2) >= 8 * threads ? 2 : 1);
        w->bands = MAX(w->bands, MIN(CEIL_DIV(4 * threads, w->groups), w->tiles / 2));
    }
}

void linear_run(const cpu_call *call, const product_kernel *product)
{
    const matrix *m = call->node->weights;
    const struct blocking *blocking = &BLOCKINGS[call->variant];
    int rows = call->out.rows;
    product_work w = {call,
                      product,
                      .chunks = CEIL_DIV(m->cols, product->chunk),
                      .row_pairs = CEIL_DIV(rows, 2),
                      .panels = panel_count(m, product),
                      .panel_bytes = panel_bytes(m, product),
                      .packed_rows = call->scratch,
                      .sums = call->scratch + packed_rows_bytes(rows, m->cols, product)};
    w.slices = CEIL_DIV(w.chunks, CEIL_DIV(blocking->slice_bytes, product->row_chunk_bytes));
    w.tiles = CEIL_DIV(2 * w.row_pairs, product->tile_rows);
    choose_tasks(&w, blocking, pool_size(call->threads));

    if ((size_t)rows * (size_t)m->cols >= PARALLEL_PACK_FLOATS)
        pool_run(call->threads, pack_pair, &w, w.row_pairs);
    else
        for (int pair = 0; pair < w.row_pairs; pair++)
            pack_pair(&w, pair, 0);
    pool_run(call->threads, multiply_task, &w, w.bands * w.groups);
}
