/* The earlier observations of a policy with a memory: how many there are, and whether that can be right. */
#include "process/observation.h"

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
    return most == 0 || guard_past_presence(o->guard, request, err);
}
