#include "process/resize.h"

#include <math.h>

enum { WEIGHT_BITS = 22, BLOCK = 16 }; /* Pillow's fixed point; a count that compilers vectorise */

/* An output sample of the bilinear filter: two inputs, as offsets in bytes, and the second one's share. */
typedef struct {
    size_t first, second;
    float share;
} blend;

/* An output sample of the antialiased filter. */
typedef struct {
    int first, count;
    const int32_t *weights;
} window;

typedef struct {
    float *corner; /* of the red plane */
    int width, height;
} target;

struct resizer {
    recipe_images rule;
    float unit[256]; /* byte / 255 */
    blend *blends;
    window *windows;
    int32_t *weights;
    unsigned char *source_row; /* floats made bytes */
    unsigned char *narrowed;   /* all rows after the horizontal pass: [row][channel][column] */
};

resizer *resizer_open(const recipe_images *rule, arena *memory, pirun_error *err)
{
    size_t size = (size_t)rule->size;
    resizer r = {.rule = *rule};
    for (int i = 0; i < COUNT_OF(r.unit); i++)
        r.unit[i] = (float)i / 255;
    if (rule->filter == RESIZE_BILINEAR) {
        r.blends = arena_alloc(memory, size, sizeof *r.blends, err);
    } else {
        r.windows = arena_alloc(memory, size, sizeof *r.windows, err);
        r.weights = arena_alloc(memory, PIRUN_MAX_IMAGE_SIDE + 2 * size, 2 * sizeof *r.weights, err);
        r.source_row = arena_alloc(memory, PIRUN_MAX_IMAGE_SIDE, CHANNELS, err);
        r.narrowed = arena_alloc(memory, PIRUN_MAX_IMAGE_SIDE * size + BLOCK, CHANNELS, err);
    }
    bool ok = r.blends || (r.windows && r.weights && r.source_row && r.narrowed);
    return ok ? arena_copy(memory, &r, 1, sizeof r, err) : NULL;
}

static float *target_row(const resizer *r, target to, int channel, int row)
{
    return to.corner + ((size_t)channel * (size_t)r->rule.size + (size_t)row) * (size_t)r->rule.size;
}

/* ---- PyTorch's bilinear filter: half-pixel centres, float32 throughout ---- */

static blend blend_at(int index, int from, int to, size_t step)
{
    float position = fmaxf(0, (float)from / (float)to * ((float)index + 0.5F) - 0.5F);
    int first = MIN((int)position, from - 1);
    return (blend){(size_t)first * step, (size_t)MIN(first + 1, from - 1) * step, position - (float)first};
}

static inline float blend_across(const resizer *r, bool floats, const unsigned char *row, blend x)
{
    float first = floats ? picture_float(row + x.first) : r->unit[row[x.first]];
    float second = floats ? picture_float(row + x.second) : r->unit[row[x.second]];
    return (1 - x.share) * first + x.share * second;
}

static void resize_bilinear(const resizer *r, const picture *from, target to)
{
    for (int column = 0; column < to.width; column++)
        r->blends[column] = blend_at(column, from->width, to.width, from->pixel_step);
    for (int row = 0; row < to.height; row++) {
        blend y = blend_at(row, from->height, to.height, from->row_step);
        for (int channel = 0; channel < CHANNELS; channel++) {
            const unsigned char *upper = from->channels[channel] + y.first, *lower = from->channels[channel] + y.second;
            float *out = target_row(r, to, channel, row);
            for (int column = 0; column < to.width; column++) {
                float value = (1 - y.share) * blend_across(r, from->floats, upper, r->blends[column]) +
                              y.share * blend_across(r, from->floats, lower, r->blends[column]);
                out[column] = 2 * clamp_to_unit(value) - 1;
            }
        }
    }
}

/* ---- Pillow's bilinear filter: as wide as the scale, in fixed point, rounded to bytes after each axis ---- */

static double triangle(int sample, double center, double radius)
{
    return fmax(0, 1 - fabs((sample - center + 0.5) * (1 / radius)));
}

