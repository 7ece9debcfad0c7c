#include "queue/pace.h"

#include "base/numbers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define GAP_PERIODS 10
#define SHORTEST_GAP 0.5   /* seconds; a busy computer delays a fast loop by many periods */
#define ASSUMED_PERIOD 0.1 /* until one has been measured */

/* The median, which a gap does not move but a slower loop soon does. */
static double usual_period(const pace *p)
{
    if (p->count == 0)
        return ASSUMED_PERIOD;
    double sorted[PACE_MEMORY];
    memcpy(sorted, p->periods, sizeof sorted);
    qsort(sorted, (size_t)p->count, sizeof *sorted, compare_doubles);
    return sorted[(p->count - 1) / 2];
}

double pace_longest_gap(const pace *p)
{
    return p->max_gap > 0 ? p->max_gap : fmax(GAP_PERIODS * usual_period(p), SHORTEST_GAP);
}

bool pace_is_gap(pace *p, double seconds)
{
    double longest = pace_longest_gap(p);
    memmove(p->periods + 1, p->periods, sizeof p->periods - sizeof *p->periods);
    p->periods[0] = seconds;
    p->count = MIN(p->count + 1, PACE_MEMORY);
    return seconds > longest;
}
