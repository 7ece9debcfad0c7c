#include "checkpoint/position_table.h"

#include <math.h>

enum { TAPS = 4, MAX_VALUES = 1 << 26 };

typedef struct {
    size_t index[TAPS];
    double weight[TAPS];
} taps;

/* The cubic convolution kernel, with PyTorch's constant. */
static double cubic(double distance)
{
    const double a = -0.75, d = fabs(distance);
    if (d <= 1)
        return (a + 2) * d * d * d - (a + 3) * d * d + 1;
    return a * (d * d * d - 5 * d * d + 8 * d - 4);
}

/* Samples lie at the cells' centres, and the edge repeats. */
static taps taps_at(int position, int from, int to)
{
    double centre = (position + 0.5) * from / to - 0.5;
    int first = (int)floor(centre) - 1;
    taps t;
    for (int i = 0; i < TAPS; i++) {
        t.index[i] = (size_t)MAX(0, MIN(from - 1, first + i));
        t.weight[i] = cubic(centre - (first + i));
    }
    return t;
}

static void blend(const float *table, size_t side, size_t width, const taps *rows, const taps *cols, float *into)
{
    for (size_t channel = 0; channel < width; channel++) {
        double sum = 0;
        for (int y = 0; y < TAPS; y++)
            for (int x = 0; x < TAPS; x++)
                sum += rows->weight[y] * cols->weight[x] *
                       table[(rows->index[y] * side + cols->index[x]) * width + channel];
        into[channel] = (float)sum;
    }
}

bool position_table_resample(reader *r, int grid)
{
    tensor *stored = tensor_set_find(r->weights, VISION "embeddings.position_embedding.weight");
    if (!stored || stored->rank != 2)
        return true;
    int side = (int)lround(sqrt(stored->shape[0]));
    size_t width = (size_t)stored->shape[1], count = (size_t)grid * (size_t)grid * width;
    if (side == 0 || (int64_t)side * side != stored->shape[0] || side == grid)
        return true;
    if (count > MAX_VALUES)
        return fail(r->err, PIRUN_UNSUPPORTED, "a position table for %d x %d patches is past the limit of %d values",
                    grid, grid, MAX_VALUES);
    const float *table = tensor_floats(stored, r->memory, r->err);
    float *resampled = table ? arena_alloc(r->memory, count, sizeof *resampled, r->err) : NULL;
    if (!resampled)
        return false;
    for (int patch = 0; patch < grid * grid; patch++) {
        taps rows = taps_at(patch / grid, side, grid), cols = taps_at(patch % grid, side, grid);
        blend(table, (size_t)side, width, &rows, &cols, resampled + (size_t)patch * width);
    }
    *stored = (tensor){
        .name = stored->name, .type = DTYPE_F32, .rank = 2, .shape = {grid * grid, (int)width}, .memory = resampled};
    return reader_note(r, "As in OpenTau, the position table is resampled from %d to %d patches a side.", side, grid);
}
