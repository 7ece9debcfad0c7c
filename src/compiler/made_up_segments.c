#include "compiler/made_up_segments.h"

/* Where segment `index` starts among `total` rows. If there are enough, each gets at least one. */
static int start_of(const segment_sharing *sharing, int total, int index)
{
    int reserved = total >= sharing->count ? 1 : 0;
    int64_t part = index, whole = sharing->count;
    if (sharing->uneven) {
        part = part * part * part;
        whole = whole * whole * whole;
    }
    return reserved * index + (int)((total - reserved * sharing->count) * part / whole);
}

segment made_up_segment(const segment_sharing *sharing, int index)
{
    segment s = {.first_query = start_of(sharing, sharing->queries, index),
                 .first_past = start_of(sharing, sharing->past_keys, index),
                 .first_own = start_of(sharing, sharing->own_keys, index)};
    s.queries = start_of(sharing, sharing->queries, index + 1) - s.first_query;
    s.past_keys = start_of(sharing, sharing->past_keys, index + 1) - s.first_past;
    s.own_keys = start_of(sharing, sharing->own_keys, index + 1) - s.first_own;
    return s;
}
