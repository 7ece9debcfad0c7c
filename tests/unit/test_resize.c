#include "process/resize.h"

#include "support/parse.h"

#include <math.h>

enum { SIZE = 224, VALUES = 3 * SIZE * SIZE, SAMPLE_STEP = 6521 };

/* The pattern of make_resize_cases.py. */
static unsigned char pattern(uint64_t index)
{
    return (unsigned char)(index * index * 2654435761U >> 24);
}

/* Fills in the pixels, in the form that `image` describes. */
static pirun_image with_pattern(pirun_image image)
{
    size_t width = (size_t)image.width, height = (size_t)image.height, size = image.type == PIRUN_PIXEL_F32 ? 4 : 1;
    bool planar = image.layout == PIRUN_LAYOUT_CHW;
    size_t stride = image.row_stride ? image.row_stride : width * size * (planar ? 1 : 3);
    unsigned char *pixels = arena_alloc(&memory, planar ? 3 * height : height, stride, &err);
    memset(pixels, 0xFF, (planar ? 3 * height : height) * stride); /* NaN, were the gaps read as floats */
    for (size_t i = 0; i < 3 * width * height; i++) {
        size_t x = i / 3 % width, y = i / 3 / width, c = image.order == PIRUN_ORDER_BGR ? 2 - i % 3 : i % 3;
        unsigned char byte = pattern(i);
        float value = (float)byte / 255;
        size_t at = planar ? (c * height + y) * stride + x * size : y * stride + (3 * x + c) * size;
        memcpy(pixels + at, size == 1 ? (void *)&byte : (void *)&value, size);
    }
    image.pixels = pixels;
    return image;
}

static const float *resized(recipe_images rule, pirun_image image)
{
    arena scratch = {0};
    picture from;
    float *planes = arena_alloc(&memory, 3 * (size_t)rule.size * (size_t)rule.size, sizeof *planes, &err);
    assert_ok(picture_from_image(&image, &from, &err));
    resize(resizer_open(&rule, &scratch, &err), &from, planes);
    arena_free(&scratch);
    return planes;
}

static text hash_as_bytes(const float *planes)
{
    uint64_t hash = HASH_START;
    for (int i = 0; i < VALUES; i++) {
        unsigned char byte = (unsigned char)lrintf((planes[i] + 1) * 127.5F);
        assert_true(planes[i] == (float)byte / 255 * 2 - 1);
        hash = hash_bytes(hash, &byte, 1);
    }
    return text_format("%016llx", (unsigned long long)hash);
}

TEST(matches_pillow_exactly_and_pytorch_closely)
{
    const cJSON *cases = fixture_json("process/resize.json"), *one, *sample;
    assert_int_equal(cJSON_GetArraySize(cases), 30);
    cJSON_ArrayForEach (one, cases) {
        pirun_image image = with_pattern(
            (pirun_image){.width = json_field(one, "width")->valueint, .height = json_field(one, "height")->valueint});
        const float *planes = resized((recipe_images){SIZE, RESIZE_ANTIALIASED, ALIGN_CENTER, -1}, image);
        assert_string_equal(hash_as_bytes(planes).s, json_field(one, "pillow_hash")->valuestring);
        planes = resized((recipe_images){SIZE, RESIZE_BILINEAR, ALIGN_CENTER, -1}, image);
        /* PyTorch's builds may fuse the multiply and add of a position, which moves it by its last bit. */
        double tolerance = 1e-6 + 2 * 0x1p-23 * (image.width + image.height);
        int at = 0;
        cJSON_ArrayForEach (sample, json_field(one, "torch_samples")) {
            assert_true(fabs(planes[at] - sample->valuedouble) <= tolerance);
            at += SAMPLE_STEP;
        }
    }
}

