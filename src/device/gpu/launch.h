/* What the GPU back ends share: the source of the row kernels, and how a launch becomes arguments and a grid.
 *
 * A program is the back end's macros (see common.cl), then attributes_cl, arguments_cl, common_cl, and rows_cl or its
 * own kernels. Every kernel starts with the same three parameters: the working memory, the constants, and a
 * gpu_arguments by value.
 */
#pragma once

#include "device/plan.h"

#include "device/gpu/arguments.cl"

extern const char attributes_cl[], arguments_cl[], common_cl[], rows_cl[];

/* Counts groups, not threads. Neither is ever 0. */
typedef struct {
    int x, y;
} gpu_grid;

/* Kernels index with 32-bit ints, so this refuses a plan that is too large for them. */
bool gpu_check_plan(const plan *p, pirun_error *err);

gpu_arguments gpu_arguments_of(const launch *l);

/* The operation's kernel in rows_cl, or NULL if it has none there. */
const char *gpu_row_kernel(opcode op);

/* Groups past the last row do nothing, so the grid for the graph's limits serves any variables. */
gpu_grid gpu_row_grid(const launch *l, const int *variables);

/* What attention's grid must cover. The host does not see the table, so each segment gets room for the longest. */
typedef struct {
    int segments, kv_heads;
    int stacked_queries; /* in a segment, counting each query head that shares a K/V head */
    int keys;
} attention_bounds;

attention_bounds gpu_attention_bounds(const launch *l, const int *variables);
