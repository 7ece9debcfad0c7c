/* Token ids and positions stay integers throughout, since a runtime may narrow floats to 16 bits. */
#include "onnx/export/network.h"

#include "onnx/export/lower.h"
#include "process/normalize.h"
#include "process/robot.h"

#include <math.h>

typedef struct {
    onnx_builder *b;
    const model *model;
    const recipe *recipe;
    const onnx_port *ports;
    const int *variables;
    const model_input *input; /* the one that is being supplied */
    int sequence_rows;        /* all that have a position */
} glue;

static onnx_value port(const glue *e, contract_port which)
{
    return e->ports[which].name;
}

static onnx_value port_as(const glue *e, contract_port which, onnx_shape shape)
{
    return onnx_reshape(e->b, port(e, which), shape);
}

static void declare_inputs(const glue *e)
{
    bool present[RECIPE_MAX_CAMERAS];
    memset(present, true, sizeof present);
    float guidance = (float)e->recipe->sampling.rtc_guidance;
    for (int i = 0; i < OUT_ACTIONS; i++) {
        const onnx_port *p = &e->ports[i];
        const void *zeros = p->optional ? onnx_alloc(e->b, onnx_bytes(p->type, p->shape), 1) : NULL;
        if (p->name)
            onnx_input(e->b, p, i == IN_IMAGE_MASKS ? present : i == IN_MAX_GUIDANCE ? (void *)&guidance : zeros);
    }
}

/* first, first + step, ... */
static onnx_value series(onnx_builder *b, onnx_shape shape, int first, int step)
{
    size_t count = onnx_bytes(ONNX_INT32, shape) / sizeof(int32_t);
    int32_t *values = onnx_alloc(b, count, sizeof *values);
    for (size_t i = 0; values && i < count; i++)
        values[i] = first + (int)i * step;
    return onnx_constant(b, NULL, ONNX_INT32, shape, values);
}

/* ---- The prefix ---- */

/* Cuts or pads pictures, at the right and the bottom, to `covered` pixels a side. Here black is 0. */
static onnx_value fit_to_patches(const glue *e, onnx_value pictures, int covered)
{
    int64_t more = covered - e->recipe->images.size, pads[] = {0, 0, 0, 0, 0, 0, more, more};
    if (more < 0)
        return onnx_slice(e->b, onnx_slice(e->b, pictures, 2, 0, covered), 3, 0, covered);
    if (more > 0)
        return onnx_op(e->b, "Pad", pictures, onnx_constant(e->b, NULL, ONNX_INT64, SHAPE(COUNT_OF(pads)), pads));
    return pictures;
}

/* Nothing is clipped, so bars that are darker than black survive. */
static onnx_value patches(const glue *e)
{
    onnx_builder *b = e->b;
    int64_t cameras = e->recipe->camera_count, patch = e->model->shape.patch;
    int64_t side = recipe_patch_grid(&e->recipe->images, (int)patch);
    onnx_node all = {"Concat", .attribute = "axis"};
    for (int i = 0; i < cameras; i++)
        all.in[i] = port(e, IN_IMAGE + i);
    onnx_value x = fit_to_patches(e, cameras > 1 ? onnx_add(b, all) : all.in[0], (int)(side * patch));
    x = onnx_op(b, "Mul", x, onnx_scalar(b, 2));
    x = onnx_op(b, "Sub", x, onnx_scalar(b, 1));
    x = onnx_transpose(b, onnx_reshape(b, x, SHAPE(cameras, 3, side, patch * side * patch)), SHAPE(0, 2, 1, 3));
    x = onnx_transpose(b, onnx_reshape(b, x, SHAPE(cameras * side, 3 * patch, side, patch)), SHAPE(0, 2, 1, 3));
    return onnx_reshape(b, x, SHAPE(cameras * side * side, 3 * patch * patch));
}

static onnx_value tokens(const glue *e)
{
    return port_as(e, IN_TOKENS, SHAPE(e->model->padded_tokens));
}

/* Repeats each value of a column, and gives them all as a list. */
static onnx_value repeated(onnx_builder *b, onnx_value column, int count, int times)
{
    onnx_value table = onnx_op(b, "Mul", column, series(b, SHAPE(1, times), 1, 0));
    return onnx_reshape(b, table, SHAPE((int64_t)count * times));
}

/* A column with 1 for each empty slot that the cameras leave room for. */
static onnx_value used_empty_slots(const glue *e, onnx_value cameras, int count)
{
    onnx_builder *b = e->b;
    onnx_value room = series(b, SHAPE(count, 1), e->recipe->network.camera_slots, -1);
    return onnx_cast(b, onnx_op(b, "Less", onnx_op(b, "ReduceSum", cameras), room), ONNX_INT32);
}

