/* A policy with a memory acts as at an episode's start whenever it gets no history, so that must be true. */
#include "guard/guard.h"

/* A tick may be asked about again, as after a failure. */
enum { SPARE_CALLS = 2 };

static text advice(const recipe_memory *memory)
{
    return text_format("give the observations of every %d ticks before this one, up to %d, as its history (an empty "
                       "one at an episode's start), or use an action queue, which keeps them",
                       memory->stride, memory->frames - 1);
}

static bool check_absence(guard *g, const pirun_request *request, pirun_error *err)
{
    const recipe_memory *memory = &g->rules->recipe->memory;
    if (guard_has_acted(g) || request->previous_rows > 0)
        return guard_refuse(g, CHECK_MISSING_HISTORY, "", err,
                            "the policy has a memory (MEM), but the request has no history; %s", advice(memory).s);
    guard_warn(g, CHECK_MISSING_HISTORY, "",
               "the policy has a memory (MEM), and a request without a history is taken as an episode's start; %s",
               advice(memory).s);
    return true;
}

/* Until it is full, a history grows with every stride. Each call is a tick at least, and a continued chunk tells how
 * many. It only warns, since very short episodes, or several robots on one connection, look the same. */
static void check_growth(guard *g, const pirun_request *request)
{
    const recipe_memory *memory = &g->rules->recipe->memory;
    past_history *run = &g->history.past;
    int length = (int)request->past_count;
    if (length != run->length)
        *run = (past_history){length};
    int played = run->calls > 0 ? guard_rows_played(g, request) : 0;
    run->ticks = request->previous_rows > 0 ? MIN(run->ticks + played, memory->stride) : 0;
    run->calls = MIN(run->calls, memory->stride + SPARE_CALLS) + 1;
    bool is_overdue = run->ticks >= memory->stride || run->calls > memory->stride + SPARE_CALLS;
    if (is_overdue && length < memory->frames - 1)
        guard_warn(g, CHECK_MISSING_HISTORY, "",
                   "the policy has a memory (MEM), but the history has stayed at %d observations for longer than an "
                   "episode's would; %s",
                   length, advice(memory).s);
}

bool guard_past_length(guard *g, const pirun_request *request, pirun_error *err)
{
    if (request->past_count == 0 && !request->has_no_past)
        return check_absence(g, request, err);
    check_growth(g, request);
    return true;
}
