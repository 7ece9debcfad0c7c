/* Lays prepared observations out as the graph's inputs. */
#include "graph/segment.h"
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

/* One request's turn at one input. */
typedef struct {
    const model *model;
    const model_input *input;
    const network_inputs *request;
    int own[GRAPH_VARIABLES];     /* the request's variables */
    int earlier[GRAPH_VARIABLES]; /* the totals of those before it */
    const int *all;               /* and of the batch */
} turn;

/* Only a value that all requests share has fixed rows, and no request comes before another in those. */
static int earlier_rows(const turn *t, extent rows)
{
    return extent_value(rows, t->earlier) - rows.fixed;
}

static float *fill(float *into, int count, float value)
{
    for (int i = 0; i < count; i++)
        into[i] = value;
    return into + count;
}

static float *count_from(float *into, int first, int count)
{
    for (int i = 0; i < count; i++)
        into[i] = (float)(first + i);
    return into + count;
}

static void feed_guidance(const turn *t, float *into)
{
    const recipe *r = t->model->recipe;
    float *end = into;
    for (int step = 0; step < r->sampling.steps; step++) {
        double gain = fmin(t->request->guidance, model_guidance_gain(&r->sampling, step));
        end = fill(end, r->actions.padded_width, (float)gain);
    }
    for (int row = 1; row < r->actions.horizon; row++, end += t->input->cols)
        memcpy(end, into, (size_t)t->input->cols * sizeof *into);
}

static void feed_segments(const turn *t, int count, float *into)
{
    const attention_rows *rows = &t->input->attended;
    segment s = {.first_query = earlier_rows(t, rows->queries),
                 .first_past = earlier_rows(t, rows->past_keys),
                 .first_own = earlier_rows(t, rows->own_keys)};
    for (int i = 0; i < count; i++, into += SEGMENT_COLS) {
        int queries = extent_value(rows->queries, t->own) / count;
        int past_keys = extent_value(rows->past_keys, t->own) / count;
        int own_keys = extent_value(rows->own_keys, t->own) / count;
        s = segment_after(s, queries, past_keys, own_keys);
        segment_write(s, into);
    }
}

static void feed_order(const turn *t, float *into)
{
    const joined_rows *joined = &t->input->joined;
    int start = 0; /* of a value, among the joined rows */
    for (const extent *rows = joined->rows; rows < joined->rows + joined->count; rows++) {
        into = count_from(into, start + earlier_rows(t, *rows), extent_value(*rows, t->own));
        start += extent_value(*rows, t->all);
    }
}

static void feed_input(const turn *t, float *buffer)
{
    const network_inputs *from = t->request;
    int rows = extent_value(t->input->rows, t->own), cols = t->input->cols;
    float *into = buffer + (size_t)earlier_rows(t, t->input->rows) * (size_t)cols;
    size_t size = (size_t)rows * (size_t)cols * sizeof *into;
    switch (t->input->kind) {
    case INPUT_PATCHES:
        cut_patches(from->pixels, from->camera_count, &t->model->recipe->images, t->model->shape.patch, into);
        break;
    case INPUT_TOKENS:
        for (int row = 0; row < rows; row++)
            into[row] = (float)from->tokens[row];
        break;
    case INPUT_STATE: memcpy(into, from->state, size); break;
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
    case INPUT_GUIDANCE: feed_guidance(t, into); break;
    case INPUT_POSITIONS: count_from(into, extent_value(t->input->before, t->own), rows); break;
    case INPUT_MASK: fill(into, rows, 1); break; /* nothing absent is fed */
    case INPUT_SEGMENTS: feed_segments(t, rows, into); break;
    case INPUT_ORDER: feed_order(t, into); break;
    }
}

static void add_variables(const network_inputs *request, int *variables)
{
    variables[MODEL_CAMERAS] += request->camera_count;
    variables[MODEL_TOKENS] += request->token_count;
    variables[MODEL_REQUESTS] += 1;
}

void model_feed(const model *m, const network_inputs *const *requests, int count, float *const *buffers, int *variables)
{
    memset(variables, 0, GRAPH_VARIABLES * sizeof *variables);
    for (int i = 0; i < count; i++)
        add_variables(requests[i], variables);

    turn t = {m, .all = variables};
    for (int i = 0; i < count; i++) {
        t.request = requests[i];
        memset(t.own, 0, sizeof t.own);
        add_variables(t.request, t.own);
        for (int input = 0; input < m->inputs.count; input++) {
            t.input = &m->inputs.items[input];
            feed_input(&t, buffers[input]);
        }
        add_variables(t.request, t.earlier);
    }
}
