/* A caller's pixels, whatever their layout. */
#pragma once

#include "base/error.h"

#include <string.h>

enum { CHANNELS = 3 };

typedef struct picture_view {
    const unsigned char *channels[CHANNELS]; /* the first pixel's red, green and blue */
    size_t pixel_step, row_step;             /* in bytes */
    int width, height;
    bool floats; /* in 0..1, or a rounding error outside it */
} picture;

bool picture_from_image(const pirun_image *image, picture *p, pirun_error *err);

/* Floats from a network message need not be aligned. */
static inline float picture_float(const unsigned char *at)
{
    float value;
    memcpy(&value, at, sizeof value);
    return value;
}

static inline float clamp_to_unit(float value)
{
    value = value > 0 ? value : 0;
    return value < 1 ? value : 1;
}
