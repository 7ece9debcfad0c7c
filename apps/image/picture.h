/* PNG and JPEG files as RGB bytes. As when a data set is read for training, alpha is dropped, and colour profiles are
 * ignored. A JPEG is turned upright, as its EXIF data says. */
#pragma once

#include "base/file.h"

enum { PICTURE_MAX_PIXELS = 64000000, PICTURE_MAX_FILE_BYTES = 400000000 };

typedef struct {
    int width, height;
    uint8_t *rgb; /* rows of width x 3 bytes */
} picture;

bool picture_read(const char *path, arena *memory, picture *p, pirun_error *err);

/* Whether it starts as a PNG or a JPEG does. */
bool picture_is_encoded(bytes source);

/* Goes by the content, whatever the file was called. `max_pixels` is at most PICTURE_MAX_PIXELS. */
bool picture_decode(bytes source, int max_pixels, arena *memory, picture *p, pirun_error *err);

bool picture_size_is_valid(long long width, long long height);

/* For the decoders. */
bool picture_allocate(picture *p, long long width, long long height, int max_pixels, arena *memory, pirun_error *err);
bool picture_from_png(bytes source, int max_pixels, arena *memory, picture *p, pirun_error *err);
bool picture_from_jpeg(bytes source, int max_pixels, arena *memory, picture *p, pirun_error *err);

/* orientation.c. The first takes a JPEG's APP1 segment, and gives 0 if that has none; the second ignores a 0. */
int exif_orientation(bytes segment);
bool picture_turn_upright(picture *p, int orientation, arena *memory, pirun_error *err);
