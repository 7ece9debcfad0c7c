/* Row counts are linear in a few run-time variables, so a request never causes a recompile. */
#pragma once

#include <stdbool.h>

/* The last variable counts the requests in a batch. The others are totals over those requests. */
enum { GRAPH_VARIABLES = 5, GRAPH_BATCH = GRAPH_VARIABLES - 1 };

typedef struct {
    int fixed;
    int per[GRAPH_VARIABLES];
} extent;

static inline int extent_value(extent e, const int *variables)
{
    int value = e.fixed;
    for (int v = 0; v < GRAPH_VARIABLES; v++)
        value += e.per[v] * variables[v];
    return value;
}

static inline bool extent_equal(extent a, extent b)
{
    for (int v = 0; v < GRAPH_VARIABLES; v++)
        if (a.per[v] != b.per[v])
            return false;
    return a.fixed == b.fixed;
}

static inline bool extent_is_fixed(extent e)
{
    return extent_equal(e, (extent){.fixed = e.fixed});
}

static inline extent extent_sum(extent a, extent b)
{
    a.fixed += b.fixed;
    for (int v = 0; v < GRAPH_VARIABLES; v++)
        a.per[v] += b.per[v];
    return a;
}

/* Whatever the variables are. */
static inline bool extent_is_multiple(extent e, int count)
{
    if (count <= 0)
        return false;
    for (int v = 0; v < GRAPH_VARIABLES; v++)
        if (e.per[v] % count != 0)
            return false;
    return e.fixed % count == 0;
}
