/* EXIF's orientation. Phones and some cameras store the sensor's rows as they are, and note how they were held. */
#include "image/picture.h"

enum { ORIENTATION_TAG = 0x0112, ENTRY_BYTES = 12, UPRIGHT = 1 };

/* 0 past the end. */
static size_t number_at_offset(bytes tiff, size_t offset, size_t size)
{
    if (offset > tiff.size || size > tiff.size - offset)
        return 0;
    bool big_endian = tiff.data[0] == 'M';
    size_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | (unsigned char)tiff.data[offset + (big_endian ? i : size - 1 - i)];
    return value;
}

int exif_orientation(bytes segment)
{
    static const char signature[] = "Exif\0";
    if (segment.size <= sizeof signature || memcmp(segment.data, signature, sizeof signature) != 0)
        return 0;
    bytes tiff = {segment.data + sizeof signature, segment.size - sizeof signature};
    size_t directory = number_at_offset(tiff, 4, 4), entries = number_at_offset(tiff, directory, 2);
    for (size_t i = 0; i < entries; i++) {
        size_t entry = directory + 2 + i * ENTRY_BYTES;
        if (number_at_offset(tiff, entry, 2) == ORIENTATION_TAG)
            return (int)number_at_offset(tiff, entry + 8, 2);
    }
    return 0;
}

bool picture_turn_upright(picture *p, int orientation, arena *memory, pirun_error *err)
{
    if (orientation <= UPRIGHT || orientation > 8)
        return true;
    bool transposed = orientation >= 5;
    bool last_column_first = orientation == 2 || orientation == 3 || orientation >= 7;
    bool last_row_first = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    picture stored = *p;
    if (!picture_allocate(p, transposed ? stored.height : stored.width, transposed ? stored.width : stored.height,
                          PICTURE_MAX_PIXELS, memory, err))
        return false;
    uint8_t *out = p->rgb;
    for (int y = 0; y < p->height; y++) {
        for (int x = 0; x < p->width; x++, out += 3) {
            int row = transposed ? x : y, column = transposed ? y : x;
            row = last_row_first ? stored.height - 1 - row : row;
            column = last_column_first ? stored.width - 1 - column : column;
            memcpy(out, stored.rgb + ((size_t)row * stored.width + column) * 3, 3);
        }
    }
    return true;
}
