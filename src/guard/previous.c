/* The previous chunk against where the robot is. */
#include "guard/guard.h"

#include <math.h>

/* What a client sends back is the end of a chunk, so the last row tells which. */
static uint64_t hash_last_row(const float *rows, size_t count, size_t width)
{
    return hash_bytes(HASH_START, rows + (count - 1) * width, width * sizeof *rows);
}

void guard_remember_chunk(guard *g, const double *state, const float *chunk)
{
    const recipe_actions *shape = &g->rules->recipe->actions;
    size_t rows = (size_t)shape->horizon, width = (size_t)shape->width;
    g->history.chunk_hash = hash_last_row(chunk, rows, width);
    sweep_start(&g->history.chunk_sweep, g->rules->positions, shape->width, state);
    for (size_t row = 0; row < rows; row++)
        sweep_add(&g->history.chunk_sweep, shape->width, chunk + row * width);
    size_t kept = MIN(width, SWEEP_COLUMNS) * sizeof *chunk;
    memcpy(g->history.chunk_start, chunk, kept);
    memcpy(g->history.chunk_end, chunk + (rows - 1) * width, kept);
}

static bool ends_last_chunk(const guard *g, const float *previous, size_t rows)
{
    return hash_last_row(previous, rows, (size_t)g->rules->recipe->actions.width) == g->history.chunk_hash;
}

bool guard_drops_previous(guard *g, const double *state, const float *previous, size_t rows)
{
    const recipe *r = g->rules->recipe;
    if (!ends_last_chunk(g, previous, rows))
        return false;
    int joint = sweep_find_stray(&g->history.chunk_sweep, g->rules->positions, r->actions.width, state);
    if (joint < 0)
        return false;
    bool drops = !guard_allows(g, CHECK_STALE_PREVIOUS);
    guard_warn(g, CHECK_STALE_PREVIOUS, column_subject(r->state.names, joint).s,
               "state value %s is %g, where the last chunk never led, so the robot has been moved; %s",
               column_label(r->state.names, joint).s, state[joint],
               drops ? "the new chunk starts from there, and does not continue the last"
                     : "continuing that chunk takes it back with a jump");
    return drops;
}

/* Radians lie inside the range of a policy in degrees, but far from a robot that is not near zero itself. */
bool guard_previous_units(guard *g, const double *state, int state_width, const float *first_row, pirun_error *err)
{
    const guard_rules *rules = g->rules;
    double target[RECIPE_MAX_WIDTH];
    memcpy(target, state, (size_t)state_width * sizeof *target);
    int far_joints = 0;
    for (int i = 0; i < rules->recipe->actions.width; i++) {
        int joint = rules->positions[i].joint;
        if (joint < 0 || joint >= state_width)
            continue;
        target[joint] = first_row[i];
        far_joints += fabs(first_row[i] - state[joint]) > rules->positions[i].margin;
    }
    if (far_joints < 2 || !ranges_look_like_radians(rules->state, target, state_width))
        return true;
    return guard_refuse(g, CHECK_PREVIOUS_RANGE, "", err,
                        "the previous chunk is near zero and far from the state, so it looks normalised or in radians; "
                        "give it in robot units, as pirun returned it");
}

bool guard_has_acted(const guard *g)
{
    return g->history.chunk_hash != 0;
}

int guard_rows_played(const guard *g, const pirun_request *request)
{
    const recipe_actions *shape = &g->rules->recipe->actions;
    size_t rows = request->previous_rows;
    if (!request->previous || rows == 0 || rows > (size_t)shape->horizon)
        return 0;
    return ends_last_chunk(g, request->previous, rows) ? shape->horizon - (int)rows : 0;
}

/* Distances are summed over the joints, each as a share of its range. */
bool guard_reached_chunk_end(const guard *g, const double *state)
{
    const double least_way = 0.05, most_left = 0.25;
    const guard_rules *rules = g->rules;
    double way = 0, left = 0;
    for (int i = 0; i < MIN(rules->recipe->actions.width, SWEEP_COLUMNS); i++) {
        int joint = rules->positions[i].joint;
        if (joint < 0 || !rules->state[joint].known || !(range_length(&rules->state[joint]) > 0))
            continue;
        double length = range_length(&rules->state[joint]), end = g->history.chunk_end[i];
        way += fabs(end - g->history.chunk_start[i]) / length;
        left += fabs(end - state[joint]) / length;
    }
    return way > least_way && left < most_left * way;
}
