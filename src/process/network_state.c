/* The states as the network takes them: normalised and padded. */
#include "process/normalize.h"
#include "process/observation.h"

#include <math.h>

static bool normalize_state(observation *o, const robot_state *state, float *into, pirun_error *err)
{
    const recipe *r = o->recipe;
    for (int i = 0; i < r->state.padded_width; i++) {
        bool scaled = i < state->width || r->state.padding == PAD_BEFORE_NORMALIZING;
        o->normalized_state[i] = scaled ? normalize(&r->state.normalization, r->float64, i, state->values[i]) : 0;
        into[i] = (float)o->normalized_state[i];
        if (!isfinite(into[i]))
            return fail_request(err,
                                "state value %s is not finite once it is normalised; check its units and statistics",
                                column_label(r->state.names, i).s);
    }
    return true;
}

static bool prepare_past_state(observation *o, const pirun_request *request, size_t index, float *into,
                               pirun_error *err)
{
    pirun_request past;
    return request_read_past(request, index, &past, err) &&
           robot_state_read_past(&o->past_state, &past, o->guard, err) && normalize_state(o, &o->past_state, into, err);
}

/* A joint at rest rightly gives the same number again, so one equal state tells nothing. */
static bool are_all_copies(const observation *o)
{
    size_t width = (size_t)o->recipe->state.padded_width, count = (size_t)o->inputs.past_count;
    return count > 1 && memcmp(o->inputs.states, o->inputs.states + width, count * width * sizeof(float)) == 0;
}

/* The current state comes last, so it is the one that `normalized_state` keeps for the prompt. */
bool prepare_state(observation *o, const pirun_request *request, pirun_error *err)
{
    const recipe *r = o->recipe;
    if (!robot_state_read(&o->state, request, o->guard, err))
        return false;
    if (recipe_most_past(r) > 0)
        guard_past_growth(o->guard, request, o->state.given);
    float *into = o->inputs.states;
    for (size_t i = 0; r->memory.states && i < request->past_count; i++, into += r->state.padded_width)
        if (!prepare_past_state(o, request, i, into, err))
            return fail_in(err, "observation %zu of the history", i);
    o->inputs.state = into;
    if (!normalize_state(o, &o->state, into, err))
        return false;
    if (r->memory.states && are_all_copies(o))
        guard_past_is_copy(o->guard, "every state in the history");
    return true;
}
