/* Blocks a word product for the caches and shares it among threads; see words.h.
 *
 * Rows are packed a batch at a time. A task then takes a band of tiles and a group of panels, span by span. The group's
 * span stays in the second-level cache, and each of its operands stays in the first while a strip of tiles passes. With
 * Strassen, a tile stands for two, of the even and of the odd rows, and panels go in twos. Its sums of weights are made
 * as they are needed, so it takes no more memory. Nothing in a result depends on the threads.
 */
#include "device/cpu/linear_tasks.h"

enum { GROUP_WORDS = 2048, GROUP_MAX_PANELS = 8 }; /* the first is a group's panels times their spans' length */
enum { STRIP_MAX_ROWS = 60, STRIP_MAX_TILES = 15, STRIP_WORDS = STRIP_MAX_ROWS * SPAN_VALUES / 2 };
enum { OTHER_TILE = 1, OTHER_SIDE = 2 }; /* a variant's bits: how it differs from the usual choice */

/* After a tile's operands. It also gives start_rows something to read past them. */
enum { ROW_TRAILER_WORDS = LINE_WORDS };
_Static_assert(STRASSEN_PRODUCTS + 2 <= ROW_TRAILER_WORDS, "the starts and scales must fit");

typedef struct {
    const cpu_call *call;
    const product_kernel *product;
    const word_format *format;
    const word_tile *tile;
    int side, products; /* 2 and STRASSEN_PRODUCTS, or 1 and 1 */
    int spans;
    size_t panel_bytes;
    range rows;    /* this batch's */
    int tile_rows; /* in all its tiles together, where one stands for `side` rows */
    linear_tasks tasks;
    word *packed_rows;
} span_work;

/* A worker's own memory. */
typedef struct {
    word operands[GROUP_WORDS / 4 * STRASSEN_PRODUCTS * TILE_MAX_COLS];
    word unsplit[2][SPAN_VALUES * TILE_MAX_COLS]; /* two tiles or panels */
    word col_starts[GROUP_MAX_PANELS][STRASSEN_PRODUCTS * TILE_MAX_COLS];
    word products[STRASSEN_PRODUCTS * STRIP_MAX_ROWS * TILE_MAX_COLS];
    float sums[(BAND_MAX_ROWS + 2 * TILE_MAX_ROWS) * GROUP_MAX_PANELS * TILE_MAX_COLS];
} workspace;

/* Few enough to stay in the last-level cache, but enough for every thread to have work. */
static int batch_rows(int threads)
{
    return BAND_MAX_ROWS * CEIL_DIV(threads, 4);
}

static size_t row_words(const word_format *f, int side)
{
    return (size_t)(side == 2 ? STRASSEN_PRODUCTS * f->span_words / 2 : f->span_words) + ROW_TRAILER_WORDS;
}

size_t span_scratch(const launch *l, const product_kernel *product, const int *limits, int threads)
{
    size_t pairs = (size_t)CEIL_DIV(MIN(extent_value(l->out.rows, limits), batch_rows(threads)), 2);
    size_t spans = (size_t)span_count(l->in[0].cols, product->words);
    return (size_t)threads * sizeof(workspace) + spans * pairs * row_words(product->words, 2) * sizeof(word);
}

/* One span of one tile, packed. */
typedef struct {
    int rows, lines; /* of each operand */
    word *operands;  /* [products][lines][rows][LINE_WORDS] */
    word *starts;    /* [products][rows] */
    float *scales;   /* [rows * side] */
    int first_row;   /* in the batch */
} packed_tile;

static packed_tile tile_at(const span_work *w, int tile, span s)
{
    range rows = share(w->tile_rows, w->tasks.tiles, tile);
    packed_tile t = {rows.count, s.lines / w->side, .first_row = rows.first * w->side};
    t.operands = w->packed_rows + (size_t)(s.index * w->tile_rows + rows.first) * row_words(w->format, w->side);
    t.starts = t.operands + (size_t)(w->products * t.lines * t.rows) * LINE_WORDS;
    t.scales = (float *)(t.starts + (size_t)(w->products * t.rows));
    return t;
}