/* For each row of the sequence: 1, or 0 if it is padding. */
static onnx_value present_rows(const glue *e)
{
    onnx_builder *b = e->b;
    const model_shape *shape = &e->model->shape;
    int count = e->recipe->camera_count, empty = e->variables[MODEL_EXTRAS], tokens = e->model->padded_tokens;
    onnx_value cameras = onnx_reshape(b, onnx_cast(b, port(e, IN_IMAGE_MASKS), ONNX_INT32), SHAPE(count, 1));
    onnx_value images = repeated(b, cameras, count, shape->camera_rows);
    if (empty > 0)
        images =
            onnx_concat(b, images, repeated(b, used_empty_slots(e, cameras, empty), empty, shape->empty_slot_rows), 0);
    onnx_value words = onnx_reshape(b, onnx_cast(b, port(e, IN_TOKEN_MASKS), ONNX_INT32), SHAPE(tokens));
    int rest_rows = e->sequence_rows - count * shape->camera_rows - empty * shape->empty_slot_rows - tokens;
    return onnx_add(b, (onnx_node){"Concat", {images, words, series(b, SHAPE(rest_rows), 1, 0)}, "axis"});
}

/* A row's position is the number of real rows before it. */
static onnx_value positions(const glue *e)
{
    onnx_value present = present_rows(e), axis = series(e->b, (onnx_shape){0}, 0, 0);
    onnx_value all = onnx_op(e->b, "Sub", onnx_op(e->b, "CumSum", present, axis), present);
    return onnx_slice(e->b, all, 0, extent_value(e->input->before, e->variables),
                      extent_value(e->input->rows, e->variables));
}

static onnx_value mask(const glue *e)
{
    int rows = extent_value(e->input->rows, e->variables);
    onnx_value present = onnx_slice(e->b, present_rows(e), 0, 0, rows);
    return onnx_reshape(e->b, onnx_cast(e->b, present, ONNX_FLOAT), SHAPE(rows, 1));
}

static onnx_value state(const glue *e)
{
    return port(e, IN_STATE);
}

/* ---- The chunk ---- */

static onnx_shape chunk_shape(const glue *e)
{
    return SHAPE(e->recipe->actions.horizon, e->recipe->actions.padded_width);
}

static onnx_value noise(const glue *e)
{
    return port_as(e, IN_NOISE, chunk_shape(e));
}

/* Repeats a column across the chunk's width. */
static onnx_value widened(const glue *e, onnx_value column)
{
    int64_t shape[] = {1, e->recipe->actions.padded_width};
    return onnx_op(e->b, "Expand", column, onnx_constant(e->b, NULL, ONNX_INT64, SHAPE(2), shape));
}

static onnx_shape column_shape(const glue *e)
{
    return SHAPE(e->recipe->actions.horizon, 1);
}

/* A column with 1 in the rows before `delay`, and 0 in the rest. */
static onnx_value delayed_rows(const glue *e)
{
    onnx_builder *b = e->b;
    onnx_value rows = series(b, column_shape(e), 0, 1);
    onnx_value delay = onnx_cast(b, port(e, IN_DELAY), ONNX_INT32);
    return onnx_cast(b, onnx_op(b, "Less", rows, delay), ONNX_FLOAT);
}

/* The column of prefix_weights; zeros in an export without guidance. */
static onnx_value given_weights(const glue *e)
{
    if (port(e, IN_PREFIX_WEIGHTS))
        return port_as(e, IN_PREFIX_WEIGHTS, column_shape(e));
    return onnx_cast(e->b, series(e->b, column_shape(e), 0, 0), ONNX_FLOAT);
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
    return onnx_op(e->b, "Where", counts, port_as(e, IN_PREFIX, chunk_shape(e)), zero);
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
    const recipe_sampling *sampling = &e->recipe->sampling;
    float gains[RECIPE_MAX_STEPS];
    for (int step = 0; step < sampling->steps; step++)
        gains[step] = (float)model_guidance_gain(sampling, step);
    onnx_value limits = onnx_constant(e->b, NULL, ONNX_FLOAT, SHAPE(sampling->steps, 1), gains);
    onnx_value most = port(e, IN_MAX_GUIDANCE) ? port(e, IN_MAX_GUIDANCE) : onnx_scalar(e->b, 0);
    onnx_value row = onnx_reshape(e->b, widened(e, onnx_op(e->b, "Min", limits, most)), SHAPE(1, e->input->cols));
    int64_t shape[] = {e->recipe->actions.horizon, 1};
    return onnx_op(e->b, "Expand", row, onnx_constant(e->b, NULL, ONNX_INT64, SHAPE(2), shape));
}

