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

static bool is_undeclared(const pirun_request *request)
{
    return request->past_count == 0 && !request->has_no_past;
}

bool guard_past_presence(guard *g, const pirun_request *request, pirun_error *err)
{
    const recipe_memory *memory = &g->rules->recipe->memory;
    if (!is_undeclared(request))
        return true;
    if (guard_has_acted(g) || request->previous_rows > 0)
        return guard_refuse(g, CHECK_MISSING_HISTORY, "", err,
                            "the policy has a memory (MEM), but the request has no history; %s", advice(memory).s);
    guard_warn(g, CHECK_MISSING_HISTORY, "",
               "the policy has a memory (MEM), and a request without a history is taken as an episode's start; %s",
               advice(memory).s);
    return true;
}

/* The ticks that the last calls show to have passed, up to a stride. A continued chunk tells them exactly. Without one,
 * a robot at the chunk's end has played about half of it at least. */
static int count_ticks(const guard *g, const pirun_request *request, const double *state)
{
    const recipe *r = g->rules->recipe;
    const past_history *run = &g->history.past;
    if (run->calls == 0)
        return 0;
    if (request->previous_rows > 0)
        return MIN(run->ticks + guard_rows_played(g, request), r->memory.stride);
    return guard_reached_chunk_end(g, state) ? MIN(run->ticks + r->actions.horizon / 2, r->memory.stride) : 0;
}

/* Until it is full, a history grows with every stride, and each call is a tick at least. It only warns, since very
 * short episodes, or several robots on one connection, look the same. */
void guard_past_growth(guard *g, const pirun_request *request, const double *state)
{
    const recipe_memory *memory = &g->rules->recipe->memory;
    past_history *run = &g->history.past;
    int length = (int)request->past_count;
    if (is_undeclared(request))
        return;
    if (length != run->length)
        *run = (past_history){length};
    run->ticks = count_ticks(g, request, state);
    run->calls = MIN(run->calls, memory->stride + SPARE_CALLS) + 1;
    bool is_overdue = run->ticks >= memory->stride || run->calls > memory->stride + SPARE_CALLS;
    if (is_overdue && length < memory->frames - 1)
        guard_warn(g, CHECK_MISSING_HISTORY, "",
                   "the policy has a memory (MEM), but the history has stayed at %d observations for longer than an "
                   "episode's would; %s",
                   length, advice(memory).s);
}

/* A robot at rest may rightly see the same again. */
void guard_past_is_copy(guard *g, const char *what)
{
    if (!guard_has_acted(g) || g->movement > VISIBLE_TRAVEL)
        guard_warn(g, CHECK_MISSING_HISTORY, "",
                   "%s is the same as the current one; keep a copy of each observation, leave the current one out of "
                   "the history, and do not pad it",
                   what);
}
