/* A request's state, joined from its parts and passed by the guard. */
#pragma once

#include "guard/guard.h"

typedef struct {
    /* Both have state.padded_width values, of which `width` are the robot's own. */
    double *given;
    double *values; /* after the robot adapter; deltas are relative to these */
    int width;
} robot_state;

bool robot_state_open(const recipe *r, arena *memory, robot_state *state, pirun_error *err);

/* `request` has been through request_read. */
bool robot_state_read(robot_state *state, const pirun_request *request, guard *g, pirun_error *err);

/* The same for an earlier state, which tells the guard nothing of how the robot moves now. */
bool robot_state_read_past(robot_state *state, const pirun_request *request, guard *g, pirun_error *err);

/* What the recipe's max_step measures a robot's first action from. NaN where there is nothing to measure from. */
void robot_state_as_action(const recipe *r, const robot_state *state, float *action);
