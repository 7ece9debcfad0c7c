#include "image/picture.h"

#define PNG_SIGNATURE "\x89PNG"
#define JPEG_SIGNATURE "\xFF\xD8\xFF"

bool picture_size_is_valid(long long width, long long height)
{
    return width >= 1 && height >= 1 && width <= PIRUN_MAX_IMAGE_SIDE && height <= PIRUN_MAX_IMAGE_SIDE &&
           width * height <= PICTURE_MAX_PIXELS;
}

bool picture_allocate(picture *p, long long width, long long height, int max_pixels, arena *memory, pirun_error *err)
{
    if (!picture_size_is_valid(width, height) || width * height > max_pixels)
        return fail(err, PIRUN_BAD_FILE, "a picture of %lld x %lld is past the limit of %d a side and %d pixels", width,
                    height, PIRUN_MAX_IMAGE_SIDE, max_pixels);
    *p = (picture){(int)width, (int)height, arena_alloc(memory, (size_t)(width * height), 3, err)};
    return p->rgb;
}

static bool starts_with(bytes source, const char *signature)
{
    return source.size >= strlen(signature) && memcmp(source.data, signature, strlen(signature)) == 0;
}

bool picture_is_encoded(bytes source)
{
    return starts_with(source, PNG_SIGNATURE) || starts_with(source, JPEG_SIGNATURE);
}

bool picture_decode(bytes source, int max_pixels, arena *memory, picture *p, pirun_error *err)
{
    if (starts_with(source, PNG_SIGNATURE))
        return picture_from_png(source, max_pixels, memory, p, err);
    if (starts_with(source, JPEG_SIGNATURE))
        return picture_from_jpeg(source, max_pixels, memory, p, err);
    return fail(err, PIRUN_BAD_FILE, "%s",
                source.size ? "not a PNG or JPEG picture; convert it to one of those" : "the file is empty");
}

bool picture_read(const char *path, arena *memory, picture *p, pirun_error *err)
{
    arena scratch = {0};
    bytes content;
    bool ok = file_read(path, PICTURE_MAX_FILE_BYTES, &scratch, &content, err) &&
              (picture_decode(content, PICTURE_MAX_PIXELS, memory, p, err) || fail_in(err, "%s", path));
    arena_free(&scratch);
    return ok;
}
