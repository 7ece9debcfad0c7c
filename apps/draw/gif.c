/* giflib writes the file. This finds what changed in each frame, and chooses the frame's palette. */
#include "draw/gif.h"

#include "base/numbers.h"

#include <gif_lib.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { UNCHANGED = 0 /* the transparent index */, COLOUR_BITS = 8, COLOURS = 1 << COLOUR_BITS, BINS = 1 << 15 };

/* The colours that agree in the top five bits of each channel. */
typedef struct {
    int count, lead;
    uint8_t rgb[3]; /* their majority, if they have one, so that flat areas keep their exact colour */
    uint8_t index;  /* in the palette; UNCHANGED until it is needed */
} bin;

typedef struct {
    int left, top, right, bottom; /* inclusive */
} area;

struct gif {
    FILE *stream;
    GifFileType *encoder;
    bool failed;

    canvas last;
    bool started;
    GifPixelType *row;

    bin bins[BINS], ranking[BINS];
    int palette_size; /* of `ranking`, whose entry i has index i + 1 */
};

/* ---- What changed ---- */

/* The pixel, or NULL if the last frame has it already. */
static const uint8_t *changed_pixel(const gif *g, const canvas *picture, int x, int y)
{
    size_t at = 3 * ((size_t)y * picture->width + x);
    if (g->started && memcmp(picture->pixels + at, g->last.pixels + at, 3) == 0)
        return NULL;
    return picture->pixels + at;
}

static bin *bin_of(gif *g, const uint8_t *rgb)
{
    int red = rgb[0] >> 3;
    int green = rgb[1] >> 3;
    int blue = rgb[2] >> 3;
    return &g->bins[red << 10 | green << 5 | blue];
}

/* Boyer and Moore's majority vote. */
static void vote(bin *b, const uint8_t *rgb)
{
    if (b->lead == 0)
        memcpy(b->rgb, rgb, 3);
    bool agrees = memcmp(b->rgb, rgb, 3) == 0;
    b->lead += agrees ? 1 : -1;
    b->count++;
}

/* Counts the colours of the changed pixels. A frame cannot be empty, so the area has at least one pixel. */
static area survey(gif *g, const canvas *picture)
{
    area changed = {INT_MAX, INT_MAX, -1, -1};
    memset(g->bins, 0, sizeof g->bins);
    for (int y = 0; y < picture->height; y++) {
        for (int x = 0; x < picture->width; x++) {
            const uint8_t *rgb = changed_pixel(g, picture, x, y);
            if (!rgb)
                continue;
            vote(bin_of(g, rgb), rgb);
            changed.left = MIN(changed.left, x);
            changed.top = MIN(changed.top, y);
            changed.right = MAX(changed.right, x);
            changed.bottom = y;
        }
    }
    return changed.right < 0 ? (area){0} : changed;
}

/* ---- Palette ---- */

static int commonest_first(const void *left, const void *right)
{
    const bin *a = left, *b = right;
    if (a->count != b->count)
        return b->count - a->count;
    return memcmp(a->rgb, b->rgb, 3);
}

/* Takes the commonest colours as they are. giflib's own quantiser would round even flat areas to five bits. */
static void choose_palette(gif *g, GifColorType palette[COLOURS])
{
    int used = 0;
    for (int i = 0; i < BINS; i++)
        if (g->bins[i].count)
            g->ranking[used++] = g->bins[i];
    qsort(g->ranking, (size_t)used, sizeof(bin), commonest_first);
    g->palette_size = MIN(used, COLOURS - 1);
    for (int i = 0; i < g->palette_size; i++) {
        const uint8_t *rgb = g->ranking[i].rgb;
        palette[i + 1] = (GifColorType){rgb[0], rgb[1], rgb[2]};
    }
}

static GifPixelType palette_index(gif *g, const uint8_t *rgb)
{
    bin *b = bin_of(g, rgb);
    if (b->index != UNCHANGED)
        return b->index;
    int nearest = INT_MAX;
    for (int i = 0; i < g->palette_size; i++) {
        int distance = 0;
        for (int c = 0; c < 3; c++)
            distance += abs(g->ranking[i].rgb[c] - b->rgb[c]);
        if (distance < nearest) {
            nearest = distance;
            b->index = (uint8_t)(i + 1);
        }
    }
    return b->index;
}

