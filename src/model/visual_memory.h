/* MEM's attention across time. The vision tower's rows go by camera, then by frame from the oldest, then by patch. */
#pragma once

#include "model/builder.h"

typedef struct {
    node *age_codes;           /* for each row; zero in the current frames */
    node *by_patch, *by_frame; /* indices that bring each patch's frames together, and back again */
    segment_table patches;     /* a segment for each patch of each camera, in the order of `by_patch` */
    node *current;             /* the indices of the current frames' rows */
} visual_memory;

visual_memory visual_memory_declare(builder *b);

/* For each row, attention over the same patch in its own frame and the older ones. */
node *visual_memory_attend(graph *g, const visual_memory *memory, attention_inputs heads);
