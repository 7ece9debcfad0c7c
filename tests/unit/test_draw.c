#include "base/random.h"
#include "draw/font.h"
#include "draw/gif.h"
#include "draw/plot.h"
#include "support/check.h"

#include <float.h>
#include <stdlib.h>

enum { SIDE = 120, AREA = SIDE * SIDE, WHITE = 0xFFFFFF };

static uint8_t pixels[3 * AREA];
static canvas sheet = {pixels, SIDE, SIDE};

/* The white area on the sheet, which is then made black again. */
static double take_ink(void)
{
    double sum = 0;
    for (size_t i = 0; i < AREA; i++)
        sum += pixels[3 * i] / 255.0;
    canvas_clear(&sheet, 0);
    return sum;
}

static void shapes_cover_their_area_and_stop_at_the_edge(void **state)
{
    (void)state;
    canvas_line(&sheet, (point){30.3, 40.6}, (point){60.3, 80.6}, 10, WHITE);
    assert_true(fabs(take_ink() - (50 * 20 + PI * 100)) < 2);
    canvas_box(&sheet, (point){50.4, 50.1}, (point){20, 10}, 5, WHITE);
    assert_true(fabs(take_ink() - (40 * 20 - (4 - PI) * 25)) < 2);
    canvas_line(&sheet, (point){SIDE, 0}, (point){SIDE, 0}, 20, WHITE);
    assert_true(fabs(take_ink() - PI * 100) < 2);
    canvas_line(&sheet, (point){-1e30, -50}, (point){1e30, -50}, 20, WHITE);
    assert_true(take_ink() == 0);
}

static void every_character_is_drawn(void **state)
{
    (void)state;
    for (int c = '!'; c <= '~'; c++) {
        font_draw(&sheet, (point){20, 80}, 40, (const char[]){(char)c, 0}, WHITE);
        assert_true(take_ink() > 10);
    }
    font_draw(&sheet, (point){20, 80}, 40, "? ?", WHITE);
    double expected = take_ink();
    font_draw(&sheet, (point){20, 80}, 40, "é 猫", WHITE);
    assert_true(take_ink() == expected);
    assert_true(font_width(40, "é 猫") == font_width(40, "? ?"));
}

/* ---- A plain GIF reader, which shares no code with giflib ---- */

static int little_16(const uint8_t *at)
{
    return at[0] | at[1] << 8;
}

/* Each string in the table is a stretch of the output so far. */
static int unpack(const uint8_t *data, size_t size, uint8_t *out)
{
    static int starts[4096], lengths[4096];
    int count = 0, next = 258, bits = 9, last_length = 0;
    for (size_t at = 0;;) {
        int code = 0;
        assert_true(at + bits <= 8 * size);
        for (int i = 0; i < bits; i++, at++)
            code |= (data[at / 8] >> at % 8 & 1) << i;
        if (code == 257)
            return count;
        if (code == 256) {
            next = 258, bits = 9, last_length = 0;
            continue;
        }
        if (last_length && next < 4096) {
            starts[next] = count - last_length;
            lengths[next++] = last_length + 1;
            bits += next == 1 << bits && bits < 12;
        }
        assert_true(code < next);
        last_length = code < 256 ? 1 : lengths[code];
        assert_true(count + last_length <= AREA);
        for (int i = 0; i < last_length; i++)
            out[count++] = code < 256 ? (uint8_t)code : out[starts[code] + i];
    }
}

/* Paints the frame at `at` over `shown`, and returns what follows it. */
static const uint8_t *read_frame(const uint8_t *at, uint8_t *shown)
{
    static uint8_t packed[2 * AREA], indices[AREA];
    assert_memory_equal(at, "\x21\xF9\x04\x05\x2C\x01\x00\x00,", 9);
    int left = little_16(at + 9), top = little_16(at + 11), width = little_16(at + 13), height = little_16(at + 15);
    const uint8_t *palette = at + 18;
    size_t size = 0;
    for (at = palette + 769; *at; size += *at, at += *at + 1)
        memcpy(packed + size, at + 1, *at);
    assert_int_equal(unpack(packed, size, indices), width * height);
    for (int i = 0; i < width * height; i++)
        if (indices[i])
            memcpy(shown + (size_t)3 * ((top + i / width) * SIDE + left + i % width), palette + (size_t)3 * indices[i],
                   3);
    return at + 1;
}

