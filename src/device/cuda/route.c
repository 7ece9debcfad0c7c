/* Which kernels a launch takes, and on what grids. */
#include "device/cuda/internal.h"

/* As the kernels at the end of thin.cu. */
static const struct {
    int rows, cols;
} THIN_TILES[THIN_TILE_COUNT] = {{32, 16}, {64, 32}, {64, 64}};

/* Beyond both, a product's arithmetic outweighs its launches, and cuBLASLt is better at that. */
enum { THIN_MAX_ROWS = 64, THIN_MAX_MULTIPLICATIONS = 1 << 22 /* for each multiprocessor */ };

/* cuBLASLt's own GELU is of unstated accuracy, and it has no gain for each column that all its kernels take. What it
 * adds must have the type of its result. */
bool cuda_can_be_direct(const launch *l)
{
    const node_attributes *attr = &l->node->attr;
    view bias = l->in[LINEAR_BIAS], residual = l->in[LINEAR_RESIDUAL];
    if (attr->activation != ACTIVATION_NONE || attr->rotated_cols > 0 || l->in[LINEAR_GAIN].cols)
        return false;
    if (l->out.type == DTYPE_BF16)
        return is_bf16_linear(l) && !bias.cols && !residual.cols;
    return bias.offset % 4 == 0 && (!residual.cols || extent_equal(residual.rows, l->out.rows));
}

/* As quad_pair_at in finish.cu lays them out. */
int cuda_quad_pairs(const launch *l)
{
    const node_attributes *attr = &l->node->attr;
    int span = attr->gated ? l->out.cols : attr->rotated_cols ? l->in[LINEAR_ANGLES].cols / 2 : 4;
    return CEIL_DIV(l->node->weights->rows, 2 * span) * CEIL_DIV(span, 4);
}

bool cuda_offers_thin(const cuda_device *d, const node *n)
{
    return d->base.fuses_bf16 && !d->thin_is_wrong && n->attr.precision == PRECISION_BF16 && n->weights->cols % 8 == 0;
}

static bool thin_can_load(const launch *l)
{
    return view_is_aligned(l->in[0]) && l->in[LINEAR_NORM_GAIN].offset % 4 == 0 &&
           l->in[LINEAR_NORM_SHIFT].offset % 4 == 0;
}

static bool thin_should_pay(const cuda_device *d, const launch *l, int rows)
{
    const matrix *m = l->node->weights;
    bool saves_a_launch = needs_narrowing(l) || !cuda_can_be_direct(l);
    double multiplications = (double)rows * m->rows * m->cols / d->multiprocessors;
    return saves_a_launch && (rows <= THIN_MAX_ROWS || multiplications <= THIN_MAX_MULTIPLICATIONS);
}

static cuda_grid thin_grid(const launch *l, int tile, int rows)
{
    int room = THIN_TILES[tile].rows - (l->in[LINEAR_NORM_SHIFT].cols ? 1 : 0);
    return (cuda_grid){CEIL_DIV(rows, room), CEIL_DIV(8 * cuda_quad_pairs(l), THIN_TILES[tile].cols), 1, THIN_THREADS};
}

/* The kernel waits on memory, so this is the tile with which the busiest multiprocessor reads least. */
static int cheapest_tile(const cuda_device *d, const launch *l, int rows)
{
    int best = 0;
    size_t least = SIZE_MAX;
    for (int tile = 0; tile < THIN_TILE_COUNT; tile++) {
        cuda_grid g = thin_grid(l, tile, rows);
        size_t x_bytes = (size_t)CEIL_DIV(rows, g.x) * dtype_size(l->in[0].type);
        size_t weight_bytes = (size_t)THIN_TILES[tile].cols * sizeof(uint16_t);
        size_t read = CEIL_DIV((size_t)g.x * (size_t)g.y, (size_t)d->multiprocessors) * (x_bytes + weight_bytes);
        if (read < least) {
            best = tile;
            least = read;
        }
    }
    return best;
}

/* Tuning times single requests, so a tile that it chose does not hold for a batch. */
bool cuda_thin_route(const cuda_device *d, const launch *l, const int *rounded, kernel_id *kernel, cuda_grid *grid)
{
    if (!cuda_offers_thin(d, l->node) || !thin_can_load(l) || (l->variant > 0 && l->variant < VARIANT_THIN))
        return false;
    int rows = extent_value(l->out.rows, rounded);
    bool is_chosen = l->variant >= VARIANT_THIN && rounded[GRAPH_BATCH] <= 1;
    if (!is_chosen && !thin_should_pay(d, l, rows))
        return false;
    int tile = is_chosen ? l->variant - VARIANT_THIN : cheapest_tile(d, l, rows);
    *kernel = (kernel_id)(KERNEL_THIN + 2 * tile + (l->in[0].type == DTYPE_F32));
    *grid = thin_grid(l, tile, rows);
    return true;
}

kernel_id cuda_attention_kernel(const launch *l)
{
    bool in_bf16 = l->node->attr.precision == PRECISION_BF16;
    dtype wanted = in_bf16 ? DTYPE_BF16 : DTYPE_F32;
    bool packed = (size_t)l->node->attr.head_size * dtype_size(wanted) % 16 == 0;
    for (int slot = ATTENTION_Q; slot < ATTENTION_MASK; slot++)
        if (slot != ATTENTION_SEGMENTS && l->in[slot].cols)
            packed = packed && l->in[slot].type == wanted && view_is_aligned(l->in[slot]);
    return (kernel_id)((in_bf16 ? KERNEL_ATTENTION_BF16_RAGGED : KERNEL_ATTENTION_F32_RAGGED) + packed);
}

/* With too few queries for the device, the keys are divided so that about every multiprocessor has a block. */
cuda_grid cuda_attention_grid(const cuda_device *d, const launch *l, const int *rounded, attention_split *split)
{
    attention_bounds bounds = gpu_attention_bounds(l, rounded);
    int query_tiles = CEIL_DIV(bounds.stacked_queries, ATTENTION_QUERIES);
    int key_tiles = CEIL_DIV(bounds.keys, ATTENTION_KEYS);
    cuda_grid g = {bounds.segments * query_tiles, bounds.kv_heads, .threads = ATTENTION_THREADS};
    int wanted_blocks = MIN(3 * d->multiprocessors / 2, MAX_DIVIDED_BLOCKS);
    int most_parts = MAX(1, MIN(ATTENTION_MAX_PARTS, wanted_blocks / (g.x * g.y)));
    if (l->variant != KEYS_DIVIDED)
        most_parts = MIN(most_parts, l->variant == KEYS_HALVED ? 2 : 1);
    int tiles_per_part = CEIL_DIV(key_tiles, most_parts);
    g.z = CEIL_DIV(key_tiles, tiles_per_part);
    *split = (attention_split){.parts = g.z, .keys_per_part = tiles_per_part * ATTENTION_KEYS, .tiles = query_tiles};
    return g;
}
