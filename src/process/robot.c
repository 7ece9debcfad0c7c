/* Aloha, as openpi's `adapt_to_pi` has it: two arms of six joints and a gripper. Any further columns, such as a mobile
 * base's, pass as they are. */
#include "process/robot.h"

#include <math.h>

enum { ARM_WIDTH = 7, SHOULDER = 1, ELBOW = 2, GRIPPER = 6 };

/* The gripper's fingers are moved by a horn and a link. Lengths are in metres and angles in radians. */
static const double fingers_closed = 0.01844, fingers_open = 0.05800, horn = 0.022, link_length = 0.036;
static const double policy_closed = 0.5476, policy_open = 1.6296, motor_closed = -0.6213, motor_open = 1.4910;

static double gripper_state_to_policy(double opening)
{
    double position = opening * (fingers_open - fingers_closed) + fingers_closed;
    double sine = (horn * horn + position * position - link_length * link_length) / (2 * horn * position);
    return (asin(fmax(-1, fmin(1, sine))) - policy_closed) / (policy_open - policy_closed);
}

static double gripper_action_from_policy(double angle)
{
    return (angle + policy_closed - motor_closed) / (motor_open - motor_closed);
}

static double gripper_action_to_policy(double opening)
{
    return opening * (motor_open - motor_closed) + motor_closed - policy_closed;
}

static void convert(robot_adapter robot, double *values, double (*convert_gripper)(double))
{
    for (double *arm = values; robot == ROBOT_ALOHA && arm < values + RECIPE_ALOHA_WIDTH; arm += ARM_WIDTH) {
        arm[SHOULDER] = -arm[SHOULDER];
        arm[ELBOW] = -arm[ELBOW];
        arm[GRIPPER] = convert_gripper(arm[GRIPPER]);
    }
}

void robot_state_to_policy(robot_adapter robot, double *state)
{
    convert(robot, state, gripper_state_to_policy);
}

void robot_action_from_policy(robot_adapter robot, double *action)
{
    convert(robot, action, gripper_action_from_policy);
}

void robot_action_to_policy(robot_adapter robot, double *action)
{
    convert(robot, action, gripper_action_to_policy);
}
