/* A thread pool for parallel loops. Any thread may start a loop; loops take turns. */
#pragma once

#include "base/error.h"

typedef struct pool pool;

/* Work that is cut into this many tasks for each thread lets a fast core take over some of a slow one's. */
enum { POOL_TASKS_PER_THREAD = 4 };

/* `worker` is below pool_size, and no two tasks of one loop have the same worker at the same time. */
typedef void pool_task_fn(const void *job, int task, int worker);

/* The calling thread works too, so this starts `threads - 1` more. */
pool *pool_open(int threads, pirun_error *err);
void pool_close(pool *threads);

int pool_size(const pool *threads);

/* Runs tasks 0 to count - 1 and waits for them. Each worker goes through a run of consecutive tasks, then helps the
 * others with theirs, so a task may prefetch for the one after it. */
void pool_run(pool *threads, pool_task_fn *task, const void *job, int count);
