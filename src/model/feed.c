/* Lays a prepared observation out as the graph's inputs. */
#include "model/model.h"

#include <math.h>

#define BLACK (-1.0F)

/* Writes one patch of one colour plane, and returns its end. What lies outside the picture is black. */
static float *cut_patch(const float *plane, int size, int top, int left, int patch, float *into)
{
    for (int y = top; y < top + patch; y++, into += patch) {
        int inside = y < size ? MIN(patch, size - left) : 0;
        if (inside > 0)
            memcpy(into, plane + (size_t)y * (size_t)size + left, (size_t)inside * sizeof *into);
        for (int x = inside; x < patch; x++)
            into[x] = BLACK;
    }
    return into;
}

static void cut_patches(const float *pixels, int cameras, const recipe_images *images, int patch, float *into)
{
    int size = images->size, grid = recipe_patch_grid(images, patch);
    size_t plane = (size_t)size * (size_t)size;
    for (int camera = 0; camera < cameras; camera++, pixels += 3 * plane)
        for (int index = 0; index < grid * grid; index++)
            for (size_t channel = 0; channel < 3; channel++)
                into =
                    cut_patch(pixels + channel * plane, size, index / grid * patch, index % grid * patch, patch, into);
}

static void count_from(float *into, int first, int count)
{
    for (int i = 0; i < count; i++)
        into[i] = (float)(first + i);
}

static void fill_row(float *rows, int row, int width, float value)
{
    for (int i = 0; i < width; i++)
        rows[(size_t)row * (size_t)width + (size_t)i] = value;
}

static void feed_chunking(const recipe *r, const network_inputs *from, model_input_fn *input, void *user)
{
    int width = r->actions.padded_width;
    float *free_rows = input(user, "free"), *pull = input(user, "pull"), *gains = input(user, "guidance");
    for (int row = 0; free_rows && row < r->actions.horizon; row++)
        fill_row(free_rows, row, width, row < from->delay ? 0 : 1);
    for (int row = 0; pull && row < r->actions.horizon; row++)
        fill_row(pull, row, width, from->pull[row]);
    for (int step = 0; gains && step < r->sampling.steps; step++)
        fill_row(gains, step, width, (float)fmin(from->guidance, model_guidance_gain(&r->sampling, step)));
}

void model_feed(const model *m, const network_inputs *from, model_input_fn *input, void *user, int *variables)
{
    const recipe *r = m->recipe;
    variables[MODEL_CAMERAS] = from->camera_count;
    variables[MODEL_TOKENS] = from->token_count;

    cut_patches(from->pixels, from->camera_count, &r->images, m->shape.patch, input(user, "patches"));
    float *tokens = input(user, "tokens"), *state = input(user, "state");
    for (int i = 0; i < from->token_count; i++)
        tokens[i] = (float)from->tokens[i];
    if (state)
        memcpy(state, from->state, (size_t)r->state.padded_width * sizeof *state);

    int prefix_rows = from->camera_count * m->shape.patches + from->token_count + model_state_rows(m);
    count_from(input(user, "prefix_positions"), 0, prefix_rows);
    count_from(input(user, "suffix_positions"), prefix_rows, r->actions.horizon + !m->shape.pi05);

    size_t chunk_size = (size_t)r->actions.horizon * (size_t)r->actions.padded_width * sizeof(float);
    memcpy(input(user, "noise"), from->noise, chunk_size);
    memcpy(input(user, "previous"), from->previous, chunk_size);
    feed_chunking(r, from, input, user);
}
