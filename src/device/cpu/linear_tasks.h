/* What the ways to block a matrix product share: how it is cut into tasks, and what becomes of its sums. */
#pragma once

#include "device/cpu/panels.h"

enum { BAND_MAX_ROWS = 600 };

/* A task is a band of row tiles and a group of weight panels. */
typedef struct {
    int tiles, panels;
    int bands, groups;
} linear_tasks;

/* Fills in the bands and groups, of at most these sizes. */
void choose_tasks(linear_tasks *t, int band_tiles, int group_panels, int threads);

static inline range task_tiles(const linear_tasks *t, int task)
{
    return share(t->tiles, t->bands, task / t->groups);
}

static inline range task_panels(const linear_tasks *t, int task)
{
    return share(t->panels, t->groups, task % t->groups);
}

/* As pool_run, unless there are too few rows to be worth waking the other threads. */
void run_packing(const cpu_call *call, pool_task_fn *task, const void *job, int count);

typedef struct {
    const float *first;
    size_t row_stride, panel_stride;
} sums_layout;

/* Applies the bias, activation, gain and residual, and writes those rows and panels of the result. */
void finish_rows(const cpu_call *call, const product_kernel *product, range rows, range panels, sums_layout sums);

/* Fewer than the matrix has, in the tuner's trials. */
static inline int used_panels(const cpu_call *call, const product_kernel *product)
{
    return CEIL_DIV(call->out.cols, panel_outputs(call->node->weights, product));
}

static inline const float *balance_of(const cpu_call *call, const product_kernel *product)
{
    return (const float *)((const char *)call->weights + balance_offset(call->node->weights, product));
}

/* Enough of the depth to compare variants by. */
enum { TRIAL_DEPTH = 1024 };

static inline int used_depth(const cpu_call *call)
{
    return call->trial ? MIN(call->in[0].cols, TRIAL_DEPTH) : call->in[0].cols;
}

/* linear_spans.c */
void span_run(const cpu_call *call, const product_kernel *product);
size_t span_scratch(const launch *l, const product_kernel *product, const int *limits, int threads);
int span_variants(const product_kernel *product);
const char *span_method_name(const cpu_call *call, const product_kernel *product);
