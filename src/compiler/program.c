#include "compiler/program.h"

#include "compiler/trace.h"

#include <stdlib.h>

void program_free(program *p)
{
    if (!p)
        return;
    arena_free(&p->memory);
    graph_free(&p->graph);
    free(p);
}

typedef struct {
    const program *program;
    const execution *execution;
} traced_execution;

static void write_timeline(void *object)
{
    const traced_execution *traced = object;
    const program *p = traced->program;
    pirun_error err;
    bool has_run = p->executable.step_count > 0 && traced->execution->step_seconds[0] > 0;
    if (has_run && !trace_write_timeline(option_text(&p->options, "trace.folder"), traced->execution, &err))
        log_warning(&p->log, "the timeline is not written: %s", err.message);
}

execution *program_open_execution(const program *p, arena *memory, pirun_error *err)
{
    execution *e = execution_open(&p->executable, p->replay, memory, err);
    if (!e || !option_flag(&p->options, "trace.enabled"))
        return e;
    traced_execution *traced = arena_copy(memory, &(traced_execution){p, e}, 1, sizeof *traced, err);
    return traced && arena_defer(memory, write_timeline, traced, err) ? e : NULL;
}

execution *program_open_watched(const program *p, pirun_watch_fn *watch, void *user, arena *memory, pirun_error *err)
{
    executable *x = arena_copy(memory, &p->executable, 1, sizeof *x, err);
    execution *e = x && executable_schedule(x, SPLIT_TAPS, memory, err) ? execution_open(x, false, memory, err) : NULL;
    if (e) {
        e->watch = watch;
        e->watch_user = user;
    }
    return e;
}
