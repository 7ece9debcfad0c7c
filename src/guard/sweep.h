/* Where a robot can be if it has only followed its actions. Anywhere else, something has moved it, and actions that
 * were planned before would take it back with a jump. Only columns that are positions tell. All is in robot units. */
#pragma once

#include "guard/ranges.h"

enum { SWEEP_COLUMNS = 32 };

/* An action column that is the target of a state value. */
typedef struct {
    int joint;     /* the state value; -1 if the column is something else, such as a velocity */
    double margin; /* how far a healthy joint may overshoot, sag or be pushed */
} position_column;

/* For each action column. */
position_column *sweep_find_positions(const recipe *r, const training_range *state, const training_range *actions,
                                      arena *memory, pirun_error *err);

typedef struct {
    float low[SWEEP_COLUMNS], high[SWEEP_COLUMNS];
} sweep;

/* `width` counts the action columns. */
void sweep_start(sweep *s, const position_column *columns, int width, const double *state);

/* A value that is NaN adds nothing. */
void sweep_add(sweep *s, int width, const float *action);

/* A state value that lies outside it, or -1. */
int sweep_find_stray(const sweep *s, const position_column *columns, int width, const double *state);
