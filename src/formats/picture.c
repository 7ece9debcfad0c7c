#include "formats/picture.h"

#include "base/numbers.h"

#include <math.h>

#define ROUNDING_SLACK 1e-3F /* what a caller's own resize may overshoot by */
#define LARGEST_STRIDE (16 * MIB)

static bool check_description(const pirun_image *image, pirun_error *err)
{
    if (!image->pixels)
        return fail(err, PIRUN_BAD_ARGUMENT, "its pixels are NULL");
    if ((unsigned)image->type > PIRUN_PIXEL_F32 || (unsigned)image->layout > PIRUN_LAYOUT_CHW ||
        (unsigned)image->order > PIRUN_ORDER_BGR)
        return fail(err, PIRUN_BAD_ARGUMENT, "its type, layout or order is none of the values in pirun.h");
    if (MIN(image->width, image->height) < 1 || MAX(image->width, image->height) > PIRUN_MAX_IMAGE_SIDE)
        return fail(err, PIRUN_BAD_REQUEST, "it is %d x %d pixels, but each side must be from 1 to %d", image->width,
                    image->height, PIRUN_MAX_IMAGE_SIDE);
    return true;
}

static bool is_in_range(float value)
{
    return fabsf(value - 0.5F) <= 0.5F + ROUNDING_SLACK;
}

static bool check_floats(const unsigned char *values, size_t count, pirun_error *err)
{
    enum { BLOCK = 32 }; /* a fixed count, which compilers vectorise */
    size_t at = 0;
    for (; at + BLOCK <= count; at += BLOCK) {
        int good = 0;
        for (size_t i = 0; i < BLOCK; i++)
            good += is_in_range(picture_float(values + (at + i) * sizeof(float)));
        if (good != BLOCK)
            break;
    }
    for (; at < count; at++) {
        float value = picture_float(values + at * sizeof(float));
        if (!is_in_range(value))
            return fail(err, PIRUN_BAD_REQUEST, "float pixels must lie in 0..1, but one is %g; %s", (double)value,
                        !isfinite(value) ? "check the camera"
                        : value > 1      ? "divide by 255, or pass bytes"
                                         : "pass them before any normalisation, as pirun does that");
    }
    return true;
}

bool picture_from_image(const pirun_image *image, picture *p, pirun_error *err)
{
    if (!check_description(image, err))
        return false;
    bool planar = image->layout == PIRUN_LAYOUT_CHW;
    *p = (picture){.width = image->width, .height = image->height, .floats = image->type == PIRUN_PIXEL_F32};
    size_t value_bytes = p->floats ? sizeof(float) : 1;
    p->pixel_step = planar ? value_bytes : CHANNELS * value_bytes;
    size_t row_bytes = (size_t)p->width * p->pixel_step;
    p->row_step = image->row_stride ? image->row_stride : row_bytes;
    if (p->row_step < row_bytes || p->row_step > LARGEST_STRIDE)
        return fail(err, PIRUN_BAD_REQUEST, "its row_stride is %zu, but must be 0, or from %zu to %zu bytes",
                    p->row_step, row_bytes, LARGEST_STRIDE);
    const unsigned char *pixels = image->pixels;
    size_t channel_step = planar ? p->row_step * (size_t)p->height : value_bytes;
    for (size_t c = 0; c < CHANNELS; c++)
        p->channels[image->order == PIRUN_ORDER_BGR ? CHANNELS - 1 - c : c] = pixels + c * channel_step;
    for (int row = 0; p->floats && row < p->height * (planar ? CHANNELS : 1); row++)
        if (!check_floats(pixels + (size_t)row * p->row_step, row_bytes / sizeof(float), err))
            return false;
    return true;
}