TEST(every_layout_gives_the_same_picture)
{
    for (int form = 0; form < 32; form++) {
        recipe_images rule = {20, form & 1 ? RESIZE_ANTIALIASED : RESIZE_BILINEAR, ALIGN_CENTER, -1};
        pirun_image plain = {.width = 47, .height = 31}, other = plain;
        other.type = form & 2 ? PIRUN_PIXEL_F32 : PIRUN_PIXEL_U8;
        other.layout = form & 4 ? PIRUN_LAYOUT_CHW : PIRUN_LAYOUT_HWC;
        other.order = form & 8 ? PIRUN_ORDER_BGR : PIRUN_ORDER_RGB;
        other.row_stride = form & 16 ? 601 : 0;
        assert_memory_equal(resized(rule, with_pattern(plain)), resized(rule, with_pattern(other)),
                            sizeof(float[3][20][20]));
    }
}

TEST(bars_follow_the_rule)
{
    const unsigned char white[] = {255, 255, 255, 255, 255, 255};
    const float *wide = resized((recipe_images){2, RESIZE_BILINEAR, ALIGN_BOTTOM_RIGHT, -3},
                                (pirun_image){.pixels = white, .width = 2, .height = 1});
    assert_memory_equal(wide, ((float[]){-3, -3, 1, 1}), sizeof(float[4]));
    const float *tall = resized((recipe_images){2, RESIZE_ANTIALIASED, ALIGN_BOTTOM_RIGHT, -1},
                                (pirun_image){.pixels = white, .width = 1, .height = 2});
    assert_memory_equal(tall, ((float[]){-1, 1, -1, 1}), sizeof(float[4]));
}

TEST(the_thinnest_pictures_keep_a_line)
{
    for (int form = 0; form < 4; form++) {
        pirun_image image = {.width = form & 1 ? PIRUN_MAX_IMAGE_SIDE : 1,
                             .height = form & 1 ? 1 : PIRUN_MAX_IMAGE_SIDE};
        const float *planes = resized(
            (recipe_images){3, form & 2 ? RESIZE_ANTIALIASED : RESIZE_BILINEAR, ALIGN_CENTER, -3}, with_pattern(image));
        assert_true(planes[0] == -3 && fabsf(planes[4]) <= 1);
    }
}

TEST(floats_are_truncated_for_pillow)
{
    pirun_image image = {
        .pixels = (float[]){0.9999F, 1.0005F, -0.0005F}, .width = 1, .height = 1, .type = PIRUN_PIXEL_F32};
    const float *planes = resized((recipe_images){1, RESIZE_ANTIALIASED, ALIGN_CENTER, -1}, image);
    assert_true(planes[0] == 254.0F / 255 * 2 - 1 && planes[1] == 1 && planes[2] == -1);
}

TEST(bad_pictures_get_a_cure)
{
    float values[120] = {0};
    pirun_image image = {.pixels = values, .width = 20, .height = 2, .type = PIRUN_PIXEL_F32};
    picture from;
    for (int i = 0; i < COUNT_OF(values); i++) {
        memset(values, 0, sizeof values);
        values[i] = i % 3 == 0 ? 200 : i % 3 == 1 ? -0.5F : NAN;
        assert_fails_with(picture_from_image(&image, &from, &err), i % 3 == 0   ? "divide by 255"
                                                                   : i % 3 == 1 ? "before any normalisation"
                                                                                : "nan");
    }
    image.row_stride = 60;
    assert_fails_with(picture_from_image(&image, &from, &err), "row_stride is 60");
    image.width = PIRUN_MAX_IMAGE_SIDE + 1;
    assert_fails_with(picture_from_image(&image, &from, &err), "from 1 to 8192");
    image.pixels = NULL;
    assert_fails_with(picture_from_image(&image, &from, &err), "NULL");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_pillow_exactly_and_pytorch_closely),
        cmocka_unit_test(every_layout_gives_the_same_picture),
        cmocka_unit_test(bars_follow_the_rule),
        cmocka_unit_test(the_thinnest_pictures_keep_a_line),
        cmocka_unit_test(floats_are_truncated_for_pillow),
        cmocka_unit_test(bad_pictures_get_a_cure),
    };
    return cmocka_run_group_tests(tests, NULL, free_memory);
}