static onnx_value supply(void *user, const node *input)
{
    glue *e = user;
    e->input = model_input_named(&e->model->inputs, input->name);
    switch (e->input->kind) {
    case INPUT_PATCHES: return patches(e);
    case INPUT_TOKENS: return tokens(e);
    case INPUT_STATE: return state(e);
    case INPUT_NOISE: return noise(e);
    case INPUT_PREVIOUS: return previous(e);
    case INPUT_FREE: return free_rows(e);
    case INPUT_PULL: return pull(e);
    case INPUT_GUIDANCE: return guidance(e);
    case INPUT_POSITIONS: return positions(e);
    case INPUT_MASK: return mask(e);
    case INPUT_STATES:        /* a memory is not exported, */
    case INPUT_LAYOUT: break; /* and with fixed shapes a layout is a constant */
    }
    e->b->failed = true;
    error_set(&e->b->error, PIRUN_INTERNAL_ERROR, "an export has no source for the input %s", input->name);
    return "";
}

static int count_sequence_rows(const model_inputs *inputs, const int *variables)
{
    int rows = 0;
    for (const model_input *input = inputs->items; input < inputs->items + inputs->count; input++)
        if (input->kind == INPUT_POSITIONS)
            rows = MAX(rows, extent_value(extent_sum(input->before, input->rows), variables));
    return rows;
}

/* ---- Robot units. Finishing is affine in each column, so two trials of it give its coefficients. ---- */

/* The action for a chunk that is `value` everywhere, with `origin` added to each column. */
static void finish_trial(const recipe *r, double value, double origin, double *action)
{
    for (int i = 0; i < r->actions.width; i++)
        action[i] = unnormalize(&r->actions.normalization, true, i, value) + origin;
    robot_action_from_policy(r->robot, action);
}

static onnx_value difference(const glue *e, const char *label, const double *to, const double *from)
{
    float values[RECIPE_MAX_WIDTH];
    for (int i = 0; i < e->recipe->actions.width; i++)
        values[i] = (float)(to[i] - (from ? from[i] : 0));
    return onnx_constant(e->b, label, ONNX_FLOAT, SHAPE(e->recipe->actions.width), values);
}

/* What the state adds to each column. `base` is the trial of zeros. */
static onnx_value delta_origins(const glue *e, const double *base)
{
    const recipe *r = e->recipe;
    double signs[RECIPE_MAX_WIDTH], factors[RECIPE_MAX_WIDTH];
    int32_t sources[RECIPE_MAX_WIDTH];
    for (int i = 0; i < RECIPE_MAX_WIDTH; i++)
        signs[i] = 1;
    robot_state_to_policy(r->robot, signs);
    finish_trial(r, 0, 1, factors);
    for (int i = 0; i < r->actions.width; i++) {
        int from = r->actions.delta_from[i];
        sources[i] = MAX(from, 0);
        factors[i] = from < 0 ? 0 : (factors[i] - base[i]) * signs[from];
        if (from >= 0 && fabs(signs[from]) != 1) {
            e->b->failed = true;
            error_set(&e->b->error, PIRUN_UNSUPPORTED,
                      "action column %d is relative to Aloha's gripper, which an export cannot express; run the "
                      "checkpoint itself",
                      i);
        }
    }
    onnx_value indices = onnx_constant(e->b, NULL, ONNX_INT32, SHAPE(r->actions.width), sources);
    onnx_value origins = onnx_add(e->b, (onnx_node){"Gather", {port(e, IN_ROBOT_STATE), indices}, "axis", 1});
    return onnx_op(e->b, "Mul", origins, difference(e, "delta_factors", factors, NULL));
}

static onnx_value robot_units(const glue *e, onnx_value chunk)
{
    const recipe_actions *actions = &e->recipe->actions;
    double at_zero[RECIPE_MAX_WIDTH], at_one[RECIPE_MAX_WIDTH];
    finish_trial(e->recipe, 0, 0, at_zero);
    finish_trial(e->recipe, 1, 0, at_one);
    onnx_value x = actions->width < actions->padded_width ? onnx_slice(e->b, chunk, 1, 0, actions->width) : chunk;
    x = onnx_op(e->b, "Mul", x, difference(e, "action_scale", at_one, at_zero));
    x = onnx_op(e->b, "Add", x, difference(e, "action_offset", at_zero, NULL));
    return port(e, IN_ROBOT_STATE) ? onnx_op(e->b, "Add", x, delta_origins(e, at_zero)) : x;
}

void onnx_network(onnx_builder *b, const model *m, const graph *g, const contract *c)
{
    glue e = {b, m, m->recipe, c->ports, g->limits, .sequence_rows = count_sequence_rows(&m->inputs, g->limits)};
    declare_inputs(&e);
    onnx_value chunk = onnx_lower(b, g, supply, &e);
    b->stage = "finish";
    onnx_output(b, &c->ports[OUT_ACTIONS], robot_units(&e, chunk));
    onnx_output(b, &c->ports[OUT_NORMALIZED], chunk);
}
