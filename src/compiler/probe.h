/* A probe is a graph of one node with random operands, for comparing a device's kernel with the reference. */
#pragma once

#include "device/backend.h"

/* All that tells one kernel's work from another's. It has no padding, so it can be compared and hashed as bytes. */
typedef struct {
    int op, rows, cols;
    int operand_rows[NODE_MAX_INPUTS], operand_cols[NODE_MAX_INPUTS]; /* 0 where absent */
    int operand_types[NODE_MAX_INPUTS];
    int weight_type, weight_format;
    node_attributes attr;
} node_shape;

node_shape node_shape_of(const node *n, const int *variables);
bool node_shape_equal(const node_shape *a, const node_shape *b);

/* The shape cut down to run in some milliseconds. Sizes keep their remainders, which choose among code paths. */
node_shape probe_shape(const node *n);

/* The largest error allowed, as a share of the largest result. */
double probe_tolerance(precision p);

/* Fails if the results differ by more than that. */
bool probe_compare(const float *got, const float *expected, size_t count, precision p, pirun_error *why);

/* Fails if the device lacks the kernel, or if any variant of it differs from the reference or from the others. */
bool probe_run(const node_shape *shape, device *d, const device *reference, pirun_error *why);
