/* The earlier observations of a policy with a memory: how many there are, and whether that can be right. */
#include "process/observation.h"

/* A caller that does not know of the memory would get actions as if every call began an episode. */
static bool check_absence(observation *o, const pirun_request *request, pirun_error *err)
{
    const recipe_memory *memory = &o->recipe->memory;
    text advice = text_format("give the observations of every %d ticks before this one, up to %d, as its history (an "
                              "empty one at an episode's start), or use an action queue, which keeps them",
                              memory->stride, memory->frames - 1);
    if (guard_has_acted(o->guard) || request->previous_rows > 0)
        return guard_refuse(o->guard, CHECK_MISSING_HISTORY, "", err,
                            "the policy has a memory (MEM), but the request has no history; %s", advice.s);
    guard_warn(o->guard, CHECK_MISSING_HISTORY, "",
               "the policy has a memory (MEM), and a request without a history is taken as an episode's start; %s",
               advice.s);
    return true;
}

bool prepare_past(observation *o, const pirun_request *request, pirun_error *err)
{
    const recipe *r = o->recipe;
    size_t most = (size_t)recipe_most_past(r);
    if (request->past_count > 0 && r->memory.frames == 0)
        return fail_request(err, "the request has a history, but the policy has no memory; give one observation");
    if (request->past_count > most)
        return fail_request(err,
                            "the history has %zu earlier observations, but the policy remembers %zu; give only the "
                            "latest, %d ticks apart",
                            request->past_count, most, r->memory.stride);
    if (request->past_count > 0 && request->has_no_past)
        return fail(err, PIRUN_BAD_ARGUMENT, "has_no_past is set, but past_count is %zu", request->past_count);
    o->inputs.past_count = (int)request->past_count;
    return most == 0 || request->past_count > 0 || request->has_no_past || check_absence(o, request, err);
}