/* An axis that keeps its size gets a lone weight of one, so it comes through unchanged. */
static void plan_windows(const resizer *r, int from, int to)
{
    double scale = (double)from / to, radius = fmax(scale, 1);
    int32_t *weights = r->weights;
    for (int i = 0; i < to; i++) {
        double center = (i + 0.5) * scale, sum = 0;
        int first = MAX(0, (int)(center - radius + 0.5)), end = MIN(from, (int)(center + radius + 0.5));
        r->windows[i] = (window){first, end - first, weights};
        for (int j = first; j < end; j++)
            sum += triangle(j, center, radius);
        for (int j = first; j < end; j++)
            *weights++ = (int32_t)(triangle(j, center, radius) / sum * (1 << WEIGHT_BITS) + 0.5);
    }
}

static unsigned char round_to_byte(int32_t sum)
{
    int32_t value = (sum + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS;
    return (unsigned char)MIN(value, 255);
}

/* One row as a picture of bytes. Floats are truncated, as openpi does. */
static picture byte_row(const resizer *r, const picture *from, int row)
{
    picture result = {.pixel_step = from->floats ? 1 : from->pixel_step};
    for (size_t channel = 0; channel < CHANNELS; channel++) {
        const unsigned char *in = from->channels[channel] + (size_t)row * from->row_step;
        unsigned char *out = r->source_row + channel * (size_t)from->width;
        result.channels[channel] = from->floats ? out : in;
        for (size_t x = 0, width = from->floats ? (size_t)from->width : 0, step = from->pixel_step; x < width; x++) {
            int value = (int)(255 * picture_float(in + x * step));
            out[x] = (unsigned char)value; /* the slack around 0..1 is less than one level */
        }
    }
    return result;
}

static void filter_across(const window *windows, picture row, int width, unsigned char *out)
{
    for (int column = 0; column < width; column++) {
        window w = windows[column];
        int32_t red = 0, green = 0, blue = 0;
        size_t at = (size_t)w.first * row.pixel_step;
        for (int i = 0; i < w.count; i++, at += row.pixel_step) {
            red += w.weights[i] * row.channels[0][at];
            green += w.weights[i] * row.channels[1][at];
            blue += w.weights[i] * row.channels[2][at];
        }
        out[column] = round_to_byte(red);
        out[width + column] = round_to_byte(green);
        out[2 * width + column] = round_to_byte(blue);
    }
}

static void filter_down(const resizer *r, window w, const unsigned char *top, int width, float *out)
{
    size_t row_step = (size_t)width * CHANNELS;
    for (int column = 0; column < width; column += BLOCK) {
        int32_t sums[BLOCK] = {0};
        for (int i = 0; i < w.count; i++) {
            const unsigned char *in = top + (size_t)(w.first + i) * row_step + column;
            for (int j = 0; j < BLOCK; j++)
                sums[j] += w.weights[i] * in[j];
        }
        for (int j = 0; j < MIN(BLOCK, width - column); j++)
            out[column + j] = 2 * r->unit[round_to_byte(sums[j])] - 1;
    }
}

static void resize_antialiased(const resizer *r, const picture *from, target to)
{
    size_t width = (size_t)to.width;
    plan_windows(r, from->width, to.width);
    for (int row = 0; row < from->height; row++)
        filter_across(r->windows, byte_row(r, from, row), to.width, r->narrowed + (size_t)row * CHANNELS * width);
    plan_windows(r, from->height, to.height);
    for (int row = 0; row < to.height; row++)
        for (int channel = 0; channel < CHANNELS; channel++)
            filter_down(r, r->windows[row], r->narrowed + (size_t)channel * width, to.width,
                        target_row(r, to, channel, row));
}

void resize(resizer *r, const picture *from, float *planes)
{
    /* Upstream's own steps: integer arithmetic would miss the sizes where they lose a pixel. */
    int size = r->rule.size;
    double ratio = fmax((double)from->width / size, (double)from->height / size);
    target to = {.width = MAX((int)(from->width / ratio), 1), .height = MAX((int)(from->height / ratio), 1)};
    int parts = r->rule.alignment == ALIGN_CENTER ? 2 : 1;
    to.corner = planes + (size_t)((size - to.height) / parts * size + (size - to.width) / parts);
    float padding = (float)r->rule.padding;
    for (int i = 0; i < CHANNELS * size * size; i++)
        planes[i] = padding;
    (r->rule.filter == RESIZE_BILINEAR ? resize_bilinear : resize_antialiased)(r, from, to);
}
