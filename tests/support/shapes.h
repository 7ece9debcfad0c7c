/* Ragged shapes of every operation, for checking any back end's kernels with probe_run. */
#pragma once

#include "compiler/probe.h"

/* Shape `index` of an endless, seeded series that goes round the operations, most often the linear and attention.
 * `scale` 1 keeps them small enough for an emulator; 4 crosses every kernel's block boundaries. */
node_shape ragged_shape(int index, int scale, precision p);

/* The same for bfloat16 linears that have taken in a norm or RoPE, or have narrow values. */
node_shape fused_linear_shape(int index);

/* With the format of weights that goes with it. */
node_shape in_precision(node_shape shape, precision p);

text shape_text(const node_shape *shape);
