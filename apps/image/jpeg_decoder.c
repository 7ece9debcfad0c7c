#include "image/picture.h"

#include <jpeglib.h>

#include <jerror.h>
#include <setjmp.h>

/* Encoders write about ten scans. Each costs a pass over the picture, however few bytes it has. */
enum { MAX_SCANS = 100, MAX_FRAME_PADDING = 8 };

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    int max_pixels;
    pirun_error *err;
} decoder;

static void on_error(j_common_ptr jpeg)
{
    decoder *d = jpeg->client_data;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    error_set(d->err, PIRUN_BAD_FILE, "the JPEG is damaged or of a rare kind (%s); save or copy it again", message);
    longjmp(d->escape, 1);
}

/* libjpeg only warns about damage, and makes up the pixels. But webcams pad sound frames by a few bytes. */
static void on_message(j_common_ptr jpeg, int level)
{
    const struct jpeg_error_mgr *e = jpeg->err;
    bool harmless = e->msg_code == JWRN_JFIF_MAJOR ||
                    (e->msg_code == JWRN_EXTRANEOUS_DATA && e->msg_parm.i[0] <= MAX_FRAME_PADDING);
    if (level < 0 && !harmless)
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg)
{
    decoder *d = jpeg->client_data;
    if (d->jpeg.input_scan_number > MAX_SCANS) {
        error_set(d->err, PIRUN_BAD_FILE, "the JPEG is past the limit of %d scans; save it again", MAX_SCANS);
        longjmp(d->escape, 1);
    }
}

static bool read_pixels(decoder *d, bytes source, arena *memory, picture *p)
{
    struct jpeg_decompress_struct *jpeg = &d->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &d->progress;
    jpeg_mem_src(jpeg, (const unsigned char *)source.data, source.size);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    int orientation = 0;
    for (jpeg_saved_marker_ptr segment = jpeg->marker_list; segment && !orientation; segment = segment->next)
        orientation = exif_orientation((bytes){(const char *)segment->data, segment->data_length});
    if (jpeg->num_components != 1 && jpeg->num_components != 3)
        return fail(d->err, PIRUN_BAD_FILE, "the JPEG has %d channels, as CMYK does; save it as RGB",
                    jpeg->num_components);
    if (!picture_allocate(p, jpeg->image_width, jpeg->image_height, d->max_pixels, memory, d->err))
        return false;
    jpeg->out_color_space = JCS_RGB;
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = p->rgb + (size_t)jpeg->output_scanline * p->width * 3;
        jpeg_read_scanlines(jpeg, &row, 1);
    }
    jpeg_finish_decompress(jpeg);
    return picture_turn_upright(p, orientation, memory, d->err);
}

static bool catch_errors(decoder *d, bytes source, arena *memory, picture *p)
{
    if (setjmp(d->escape))
        return false;
    return read_pixels(d, source, memory, p);
}

bool picture_from_jpeg(bytes source, int max_pixels, arena *memory, picture *p, pirun_error *err)
{
    decoder d = {.max_pixels = max_pixels, .err = err, .progress = {.progress_monitor = on_progress}};
    d.jpeg.client_data = &d;
    d.jpeg.err = jpeg_std_error(&d.errors);
    d.errors.error_exit = on_error;
    d.errors.emit_message = on_message;
    bool ok = catch_errors(&d, source, memory, p);
    jpeg_destroy_decompress(&d.jpeg);
    return ok;
}