static void pack_tile(const void *job, int tile, int worker)
{
    static const float zeros[SPAN_VALUES]; /* the partner of an odd last row */
    const span_work *w = job;
    const operand *x = &w->call->in[0];
    const float *balance = balance_of(w->call, w->product);
    workspace *own = (workspace *)w->call->scratch + worker;
    for (int index = 0; index < w->spans; index++) {
        span s = span_at(x->cols, w->format, index);
        packed_tile t = tile_at(w, tile, s);
        size_t stride = (size_t)t.rows * LINE_WORDS, count = (size_t)t.lines * stride;
        for (int i = 0, row = t.first_row; i < t.rows * w->side; i++, row++) {
            const float *from = row < w->rows.count ? row_at(x, w->rows.first + row) + s.first_col : zeros;
            word *into = (w->side == 2 ? own->unsplit[i % 2] : t.operands) + (size_t)(i / w->side) * LINE_WORDS;
            t.scales[i] = w->format->encode(from, balance + s.first_col, s.cols, stride, into);
        }
        if (w->side == 2)
            w->format->split_rows(own->unsplit[0], own->unsplit[1], count, t.operands);
        for (size_t p = 0; w->tile->start_rows && p < (size_t)w->products; p++)
            w->tile->start_rows(t.operands + p * count, t.lines, t.rows, t.starts + p * (size_t)t.rows);
    }
}

static const char *stored_span(const span_work *w, int panel, span s)
{
    return (const char *)w->call->weights + (size_t)panel * w->panel_bytes + span_offset(s, w->product);
}

/* One span of `side` panels, ready to be multiplied. */
typedef struct {
    const word *operands; /* [products][lines * LINE_WORDS][tile_cols] */
    const word *starts;   /* [products][tile_cols] */
    const float *scales[2];
} ready_panels;

static ready_panels prepare_panels(const span_work *w, int first_panel, span s, int slot, workspace *own)
{
    int lines = s.lines / w->side;
    size_t count = (size_t)lines * LINE_WORDS * (size_t)w->product->tile_cols;
    word *operands = own->operands + (size_t)(slot * w->products) * count;
    ready_panels ready = {operands, own->col_starts[slot]};
    const word *words[2] = {NULL};
    for (int i = 0; i < w->side; i++) {
        const char *stored = stored_span(w, first_panel + i, s);
        ready.scales[i] = (const float *)stored;
        words[i] = (const word *)stored + w->product->tile_cols;
        if (w->format->widen_panel) {
            word *wide = w->side == 2 ? own->unsplit[i] : operands;
            w->format->widen_panel(words[i], s.lines, wide);
            words[i] = wide;
        }
    }
    if (w->side == 2)
        w->format->split_panels(words[0], words[1], count, operands);
    else
        ready.operands = words[0];
    for (int p = 0; w->tile->start_cols && p < w->products; p++)
        w->tile->start_cols(ready.operands + (size_t)p * count, lines,
                            &own->col_starts[slot][p * w->product->tile_cols]);
    return ready;
}

/* The weights that a task needs next: those of its next span, or after the last the next task's first. */
typedef struct {
    const char *panel;
    int panels_left;
    size_t span_bytes, line_bytes, fetched;
} prefetcher;

/* Fetching them is spread evenly over that many jobs. */
static prefetcher fetch_after(const span_work *w, range panels, span s, int jobs)
{
    bool last = s.index + 1 == w->spans;
    span next = span_at(w->call->in[0].cols, w->format, last ? 0 : s.index + 1);
    int first = last ? panels.first + panels.count : panels.first;
    size_t size = span_bytes(next, w->product), lines = (size_t)(MAX(jobs / panels.count, 1) * s.lines / w->side);
    return (prefetcher){stored_span(w, first, next), MIN(panels.count, w->tasks.panels * w->side - first), size,
                        ROUND_UP(CEIL_DIV(size, lines), 8)};
}

