/* Token ids and positions stay integers throughout, since a runtime may narrow floats to 16 bits. Values here are
 * [requests, rows, cols] until they are handed over. */
#include "onnx/export/inputs.h"

#include "onnx/export/schedule.h"

#include <math.h>

typedef struct {
    onnx_builder *b;
    const model *model;
    const recipe *recipe;
    const onnx_port *ports;
    const int *variables;
    const model_input *input; /* the one that is being supplied */
} glue;

static onnx_value port(const glue *e, contract_port which)
{
    return e->ports[which].name;
}

/* A column of whole numbers. If the export has left that input out, each is `usual`. */
static onnx_value integer_column(const glue *e, contract_port which, int rows, int usual)
{
    if (!port(e, which))
        return onnx_for_each_request(e->b, onnx_series(e->b, SHAPE(rows, 1), usual, 0));
    return onnx_cast(e->b, onnx_by_request(e->b, port(e, which), rows, 1), ONNX_INT32);
}

static onnx_value float_rows(const glue *e, contract_port which, int rows, int cols, float usual)
{
    if (!port(e, which))
        return onnx_for_each_request(e->b, onnx_expand(e->b, onnx_scalar(e->b, usual), SHAPE(rows, cols)));
    return e->ports[which].shape.rank == 3 ? port(e, which) : onnx_by_request(e->b, port(e, which), rows, cols);
}

/* ---- The prefix ---- */

/* Cuts or pads pictures, at the right and the bottom, to `covered` pixels a side. Here black is 0. */
static onnx_value fit_to_patches(const glue *e, onnx_value pictures, int covered)
{
    int more = covered - e->recipe->images.size;
    if (more < 0)
        return onnx_slice(e->b, onnx_slice(e->b, pictures, 2, 0, covered), 3, 0, covered);
    return onnx_pad(e->b, onnx_pad(e->b, pictures, 4, 2, 0, more), 4, 3, 0, more);
}

static onnx_value column_sum(onnx_builder *b, onnx_value column)
{
    return onnx_op(b, "ReduceSum", column, onnx_constant(b, NULL, ONNX_INT64, SHAPE(1), &(int64_t){1}));
}

/* For each request `value`, or NaN if it has no camera or not even its BOS. OpenVINO takes a mask that was not given as
 * all false, with no error. */
static onnx_value unless_all_masked(const glue *e, float value)
{
    onnx_builder *b = e->b;
    onnx_value fewest = column_sum(b, integer_column(e, IN_IMAGE_MASKS, e->recipe->camera_count, 1));
    if (e->recipe->prompt.bos)
        fewest =
            onnx_op(b, "Min", fewest, column_sum(b, integer_column(e, IN_TOKEN_MASKS, e->model->padded_tokens, 1)));
    onnx_value has_some = onnx_op(b, "Greater", fewest, onnx_series(b, SHAPE(1), 0, 0));
    onnx_value chosen = onnx_op(b, "Where", has_some, onnx_scalar(b, value), onnx_scalar(b, NAN));
    return onnx_reshape(b, chosen, SHAPE(-1, 1, 1, 1));
}

/* Nothing is clipped, so bars that are darker than black survive. */
static onnx_value patches(const glue *e)
{
    onnx_builder *b = e->b;
    int64_t cameras = e->recipe->camera_count, patch = e->model->shape.patch;
    int64_t side = recipe_patch_grid(&e->recipe->images, (int)patch);
    onnx_node all = {"Concat", .attribute = "axis", .integer = 1};
    for (int i = 0; i < cameras; i++)
        all.in[i] = port(e, IN_IMAGE + i);
    onnx_value x = fit_to_patches(e, cameras > 1 ? onnx_add(b, all) : all.in[0], (int)(side * patch));
    x = onnx_op(b, "Mul", x, unless_all_masked(e, 2));
    x = onnx_op(b, "Sub", x, onnx_scalar(b, 1));
    x = onnx_transpose(b, onnx_reshape(b, x, SHAPE(-1, 3, side, patch * side * patch)), SHAPE(0, 2, 1, 3));
    x = onnx_transpose(b, onnx_reshape(b, x, SHAPE(-1, 3 * patch, side, patch)), SHAPE(0, 2, 1, 3));
    return x;
}

/* Repeats each value of a column. */
static onnx_value repeated(onnx_builder *b, onnx_value column, int count, int times)
{
    onnx_value table = onnx_op(b, "Mul", column, onnx_series(b, SHAPE(1, times), 1, 0));
    return onnx_by_request(b, table, count * times, 1);
}

/* A column with 1 for each empty slot that the cameras leave room for. */
static onnx_value used_empty_slots(const glue *e, onnx_value cameras, int count)
{
    onnx_builder *b = e->b;
    onnx_value room = onnx_series(b, SHAPE(count, 1), e->recipe->network.camera_slots, -1);
    return onnx_cast(b, onnx_op(b, "Less", column_sum(b, cameras), room), ONNX_INT32);
}

/* All that have a position. */
static int count_sequence_rows(const glue *e)
{
    const model_inputs *inputs = &e->model->inputs;
    int rows = 0;
    for (const model_input *input = inputs->items; input < inputs->items + inputs->count; input++)
        if (input->kind == INPUT_POSITIONS)
            rows = MAX(rows, extent_value(extent_sum(input->before, input->rows), e->variables));
    return rows;
}