/* ---- The file ---- */

/* It never reports a failure, which the stream remembers. So giflib can only fail for lack of memory. */
static int write_bytes(GifFileType *encoder, const GifByteType *data, int size)
{
    const gif *g = encoder->UserData;
    if (g->stream)
        fwrite(data, 1, (size_t)size, g->stream);
    return size;
}

static void close_encoder(gif *g)
{
    int code;
    if (g->encoder && EGifCloseFile(g->encoder, &code) != GIF_OK)
        g->failed = true;
    g->encoder = NULL;
}

/* Closing the encoder writes the file's last byte, but by now the stream may be closed. */
static void abandon(void *writer)
{
    gif *g = writer;
    g->stream = NULL;
    close_encoder(g);
}

static bool put_header(gif *g)
{
    static const char LOOP_EXTENSION[] = "NETSCAPE2.0";
    static const GifByteType FOREVER[] = {1, 0, 0};
    EGifSetGifVersion(g->encoder, true); /* GIF89a, which has delays and transparency */
    return EGifPutScreenDesc(g->encoder, g->last.width, g->last.height, COLOUR_BITS, 0, NULL) == GIF_OK &&
           EGifPutExtensionLeader(g->encoder, APPLICATION_EXT_FUNC_CODE) == GIF_OK &&
           EGifPutExtensionBlock(g->encoder, sizeof LOOP_EXTENSION - 1, LOOP_EXTENSION) == GIF_OK &&
           EGifPutExtensionBlock(g->encoder, sizeof FOREVER, FOREVER) == GIF_OK &&
           EGifPutExtensionTrailer(g->encoder) == GIF_OK;
}

/* The frame is painted over the last one, which shows through where it is UNCHANGED. */
static bool put_frame_control(gif *g, int hundredths)
{
    GraphicsControlBlock control = {
        .DisposalMode = DISPOSE_DO_NOT,
        .DelayTime = hundredths,
        .TransparentColor = UNCHANGED,
    };
    GifByteType packed[4];
    int size = (int)EGifGCBToExtension(&control, packed);
    return EGifPutExtension(g->encoder, GRAPHICS_EXT_FUNC_CODE, size, packed) == GIF_OK;
}

static bool put_frame(gif *g, const canvas *picture)
{
    area changed = survey(g, picture);
    int width = changed.right - changed.left + 1;
    int height = changed.bottom - changed.top + 1;

    GifColorType colours[COLOURS] = {{0}};
    choose_palette(g, colours);
    ColorMapObject palette = {.ColorCount = COLOURS, .BitsPerPixel = COLOUR_BITS, .Colors = colours};
    if (EGifPutImageDesc(g->encoder, changed.left, changed.top, width, height, false, &palette) != GIF_OK)
        return false;

    for (int y = changed.top; y <= changed.bottom; y++) {
        for (int i = 0; i < width; i++) {
            const uint8_t *rgb = changed_pixel(g, picture, changed.left + i, y);
            g->row[i] = rgb ? palette_index(g, rgb) : UNCHANGED;
        }
        if (EGifPutLine(g->encoder, g->row, width) != GIF_OK)
            return false;
    }
    return true;
}

gif *gif_begin(FILE *stream, int width, int height, arena *memory, pirun_error *err)
{
    gif *g = arena_alloc(memory, 1, sizeof *g, err);
    uint8_t *pixels = arena_alloc(memory, (size_t)width * height, 3, err);
    GifPixelType *row = arena_alloc(memory, (size_t)width, sizeof *row, err);
    if (!g || !pixels || !row || !arena_defer(memory, abandon, g, err))
        return NULL;
    g->stream = stream;
    g->last = (canvas){pixels, width, height};
    g->row = row;

    int code;
    g->encoder = EGifOpen(g, write_bytes, &code);
    g->failed = !g->encoder || !put_header(g);
    return g;
}

void gif_add(gif *g, const canvas *picture, int hundredths)
{
    if (g->failed)
        return;
    g->failed = !put_frame_control(g, hundredths) || !put_frame(g, picture);
    memcpy(g->last.pixels, picture->pixels, 3 * (size_t)picture->width * picture->height);
    g->started = true;
}

bool gif_end(gif *g, pirun_error *err)
{
    close_encoder(g);
    return !g->failed || fail_no_memory(err);
}
