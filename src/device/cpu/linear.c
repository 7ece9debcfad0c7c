/* Blocks a matrix product for the caches and shares it among threads.
 *
 * Rows are packed once. A task then takes a band of row tiles and a group of weight panels, and goes along the depth in
 * slices: the group's slice stays in the second-level cache while each tile's slice, in the first, meets all its
 * panels. Each sum runs along the depth in order whatever the blocking, so every variant and thread count gives the
 * same bits.
 */
#include "device/cpu/linear_tasks.h"

static const struct blocking {
    int slice_bytes; /* of one packed row */
    int group_cols;
} BLOCKINGS[] = {{2048, 256}, {1024, 256}, {1024, 512}, {2048, 128}};

enum { GROUP_MAX_COLS = 512 };

typedef struct {
    const cpu_call *call;
    const product_kernel *product;
    int chunks, slices;
    int row_pairs;
    linear_tasks tasks;
    size_t panel_bytes;
    char *packed_rows, *sums;
} product_work;

/* Tiles are even and nearly equal, so none is too short to keep the multipliers busy. */
static range tile_rows(const product_work *w, int tile)
{
    range pairs = share(w->row_pairs, w->tasks.tiles, tile);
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
    if (product->words)
        return span_scratch(l, product, limits, threads);
    int rows = extent_value(l->out.rows, limits);
    return packed_rows_bytes(rows, l->in[0].cols, product) + (size_t)threads * worker_sums_bytes(rows);
}

static void pack_pair(const void *job, int pair, int worker)
{
    (void)worker;
    const product_work *w = job;
    const operand *x = &w->call->in[0];
    const float *balance = balance_of(w->call, w->product);
    range rows = tile_rows(w, share_of(w->row_pairs, w->tasks.tiles, pair));
    for (int row = 2 * pair; row < 2 * pair + 2; row++) /* an odd last row is packed twice */
        w->product->pack_row(row_at(x, MIN(row, x->rows - 1)), balance, used_depth(w->call), row - rows.first,
                             rows.count, packed_tile(w, rows, 0));
}

static const char *panel_at(const product_work *w, int panel, int chunk)
{
    return (const char *)w->call->weights + (size_t)panel * w->panel_bytes +
           (size_t)chunk * (size_t)w->product->panel_chunk_bytes;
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
            job.prefetch_bytes = fetches && (!last || panels.first + panels.count + p < w->tasks.panels) ? step : 0;
            job.prefetch = job.prefetch_bytes ? ahead + (size_t)p * w->panel_bytes + fetched : job.b;
            w->product->multiply(&job);
        }
        if (last)
            finish_rows(w->call, w->product, rows, panels,
                        (sums_layout){all_sums, tile_cols, (size_t)rows.count * tile_cols});
        if (w->slices > 1)
            all_sums += (size_t)panels.count * (size_t)rows.count * tile_cols;
    }
}

static void multiply_task(const void *job, int task, int worker)
{
    const product_work *w = job;
    range tiles = task_tiles(&w->tasks, task), panels = task_panels(&w->tasks, task);
    float *sums = (float *)(w->sums + (size_t)worker * worker_sums_bytes(w->call->out.rows));
    for (int slice = 0; slice < w->slices; slice++)
        multiply_slice(w, tiles, panels, slice, sums);
}

static void chunk_run(const cpu_call *call, const product_kernel *product)
{
    const matrix *m = call->node->weights;
    const struct blocking *blocking = &BLOCKINGS[call->variant];
    int rows = call->out.rows;
    product_work w = {call,
                      product,
                      .chunks = CEIL_DIV(used_depth(call), product->chunk),
                      .row_pairs = CEIL_DIV(rows, 2),
                      .tasks.panels = used_panels(call, product),
                      .panel_bytes = panel_bytes(m, product),
                      .packed_rows = call->scratch,
                      .sums = call->scratch + packed_rows_bytes(rows, m->cols, product)};
    w.slices = CEIL_DIV(w.chunks, CEIL_DIV(blocking->slice_bytes, product->row_chunk_bytes));
    w.tasks.tiles = CEIL_DIV(2 * w.row_pairs, product->tile_rows);
    choose_tasks(&w.tasks, BAND_MAX_ROWS / product->tile_rows, blocking->group_cols / product->tile_cols,
                 pool_size(call->threads));
    run_packing(call, pack_pair, &w, w.row_pairs);
    pool_run(call->threads, multiply_task, &w, w.tasks.bands * w.tasks.groups);
}

void linear_run(const cpu_call *call, const product_kernel *product)
{
    (product->words ? span_run : chunk_run)(call, product);
}

int linear_variants(const product_kernel *product)
{
    return product->words ? span_variants(product) : COUNT_OF(BLOCKINGS);
}