static void prefetch_weights(const span_work *w, prefetcher *ahead, word_job *job)
{
    if (ahead->panels_left <= 0)
        return;
    job->prefetch = ahead->panel + ahead->fetched;
    job->prefetch_bytes = ahead->line_bytes;
    ahead->fetched += ahead->line_bytes * (size_t)job->lines;
    if (ahead->fetched >= ahead->span_bytes) {
        ahead->panel += w->panel_bytes;
        ahead->panels_left--;
        ahead->fetched = 0;
    }
}

static const word *row_operand(const packed_tile *t, int product)
{
    return t->operands + (size_t)(product * t->lines * t->rows) * LINE_WORDS;
}

typedef struct {
    packed_tile tiles[STRIP_MAX_TILES];
    int count;
} strip;

/* Leaves each tile's products after those of the last. `then` is the rows' operand that will be needed after these. */
static void multiply_strip(const span_work *w, const strip *s, const ready_panels *panels, const word *then,
                           prefetcher *ahead, word *products)
{
    size_t cols = (size_t)w->product->tile_cols, panel_words = (size_t)s->tiles[0].lines * LINE_WORDS * cols;
    const packed_tile *first = s->tiles, *end = first + s->count;
    for (int p = 0; p < w->products; p++) {
        const word *after_last = p + 1 < w->products ? row_operand(first, p + 1) : then;
        word *own_products = products;
        for (const packed_tile *t = first; t < end; t++) {
            word_job job = {t->rows,
                            t->lines,
                            row_operand(t, p),
                            panels->operands + (size_t)p * panel_words,
                            t->starts + (size_t)(p * t->rows),
                            panels->starts + (size_t)p * cols,
                            own_products + (size_t)(p * t->rows) * cols,
                            .next_a = t + 1 < end ? row_operand(t + 1, p) : after_last,
                            .prefetch = (const char *)panels->starts};
            if (t + 1 < end)
                __builtin_prefetch(t[1].starts + (size_t)(p * t[1].rows));
            prefetch_weights(w, ahead, &job);
            w->tile->multiply(&job);
            own_products += (size_t)(w->products * t->rows) * cols;
        }
    }
}

static void add_strip(const span_work *w, const strip *s, span_sums added)
{
    for (const packed_tile *t = s->tiles; t < s->tiles + s->count; t++) {
        added.rows = t->rows;
        added.row_scales = t->scales;
        (w->side == 2 ? w->format->add_strassen : w->format->add_plain)(&added);
        added.products += (size_t)(w->products * t->rows) * (size_t)w->product->tile_cols;
        added.sums += (size_t)(w->side * t->rows) * added.stride;
    }
}

static void multiply_span(const span_work *w, range tiles, range panels, span s, workspace *own)
{
    int slots = panels.count / w->side;
    ready_panels ready[GROUP_MAX_PANELS];
    for (int slot = 0; slot < slots; slot++)
        ready[slot] = prepare_panels(w, panels.first + slot * w->side, s, slot, own);
    prefetcher ahead = fetch_after(w, panels, s, tiles.count * slots * w->products);

    size_t slot_cols = (size_t)w->side * (size_t)w->product->tile_cols, stride = (size_t)slots * slot_cols;
    float *sums = own->sums;
    int strips = CEIL_DIV(tiles.count, MIN(STRIP_MAX_TILES, STRIP_WORDS / w->format->span_words / w->tile->rows));
    for (int index = 0; index < strips; index++) {
        range own_tiles = share(tiles.count, strips, index);
        strip part = {.count = own_tiles.count};
        for (int i = 0; i < part.count; i++)
            part.tiles[i] = tile_at(w, tiles.first + own_tiles.first + i, s);
        const packed_tile *first = part.tiles, *last = first + part.count - 1;
        const word *next_strip = last->operands + (size_t)last->rows * row_words(w->format, w->side);
        for (int slot = 0; slot < slots; slot++) {
            multiply_strip(w, &part, &ready[slot], slot + 1 < slots ? first->operands : next_strip, &ahead,
                           own->products);
            add_strip(w, &part,
                      (span_sums){.products = own->products,
                                  .col_scales = {ready[slot].scales[0], ready[slot].scales[1]},
                                  .sums = sums + (size_t)slot * slot_cols,
                                  .stride = stride,
                                  .resume = s.index > 0});
        }
        int rows = MIN(last->first_row + last->rows * w->side, w->rows.count) - first->first_row;
        if (s.index + 1 == w->spans)
            finish_rows(w->call, w->product, (range){w->rows.first + first->first_row, rows}, panels,
                        (sums_layout){sums, stride, (size_t)w->product->tile_cols});
        sums += (size_t)rows * stride;
    }
}

