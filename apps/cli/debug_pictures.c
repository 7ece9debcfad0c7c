#include "cli/debug_pictures.h"

#include "cli/console.h"
#include "cli/description.h"
#include "draw/plot.h"
#include "formats/npy.h"
#include "image/levels.h"

#include <ctype.h>
#include <png.h>

const flag_group picture_flags = {
    "Pictures",
    (const flag[]){
        {"plot", "FILE.png", "draw the chunk, joint by joint"},
        {"save-images", "DIR", "save the images as the network saw them: as PNG, and exactly as .npy"},
        {0},
    },
};

static bool write_png(const char *path, const canvas *picture, arena *memory, pirun_error *err)
{
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)picture->width,
                       .height = (png_uint_32)picture->height,
                       .format = PNG_FORMAT_RGB};
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
    void *encoded = arena_alloc(memory, size, 1, err);
    if (!encoded)
        return false;
    if (!png_image_write_to_memory(&image, encoded, &size, 0, picture->pixels, 0, NULL))
        return fail(err, PIRUN_IO_ERROR, "cannot write %s: %s", path, image.message);
    if (!file_write(path, encoded, size, err))
        return false;
    log_info(&console, "wrote %s", path);
    return true;
}

static bool write_plot(const char *path, const loaded_policy *loaded, arena *memory, pirun_error *err)
{
    const char **names = arena_alloc(memory, (size_t)loaded->action_width, sizeof *names, err);
    if (!names)
        return false;
    for (int j = 0; j < loaded->action_width; j++) {
        names[j] = arena_format(memory, err, "%s", column_name(loaded->description, "recipe.actions", j).s);
        if (!names[j])
            return false;
    }
    canvas picture;
    plot_table table = {loaded->horizon, loaded->action_width, loaded->actions, names};
    return plot_draw(&table, memory, &picture, err) && write_png(path, &picture, memory, err);
}

/* Camera names come from the checkpoint and may hold slashes. The number keeps the files apart and in order. */
static text image_stem(const char *folder, int index, const char *camera)
{
    text name = text_format("%d-%.200s", index, camera);
    for (char *c = name.s; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr(".-", *c))
            *c = '_';
    return path_join(folder, name.s);
}

static bool write_image(const char *stem, const float *planes, int size, arena *memory, pirun_error *err)
{
    size_t area = (size_t)size * size;
    canvas picture = {arena_alloc(memory, area, 3, err), size, size};
    npy_matrix exact = {3 * size, size, arena_copy(memory, planes, 3 * area, sizeof *planes, err)};
    if (!picture.pixels || !exact.values)
        return false;
    for (size_t i = 0; i < area; i++)
        for (size_t c = 0; c < 3; c++)
            picture.pixels[3 * i + c] = network_value_to_byte(planes[c * area + i]);
    return npy_write(text_format("%s.npy", stem).s, &exact, err) &&
           write_png(text_format("%s.png", stem).s, &picture, memory, err);
}

static bool write_images(const char *folder, const pirun_context *context, arena *memory, pirun_error *err)
{
    bool ok = folder_create(folder, err);
    const char *camera;
    const float *planes;
    for (int i = 0, size; ok && (planes = pirun_context_image(context, i, &camera, &size)); i++)
        ok = write_image(image_stem(folder, i, camera).s, planes, size, memory, err);
    return ok;
}

bool pictures_check(const arguments *args, pirun_error *err)
{
    const char *plot, *folder = flag_text(args, "save-images");
    if (folder && (!folder[0] || is_file(folder)))
        return fail(err, PIRUN_BAD_ARGUMENT, "--save-images takes the name of a folder, but '%s' is %s", folder,
                    folder[0] ? "a file" : "empty");
    return flag_output_as(args, "plot", ".png", &plot, err);
}

bool pictures_write(const arguments *args, const loaded_policy *loaded, arena *memory, pirun_error *err)
{
    const char *plot = flag_text(args, "plot"), *folder = flag_text(args, "save-images");
    return (!plot || write_plot(plot, loaded, memory, err)) &&
           (!folder || write_images(folder, loaded->context, memory, err));
}