/* For each row of the sequence: 1, or 0 if it is padding. */
static onnx_value present_rows(const glue *e)
{
    onnx_builder *b = e->b;
    const model_shape *shape = &e->model->shape;
    int count = e->recipe->camera_count, empty = e->variables[MODEL_EXTRAS], tokens = e->model->padded_tokens;
    onnx_value cameras = integer_column(e, IN_IMAGE_MASKS, count, 1);
    onnx_value images = repeated(b, cameras, count, shape->camera_rows);
    if (empty > 0)
        images =
            onnx_concat(b, images, repeated(b, used_empty_slots(e, cameras, empty), empty, shape->empty_slot_rows), 1);
    onnx_value words = integer_column(e, IN_TOKEN_MASKS, tokens, 1);
    int rest_rows = count_sequence_rows(e) - count * shape->camera_rows - empty * shape->empty_slot_rows - tokens;
    onnx_value rest = onnx_for_each_request(b, onnx_series(b, SHAPE(rest_rows, 1), 1, 0));
    return onnx_add(b, (onnx_node){"Concat", {images, words, rest}, "axis", .integer = 1});
}

/* A row's position is the number of real rows before it. */
static onnx_value positions(const glue *e)
{
    onnx_value present = present_rows(e), axis = onnx_series(e->b, (onnx_shape){0}, 1, 0);
    onnx_value all = onnx_op(e->b, "Sub", onnx_op(e->b, "CumSum", present, axis), present);
    return onnx_slice(e->b, all, 1, extent_value(e->input->before, e->variables),
                      extent_value(e->input->rows, e->variables));
}

static onnx_value mask(const glue *e)
{
    int rows = extent_value(e->input->rows, e->variables);
    return onnx_cast(e->b, onnx_slice(e->b, present_rows(e), 1, 0, rows), ONNX_FLOAT);
}

/* ---- The chunk ---- */

/* Repeats a column across the chunk's width. */
static onnx_value widened(const glue *e, onnx_value column)
{
    return onnx_expand(e->b, column, SHAPE(1, 1, e->recipe->actions.padded_width));
}

/* A column with 1 in the rows before `delay`, and 0 in the rest. */
static onnx_value delayed_rows(const glue *e)
{
    onnx_builder *b = e->b;
    onnx_value rows = onnx_series(b, SHAPE(e->recipe->actions.horizon, 1), 0, 1);
    return onnx_cast(b, onnx_op(b, "Less", rows, integer_column(e, IN_DELAY, 1, 0)), ONNX_FLOAT);
}

static onnx_value given_weights(const glue *e)
{
    return float_rows(e, IN_PREFIX_WEIGHTS, e->recipe->actions.horizon, 1, 0);
}

/* How much each row of the action prefix counts: fully before `delay`, and from there on by its weight. */
static onnx_value row_weights(const glue *e)
{
    onnx_value delayed = delayed_rows(e);
    return widened(e, onnx_op(e->b, "Max", delayed, given_weights(e)));
}

/* Rows that do not count may hold anything, even NaN. */
static onnx_value previous(const glue *e)
{
    onnx_value zero = onnx_scalar(e->b, 0), counts = onnx_op(e->b, "Greater", row_weights(e), zero);
    onnx_value given = float_rows(e, IN_PREFIX, e->recipe->actions.horizon, e->recipe->actions.padded_width, 0);
    return onnx_op(e->b, "Where", counts, given, zero);
}

static onnx_value free_rows(const glue *e)
{
    onnx_value fixed = widened(e, delayed_rows(e));
    return onnx_op(e->b, "Sub", onnx_scalar(e->b, 1), fixed);
}

/* Where `delay` fixes rows, it does not pull them as well. */
static onnx_value pull(const glue *e)
{
    return e->recipe->sampling.max_delay > 0 ? widened(e, given_weights(e)) : row_weights(e);
}

static onnx_value guidance(const glue *e)
{
    onnx_value most = float_rows(e, IN_MAX_GUIDANCE, 1, 1, (float)e->recipe->sampling.rtc_guidance);
    onnx_value gains = onnx_op(e->b, "Min", schedule_gains(e->b, e->model, e->ports), most);
    onnx_value row = onnx_by_request(e->b, widened(e, gains), 1, e->input->cols);
    return onnx_expand(e->b, row, SHAPE(1, e->recipe->actions.horizon, 1));
}

static onnx_value supply(const glue *e)
{
    switch (e->input->kind) {
    case INPUT_PATCHES: return patches(e);
    case INPUT_TOKENS: return port(e, IN_TOKENS);
    case INPUT_STATE: return port(e, IN_STATE);
    case INPUT_NOISE: return port(e, IN_NOISE);
    case INPUT_PREVIOUS: return previous(e);
    case INPUT_FREE: return free_rows(e);
    case INPUT_PULL: return pull(e);
    case INPUT_GUIDANCE: return guidance(e);
    case INPUT_TIME: return schedule_time_embedding(e->b, e->model, e->ports);
    case INPUT_SCHEDULE: return schedule_time_and_length(e->b, e->model, e->ports);
    case INPUT_POSITIONS: return positions(e);
    case INPUT_MASK: return mask(e);
    case INPUT_STATES:        /* a memory is not exported, */
    case INPUT_LAYOUT: break; /* and with fixed shapes a layout is a constant */
    }
    e->b->failed = true;
    error_set(&e->b->error, PIRUN_INTERNAL_ERROR, "an export has no source for the input %s", e->input->name);
    return "";
}

onnx_value onnx_supply_input(onnx_builder *b, const model *m, const contract *c, const int *variables,
                             const model_input *input)
{
    onnx_value x = supply(&(glue){b, m, m->recipe, c->ports, variables, input});
    if (input->kind == INPUT_TOKENS || input->kind == INPUT_POSITIONS)
        return onnx_reshape(b, x, SHAPE(-1));
    /* OpenVINO removes a node that does nothing, and may then list the input under that node's name. */
    return input->kind == INPUT_STATE ? x : onnx_flatten(b, x, input->cols);
}
