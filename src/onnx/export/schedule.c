#include "onnx/export/schedule.h"

#include <math.h>

enum { USUAL_MOST_STEPS = 50 }; /* the tables grow with its square, and are 5 MB here */

int schedule_most_steps(const recipe_sampling *sampling)
{
    return MAX(sampling->steps, USUAL_MOST_STEPS);
}

/* Writes a table's row for one step of a schedule. */
typedef void row_fn(const recipe_sampling *sampling, int step, int cols, float *into);

static void write_embedding(const recipe_sampling *sampling, int step, int cols, float *into)
{
    model_embed_time(sampling, model_time(sampling, step), cols, into);
}

static void write_time_and_length(const recipe_sampling *sampling, int step, int cols, float *into)
{
    (void)cols;
    into[0] = -model_time(sampling, step);
    into[1] = (float)(-1.0 / sampling->steps);
}

static void write_gain(const recipe_sampling *sampling, int step, int cols, float *into)
{
    (void)cols;
    *into = (float)model_guidance_gain(sampling, step);
}

static onnx_value integer(onnx_builder *b, int64_t value)
{
    return onnx_constant(b, NULL, ONNX_INT64, (onnx_shape){0}, &value);
}

/* Row 0 is for a step that does not exist. Then come the schedules of 1, 2, 3 and more steps. */
static onnx_value row_of_step(onnx_builder *b, const onnx_port *ports, int most)
{
    onnx_value step = ports[IN_STEP].name, steps = ports[IN_STEPS].name;
    onnx_value twice_earlier = onnx_op(b, "Mul", steps, onnx_op(b, "Sub", steps, integer(b, 1)));
    onnx_value earlier = onnx_op(b, "Div", twice_earlier, integer(b, 2));
    onnx_value row = onnx_op(b, "Add", earlier, onnx_op(b, "Add", step, integer(b, 1)));

    onnx_value in_order = onnx_op(b, "And", onnx_op(b, "Less", integer(b, -1), step), onnx_op(b, "Less", step, steps));
    onnx_value exists = onnx_op(b, "And", in_order, onnx_op(b, "Less", steps, integer(b, most + 1)));
    return onnx_op(b, "Where", exists, row, integer(b, 0));
}

static onnx_value look_up(onnx_builder *b, const model *m, const onnx_port *ports, const char *name, int cols,
                          row_fn *write)
{
    recipe_sampling sampling = m->recipe->sampling;
    int most = schedule_most_steps(&sampling), rows = 1 + most * (most + 1) / 2;
    float *table = onnx_alloc(b, (size_t)rows * (size_t)cols, sizeof *table), *row = table;
    if (!table)
        return "";
    for (int i = 0; i < cols; i++)
        row[i] = NAN;
    for (sampling.steps = 1; sampling.steps <= most; sampling.steps++) {
        for (int step = 0; step < sampling.steps; step++) {
            row += cols;
            write(&sampling, step, cols, row);
        }
    }
    return onnx_op(b, "Gather", onnx_constant(b, name, ONNX_FLOAT, SHAPE(rows, cols), table),
                   row_of_step(b, ports, most));
}

onnx_value schedule_time_embedding(onnx_builder *b, const model *m, const onnx_port *ports)
{
    return look_up(b, m, ports, "time_embeddings", m->shape.towers[TOWER_EXPERT].width, write_embedding);
}

onnx_value schedule_time_and_length(onnx_builder *b, const model *m, const onnx_port *ports)
{
    onnx_value pair = look_up(b, m, ports, "times_and_lengths", 2, write_time_and_length);
    return onnx_expand(b, onnx_reshape(b, pair, SHAPE(2, 1)), SHAPE(2, m->recipe->actions.padded_width));
}

onnx_value schedule_gains(onnx_builder *b, const model *m, const onnx_port *ports)
{
    if (m->single_step)
        return look_up(b, m, ports, "guidance_gains", 1, write_gain);
    const recipe_sampling *sampling = &m->recipe->sampling;
    float gains[RECIPE_MAX_STEPS];
    for (int step = 0; step < sampling->steps; step++)
        write_gain(sampling, step, 1, &gains[step]);
    return onnx_constant(b, "guidance_gains", ONNX_FLOAT, SHAPE(sampling->steps, 1), gains);
}