/* Noise in up to 255 colours: over the whole first frame, and then over runs of any length, none included. */
static void scribble(int frame)
{
    rng source = {(uint64_t)frame};
    size_t colours = frame ? 1 + random_bits(&source) % 255 : 255;
    size_t start = frame ? random_bits(&source) % (AREA / 2) : 0, count = frame ? (size_t)(frame - 1) * 7 : AREA;
    for (size_t i = start; i < start + count; i++) {
        size_t pick = random_bits(&source) % colours;
        memcpy(pixels + 3 * i, (const uint8_t[]){pick % 16 * 16 + 3, pick / 16 * 16, frame}, 3);
    }
}

static void a_gif_reads_back_exactly(void **state)
{
    (void)state;
    enum { FRAMES = 200, HEADER = 13 + 19 };
    pirun_error err;
    arena memory = {0};
    char *file;
    size_t size;
    FILE *stream = open_memstream(&file, &size);
    gif *writer = gif_begin(stream, SIDE, SIDE, &memory, &err);
    assert_ok(writer);
    for (int frame = 0; frame < FRAMES; frame++) {
        scribble(frame);
        gif_add(writer, &sheet, 300);
    }
    assert_ok(gif_end(writer, &err));
    fclose(stream);

    static uint8_t shown[sizeof pixels];
    assert_memory_equal(file, "GIF89a\x78\x00\x78\x00", 10);
    const uint8_t *at = (const uint8_t *)file + HEADER;
    for (int frame = 0; frame < FRAMES; frame++) {
        scribble(frame);
        at = read_frame(at, shown);
        assert_memory_equal(shown, pixels, sizeof pixels);
    }
    assert_ptr_equal(at, file + size - 1);
    assert_int_equal(*at, ';');
    canvas_clear(&sheet, 0);
    free(file);
    arena_free(&memory);
}

static void an_abandoned_gif_leaves_its_stream_alone(void **state)
{
    (void)state;
    pirun_error err;
    arena memory = {0};
    FILE *stream = tmpfile();
    gif *writer = gif_begin(stream, SIDE, SIDE, &memory, &err);
    assert_ok(writer);
    gif_add(writer, &sheet, 300);
    long written = ftell(stream);
    arena_free(&memory);
    assert_int_equal(ftell(stream), written);
    fclose(stream);
}

/* ---- Plots ---- */

/* How the blue line in one of two charts, one above the other, leans: positive if it rises. */
static double lean(const canvas *picture, int chart)
{
    double count = 0, xs = 0, ys = 0, products = 0;
    for (int y = chart * picture->height / 2; y < (chart + 1) * picture->height / 2; y++) {
        for (int x = 0; x < picture->width; x++) {
            const uint8_t *rgb = picture->pixels + 3 * ((size_t)y * picture->width + x);
            if (rgb[2] - rgb[0] > 100)
                count++, xs += x, ys += y, products += x * y;
        }
    }
    assert_true(count > 0);
    return (xs * ys / count - products) / count;
}

static void a_plot_follows_each_column_at_any_scale(void **state)
{
    (void)state;
    pirun_error err;
    arena memory = {0};
    canvas picture;
    plot_table table = {3, 2, (const float[]){1e-30F, FLT_MAX, 2e-30F, 0, 3e-30F, -FLT_MAX},
                        (const char *[]){"up", ""}};
    assert_ok(plot_draw(&table, &memory, &picture, &err));
    assert_true(lean(&picture, 0) > 1000 && lean(&picture, 1) < -1000);

    table.values = (const float[]){7, 0, 7, 0, 7, 0};
    for (table.rows = 1; table.rows <= 3; table.rows++) {
        assert_ok(plot_draw(&table, &memory, &picture, &err));
        assert_true(fabs(lean(&picture, 0)) < 1 && fabs(lean(&picture, 1)) < 1);
    }
    arena_free(&memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shapes_cover_their_area_and_stop_at_the_edge),
        cmocka_unit_test(every_character_is_drawn),
        cmocka_unit_test(a_gif_reads_back_exactly),
        cmocka_unit_test(an_abandoned_gif_leaves_its_stream_alone),
        cmocka_unit_test(a_plot_follows_each_column_at_any_scale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
