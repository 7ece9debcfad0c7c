/* Lays prepared observations out as the graph's inputs. */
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

static void cut_patches(const float *pixels, int frames, const recipe_images *images, int patch, float *into)
{
    int size = images->size, grid = recipe_patch_grid(images, patch);
    size_t plane = (size_t)size * (size_t)size;
    for (int frame = 0; frame < frames; frame++, pixels += 3 * plane)
        for (int index = 0; index < grid * grid; index++)
            for (size_t channel = 0; channel < 3; channel++)
                into =
                    cut_patch(pixels + channel * plane, size, index / grid * patch, index % grid * patch, patch, into);
}

static float *fill(float *into, int count, float value)
{
    for (int i = 0; i < count; i++)
        into[i] = value;
    return into + count;
}

static void feed_guidance(const layout_turn *t, const network_inputs *from, float *into)
{
    const recipe *r = t->model->recipe;
    float *end = into;
    for (int step = 0; step < r->sampling.steps; step++) {
        double gain = fmin(from->guidance, model_guidance_gain(&r->sampling, step));
        end = fill(end, r->actions.padded_width, (float)gain);
    }
    for (int row = 1; row < r->actions.horizon; row++, end += t->input->cols)
        memcpy(end, into, (size_t)t->input->cols * sizeof *into);
}

static void feed_input(const layout_turn *t, const network_inputs *from, float *buffer)
{
    const model_shape *shape = &t->model->shape;
    int rows = turn_rows(t, t->input->rows), cols = t->input->cols;
    float *into = buffer + (size_t)turn_first_row(t, t->input->rows) * (size_t)cols;
    size_t size = (size_t)rows * (size_t)cols * sizeof *into;
    switch (t->input->kind) {
    case INPUT_PATCHES:
        cut_patches(from->pixels, rows / shape->patches, &t->model->recipe->images, shape->patch, into);
        break;
    case INPUT_TOKENS:
        for (int row = 0; row < rows; row++)
            into[row] = (float)from->tokens[row];
        break;
    case INPUT_STATE: memcpy(into, from->state, size); break;
    case INPUT_STATES: memcpy(into, from->states, size); break;
    case INPUT_NOISE: memcpy(into, from->noise, size); break;
    case INPUT_PREVIOUS: memcpy(into, from->previous, size); break;
    case INPUT_FREE:
        for (int row = 0; row < rows; row++)
            into = fill(into, cols, row < from->delay ? 0 : 1);
        break;
    case INPUT_PULL:
        for (int row = 0; row < rows; row++)
            into = fill(into, cols, from->pull[row]);
        break;
    case INPUT_GUIDANCE: feed_guidance(t, from, into); break;
    case INPUT_POSITIONS: count_from(into, turn_rows(t, t->input->before), rows); break;
    case INPUT_MASK: fill(into, rows, 1); break; /* nothing absent is fed */
    case INPUT_LAYOUT: t->input->write(t, into); break;
    case INPUT_TIME:
    case INPUT_SCHEDULE: break; /* only an export has a single step */
    }
}

static void add_variables(const model *m, const network_inputs *request, int *variables)
{
    model_add_variables(m, request->camera_count, request->token_count, request->past_count, variables);
}

void model_feed(const model *m, const network_inputs *const *requests, int count, float *const *buffers, int *variables)
{
    layout_turn t = {m};
    for (int i = 0; i < count; i++)
        add_variables(m, requests[i], t.all);
    memcpy(variables, t.all, sizeof t.all);

    for (int i = 0; i < count; i++) {
        memset(t.own, 0, sizeof t.own);
        add_variables(m, requests[i], t.own);
        for (int input = 0; input < m->inputs.count; input++) {
            t.input = &m->inputs.items[input];
            feed_input(&t, requests[i], buffers[input]);
        }
        add_variables(m, requests[i], t.earlier);
    }
}
