#include "guard/sweep.h"

#include "base/numbers.h"

#include <math.h>

/* Shares of a joint's training range. */
#define MARGIN 0.15
#define LIKENESS 0.25

/* No file says that absolute actions are positions, but positions cover the range that the joint did. */
static bool are_alike(const training_range *joint, const training_range *action)
{
    double slack = LIKENESS * (joint->high - joint->low);
    return action->known && fabs(action->low - joint->low) < slack && fabs(action->high - joint->high) < slack;
}

static int joint_of(const recipe *r, const training_range *state, const training_range *actions, int column)
{
    if (r->actions.delta_from && r->actions.delta_from[column] >= 0)
        return r->actions.delta_from[column];
    return column < r->state.padded_width && are_alike(&state[column], &actions[column]) ? column : -1;
}

position_column *sweep_find_positions(const recipe *r, const training_range *state, const training_range *actions,
                                      arena *memory, pirun_error *err)
{
    position_column *columns = arena_alloc(memory, (size_t)r->actions.width, sizeof *columns, err);
    for (int i = 0; columns && i < r->actions.width; i++) {
        int joint = joint_of(r, state, actions, i);
        bool is_known = joint >= 0 && state[joint].known;
        columns[i].joint = is_known ? joint : -1;
        columns[i].margin = is_known ? MARGIN * range_length(&state[joint]) : INFINITY;
    }
    return columns;
}

void sweep_start(sweep *s, const position_column *columns, int width, const double *state)
{
    for (int i = 0; i < MIN(width, SWEEP_COLUMNS); i++)
        s->low[i] = s->high[i] = columns[i].joint >= 0 ? (float)state[columns[i].joint] : 0;
}

void sweep_add(sweep *s, int width, const float *action)
{
    for (int i = 0; i < MIN(width, SWEEP_COLUMNS); i++) {
        s->low[i] = fminf(s->low[i], action[i]);
        s->high[i] = fmaxf(s->high[i], action[i]);
    }
}

int sweep_find_stray(const sweep *s, const position_column *columns, int width, const double *state)
{
    for (int i = 0; i < MIN(width, SWEEP_COLUMNS); i++) {
        int joint = columns[i].joint;
        double margin = columns[i].margin;
        if (joint >= 0 && (state[joint] < s->low[i] - margin || state[joint] > s->high[i] + margin))
            return joint;
    }
    return -1;
}
