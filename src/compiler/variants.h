/* Compares every variant of a device's kernel with the reference. */
#pragma once

#include "device/backend.h"

/* `n` is the one node that `g` computes. Fails if the device lacks its kernel, or gets it wrong. */
bool variants_check(graph *g, const node *n, const float *const *inputs, device *d, const device *reference,
                    pirun_error *why);
