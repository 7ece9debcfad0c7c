/* Fits the vision tower to pictures of another size than it was built for. */
#pragma once

#include "checkpoint/reader.h"

/* Resamples the position table to `grid` x `grid` patches, as transformers' interpolate_pos_encoding does. A table that
 * is absent or not square is left for the model to refuse. */
bool position_table_resample(reader *r, int grid);
