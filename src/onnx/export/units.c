/* Finishing is affine in each column, so two trials of it give its coefficients. */
#include "onnx/export/units.h"

#include "process/normalize.h"
#include "process/robot.h"

#include <math.h>

/* The action for a chunk that is `value` everywhere, with `origin` added to each column. */
static void finish_trial(const recipe *r, double value, double origin, double *action)
{
    for (int i = 0; i < r->actions.width; i++)
        action[i] = unnormalize(&r->actions.normalization, true, i, value) + origin;
    robot_action_from_policy(r->robot, action);
}

static onnx_value difference(onnx_builder *b, const recipe *r, const char *label, const double *to, const double *from)
{
    float values[RECIPE_MAX_WIDTH];
    for (int i = 0; i < r->actions.width; i++)
        values[i] = (float)(to[i] - (from ? from[i] : 0));
    return onnx_constant(b, label, ONNX_FLOAT, SHAPE(r->actions.width), values);
}

/* What the state adds to each column. `base` is the trial of zeros. */
static onnx_value delta_origins(onnx_builder *b, const recipe *r, onnx_value robot_state, const double *base)
{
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
            b->failed = true;
            error_set(&b->error, PIRUN_UNSUPPORTED,
                      "action column %d is relative to Aloha's gripper, which an export cannot express; run the "
                      "checkpoint itself",
                      i);
        }
    }
    onnx_value indices = onnx_constant(b, NULL, ONNX_INT32, SHAPE(r->actions.width), sources);
    onnx_value state = onnx_by_request(b, robot_state, 1, recipe_state_width(r));
    onnx_value origins = onnx_add(b, (onnx_node){"Gather", {state, indices}, "axis", .integer = 2});
    return onnx_op(b, "Mul", origins, difference(b, r, "delta_factors", factors, NULL));
}

onnx_node onnx_robot_units(onnx_builder *b, const recipe *r, onnx_value chunk, onnx_value robot_state)
{
    const recipe_actions *actions = &r->actions;
    double at_zero[RECIPE_MAX_WIDTH], at_one[RECIPE_MAX_WIDTH];
    finish_trial(r, 0, 0, at_zero);
    finish_trial(r, 1, 0, at_one);
    onnx_value x = chunk;
    if (actions->width < actions->padded_width)
        x = onnx_slice(b, x, 2, 0, actions->width);
    x = onnx_op(b, "Mul", x, difference(b, r, "action_scale", at_one, at_zero));
    onnx_node shifted = {"Add", {x, difference(b, r, "action_offset", at_zero, NULL)}};
    if (!robot_state)
        return shifted;
    x = onnx_add(b, shifted);
    return (onnx_node){"Add", {x, delta_origins(b, r, robot_state, at_zero)}};
}
