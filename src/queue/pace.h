/* Notices when a control loop has stopped for a while. The timeline counts only ticks, and cannot. */
#pragma once

#include <stdbool.h>

enum { PACE_MEMORY = 9 };

/* Start with only `max_gap` set. */
typedef struct {
    double max_gap;              /* in seconds; 0 to go by the usual period */
    double periods[PACE_MEMORY]; /* the latest first */
    int count;
} pace;

/* In seconds. */
double pace_longest_gap(const pace *p);

/* Notes the seconds since the last tick, and returns whether they are a gap. */
bool pace_is_gap(pace *p, double seconds);
