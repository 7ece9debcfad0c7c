/* A row of attention's table of segments, as the host reads and writes it. */
#pragma once

#include "graph/graph.h"

typedef struct {
    int first_query, queries, first_past, past_keys, first_own, own_keys;
} segment;

static inline segment segment_read(const float *row)
{
    return (segment){.first_query = (int)row[SEGMENT_FIRST_QUERY],
                     .queries = (int)row[SEGMENT_QUERIES],
                     .first_past = (int)row[SEGMENT_FIRST_PAST],
                     .past_keys = (int)row[SEGMENT_PAST_KEYS],
                     .first_own = (int)row[SEGMENT_FIRST_OWN],
                     .own_keys = (int)row[SEGMENT_OWN_KEYS]};
}

static inline void segment_write(segment s, float *row)
{
    row[SEGMENT_FIRST_QUERY] = (float)s.first_query;
    row[SEGMENT_QUERIES] = (float)s.queries;
    row[SEGMENT_FIRST_PAST] = (float)s.first_past;
    row[SEGMENT_PAST_KEYS] = (float)s.past_keys;
    row[SEGMENT_FIRST_OWN] = (float)s.first_own;
    row[SEGMENT_OWN_KEYS] = (float)s.own_keys;
}

/* The segment whose rows come right after those of `last`. */
static inline segment segment_after(segment last, int queries, int past_keys, int own_keys)
{
    return (segment){.first_query = last.first_query + last.queries,
                     .queries = queries,
                     .first_past = last.first_past + last.past_keys,
                     .past_keys = past_keys,
                     .first_own = last.first_own + last.own_keys,
                     .own_keys = own_keys};
}
