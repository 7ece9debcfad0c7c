/* Tables of segments for attention that runs on made-up operands, to be checked or timed. */
#pragma once

#include "graph/segment.h"

/* The rows of each operand, and how many segments share them. There are at least as many queries and own keys. */
typedef struct {
    int queries, past_keys, own_keys;
    int count;
    bool uneven; /* the segments grow steeply, so that the first is short and the last has nearly all */
} segment_sharing;

segment made_up_segment(const segment_sharing *sharing, int index);
