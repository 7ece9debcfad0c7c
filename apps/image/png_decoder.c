#include "image/picture.h"

#include <png.h>

static void on_error(png_structp png, const char *message)
{
    error_set(png_get_error_ptr(png), PIRUN_BAD_FILE, "the PNG is damaged (%s); save or copy it again", message);
    png_longjmp(png, 1);
}

/* Warnings are about chunks that do not hold pixels. */
static void on_warning(png_structp png, const char *message)
{
    (void)png;
    (void)message;
}

static void read_bytes(png_structp png, png_bytep into, size_t size)
{
    bytes *rest = png_get_io_ptr(png);
    if (size > rest->size)
        png_error(png, "it is cut off");
    memcpy(into, rest->data, size);
    *rest = (bytes){rest->data + size, rest->size - size};
}

static bool read_pixels(png_structp png, png_infop info, int max_pixels, arena *memory, picture *p, pirun_error *err)
{
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);         /* ours are lower, and explain themselves */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1); /* skips text, profiles and the like */
    png_read_info(png, info);
    if (!picture_allocate(p, png_get_image_width(png, info), png_get_image_height(png, info), max_pixels, memory, err))
        return false;
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_gray_to_rgb(png);
    png_set_strip_alpha(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    size_t stride = (size_t)p->width * 3;
    if (png_get_rowbytes(png, info) != stride)
        png_error(png, "its pixels cannot be turned into RGB");
    for (int pass = 0; pass < passes; pass++)
        for (int y = 0; y < p->height; y++)
            png_read_row(png, p->rgb + y * stride, NULL);
    png_read_end(png, NULL);
    return true;
}

static bool catch_errors(png_structp png, png_infop info, int max_pixels, arena *memory, picture *p, pirun_error *err)
{
    if (setjmp(png_jmpbuf(png)))
        return false;
    return read_pixels(png, info, max_pixels, memory, p, err);
}

bool picture_from_png(bytes source, int max_pixels, arena *memory, picture *p, pirun_error *err)
{
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, err, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &source, read_bytes);
    bool ok = info ? catch_errors(png, info, max_pixels, memory, p, err) : fail_no_memory(err);
    png_destroy_read_struct(&png, &info, NULL);
    return ok;
}