static void multiply_task(const void *job, int task, int worker)
{
    const span_work *w = job;
    range tiles = task_tiles(&w->tasks, task), sets = task_panels(&w->tasks, task);
    range panels = {sets.first * w->side, sets.count * w->side};
    for (int index = 0; index < w->spans; index++)
        multiply_span(w, tiles, panels, span_at(w->call->in[0].cols, w->format, index),
                      (workspace *)w->call->scratch + worker);
}

int span_variants(const product_kernel *product)
{
    if (product->precision == PRECISION_F32)
        return 1; /* the others would round differently */
    return product->tiles[1] ? 4 : 2;
}

static void choose_method(span_work *w)
{
    const cpu_call *call = w->call;
    int variant = call->variant;
    if (variant > 0 && !w->product->tiles[1])
        variant = OTHER_SIDE; /* with one tile, that is the only other way */
    bool strassen = call->out.rows >= STRASSEN_ROWS && call->in[0].cols >= STRASSEN_DEPTH;
    if (variant & OTHER_SIDE)
        strassen = !strassen;
    w->side = strassen ? 2 : 1;
    w->products = w->side == 2 ? STRASSEN_PRODUCTS : 1;
    const word_tile *usual = usual_tile(w->product);
    w->tile = variant & OTHER_TILE ? w->product->tiles[usual == w->product->tiles[0]] : usual;
}

const char *span_method_name(const cpu_call *call, const product_kernel *product)
{
    static const char *const names[2][2] = {{"plain", "Winograd"}, {"Strassen", "Strassen and Winograd"}};
    span_work w = {call, product};
    choose_method(&w);
    return names[w.side - 1][w.tile->start_rows != NULL];
}

void span_run(const cpu_call *call, const product_kernel *product)
{
    int threads = pool_size(call->threads);
    span_work w = {call,
                   product,
                   product->words,
                   .spans = span_count(used_depth(call), product->words),
                   .panel_bytes = panel_bytes(call->node->weights, product),
                   .packed_rows = (word *)((workspace *)call->scratch + threads)};
    choose_method(&w);
    int pairs = CEIL_DIV(call->out.rows, 2), batches = CEIL_DIV(2 * pairs, batch_rows(threads));
    for (int batch = 0; batch < batches; batch++) {
        range own_pairs = share(pairs, batches, batch); /* so that a row's partner is the same for any batches */
        w.rows = (range){2 * own_pairs.first, MIN(2 * own_pairs.count, call->out.rows - 2 * own_pairs.first)};
        w.tile_rows = CEIL_DIV(w.rows.count, w.side);
        w.tasks = (linear_tasks){.tiles = CEIL_DIV(w.tile_rows, w.tile->rows),
                                 .panels = CEIL_DIV(used_panels(call, product), w.side)};
        choose_tasks(&w.tasks, BAND_MAX_ROWS / (w.side * w.tile->rows), GROUP_WORDS / w.format->span_words / w.side,
                     threads);
        run_packing(call, pack_tile, &w, w.tasks.tiles);
        pool_run(call->threads, multiply_task, &w, w.tasks.bands * w.tasks.groups);
    }
}
