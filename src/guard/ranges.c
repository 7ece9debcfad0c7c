#include "guard/ranges.h"

#include <math.h>
#include <stdlib.h>

static training_range usual_range(const normalization *n, int column)
{
    if (column >= n->count)
        return (training_range){0};
    if (n->low && n->high && (n->mode != NORM_MEAN_STD || !n->std))
        return (training_range){true, n->low[column], n->high[column]};
    if (n->mean && n->std)
        return (training_range){true, n->mean[column] - 2 * n->std[column], n->mean[column] + 2 * n->std[column]};
    return (training_range){0};
}

/* A joint that hardly moved has no length to go by, so the robot's other joints lend it one. The longest counts for
 * little, as it may be in other units, but it is all there is if one of two arms stood still. */
static double least_length(const training_range *ranges, int count)
{
    double lengths[RECIPE_MAX_WIDTH];
    int used = 0;
    for (int i = 0; i < count; i++)
        if (ranges[i].known && !range_is_padding(&ranges[i]))
            lengths[used++] = ranges[i].high - ranges[i].low;
    qsort(lengths, (size_t)used, sizeof *lengths, compare_doubles);
    if (used == 0 || lengths[used - 1] == 0)
        return INFINITY;
    return fmax(lengths[used / 2] / 4, lengths[used - 1] / 20);
}

/* Quantiles miss a movement that was rare, such as a gripper's, but the deviation shows it. A mean lies within one
 * deviation of its median; if not, these are of other data than the quantiles, as when a recipe replaces only those. */
static double own_length(const normalization *n, int column, const training_range *range)
{
    double length = range->high - range->low;
    if (!n->std || !n->mean)
        return length;
    double mean = n->mean[column], deviation = n->std[column];
    bool is_same_data = mean >= range->low - deviation && mean <= range->high + deviation;
    return is_same_data && length < deviation ? 10 * deviation : length;
}

training_range *ranges_from_statistics(const normalization *n, int count, arena *memory, pirun_error *err)
{
    training_range *ranges = arena_alloc(memory, (size_t)count, sizeof *ranges, err);
    if (!ranges)
        return NULL;
    for (int i = 0; i < count; i++)
        ranges[i] = usual_range(n, i);
    double least = least_length(ranges, count);
    for (int i = 0; i < count; i++)
        if (ranges[i].known)
            ranges[i].reach = RANGE_FAR_LENGTHS * fmax(own_length(n, i, &ranges[i]), least);
    return ranges;
}

static bool is_outside(const training_range *range, double value, double margin)
{
    return range->known && (value < range->low - margin || value > range->high + margin);
}

bool range_is_unusual(const training_range *range, double value)
{
    double rounding = 1e-6 * fmax(1, fabs(range->high));
    return is_outside(range, value, range->high - range->low + rounding);
}

bool range_is_far(const training_range *range, double value)
{
    return is_outside(range, value, range->reach);
}

bool ranges_look_like_radians(const training_range *ranges, const double *state, int width)
{
    const double wide = 15, half_turn = 3.2;
    int wide_joints = 0, small_values = 0, zeros = 0;
    for (int i = 0; i < width; i++) {
        if (!ranges[i].known || ranges[i].high - ranges[i].low < wide)
            continue;
        wide_joints++;
        small_values += fabs(state[i]) <= half_turn;
        zeros += state[i] == 0;
    }
    int exceptions = wide_joints >= 5 ? 1 : 0;
    return wide_joints >= 2 && small_values >= wide_joints - exceptions && small_values > zeros;
}
