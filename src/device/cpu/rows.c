/* Shares the operations that go row by row among threads. */
#include "device/cpu/kernels.h"

enum { TASK_FLOATS = 8192 }; /* less than this takes no longer than handing it to another thread */

static int rows_per_task(const cpu_call *call)
{
    return CEIL_DIV(TASK_FLOATS, call->out.cols);
}

static void run_rows(const void *job, int task, int worker)
{
    (void)worker;
    const cpu_call *call = job;
    int first = task * rows_per_task(call), end = MIN(first + rows_per_task(call), call->out.rows);
    for (int row = first; row < end; row++)
        call->kernels->rows[call->node->op](&(row_job){
            .out = row_at(&call->out, row),
            .x = row_at(&call->in[0], row),
            .second = repeated_row(&call->in[1], row),
            .third = repeated_row(&call->in[2], row),
            .cols = call->out.cols,
            .second_cols = call->in[1].cols,
            .attr = &call->node->attr,
        });
}

void rows_run(const cpu_call *call)
{
    if (call->kernels->rows[call->node->op])
        pool_run(call->threads, run_rows, call, CEIL_DIV(call->out.rows, rows_per_task(call)));
    else
        reference_run(call); /* it only copies */
}
