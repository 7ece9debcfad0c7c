#include "device/cpu/linear_tasks.h"

enum { PARALLEL_PACK_FLOATS = 16384 };

/* Tasks come in a multiple of the threads. Rows are cut further only when there are too few panels to go round. */
void choose_tasks(linear_tasks *t, int band_tiles, int group_panels, int threads)
{
    int wanted = POOL_TASKS_PER_THREAD * threads;
    t->bands = CEIL_DIV(t->tiles, band_tiles);
    int groups = MAX(CEIL_DIV(t->panels, group_panels), CEIL_DIV(wanted, t->bands));
    t->groups = MIN(ROUND_UP(groups, threads), t->panels);
    if (t->panels < wanted && t->tiles >= 4) {
        t->groups = CEIL_DIV(t->panels, t->panels * (t->tiles / 2) >= 2 * wanted ? 2 : 1);
        t->bands = MAX(t->bands, MIN(CEIL_DIV(wanted, t->groups), t->tiles / 2));
    }
}

void run_packing(const cpu_call *call, pool_task_fn *task, const void *job, int count)
{
    if ((size_t)call->out.rows * (size_t)call->in[0].cols >= PARALLEL_PACK_FLOATS)
        pool_run(call->threads, task, job, count);
    else
        for (int i = 0; i < count; i++)
            task(job, i, 0);
}

static const float *from_col(const float *row, int col)
{
    return row ? row + col : NULL;
}

void finish_rows(const cpu_call *call, const product_kernel *product, range rows, range panels, sums_layout sums)
{
    int outputs = panel_outputs(call->node->weights, product), col = panels.first * outputs;
    for (int i = 0, row = rows.first; i < rows.count && row < call->out.rows; i++, row++)
        call->kernels->finish(&(epilogue){
            .sums = sums.first + (size_t)i * sums.row_stride,
            .panel_stride = sums.panel_stride,
            .bias = from_col(call->in[LINEAR_BIAS].data, col),
            .gain = from_col(repeated_row(&call->in[LINEAR_GAIN], row), col),
            .residual = from_col(repeated_row(&call->in[LINEAR_RESIDUAL], row), col),
            .out = row_at(&call->out, row) + col,
            .count = MIN(panels.count * outputs, call->out.cols - col),
            .activation = call->node->attr.activation,
            .gated = call->node->attr.gated,
        });
}
