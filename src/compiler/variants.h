/* Compares every variant of a device's kernel with the reference. */
#pragma once

#include "device/backend.h"

/* `n` is the one node that `g` computes, and `g` is good for nothing else afterwards. Fails if the device lacks its
 * kernel, or gets it wrong. If the back end can, it only drops the variants that are wrong or round unlike the rest. */
bool variants_check(graph *g, const node *n, const float *const *inputs, device *d, const device *reference,
                    pirun_error *why);
