#include "cli/made_up_batch.h"

bool made_up_batch_fit(made_up_batch *batch, const made_up_observation *pattern, int count, const loaded_policy *policy,
                       arena *memory, pirun_error *err)
{
    size_t chunk = policy_chunk_floats(policy);
    batch->count = count;
    batch->observations = arena_alloc(memory, (size_t)count, sizeof *batch->observations, err);
    batch->items = arena_alloc(memory, (size_t)count, sizeof *batch->items, err);
    float *actions = arena_alloc(memory, (size_t)count * chunk, sizeof *actions, err);
    if (!batch->observations || !batch->items || !actions)
        return false;

    for (int i = 0; i < count; i++) {
        made_up_observation *o = &batch->observations[i];
        *o = *pattern;
        o->source.state += (uint64_t)i; /* so each has a seed of its own */
        if (!made_up_fit(o, policy->description, memory, err))
            return false;
        batch->items[i] = (pirun_batch_item){.size = sizeof *batch->items,
                                             .request = &o->request,
                                             .actions = actions + (size_t)i * chunk,
                                             .capacity = chunk};
    }
    return true;
}

void made_up_batch_refresh(made_up_batch *batch)
{
    for (int i = 0; i < batch->count; i++)
        made_up_refresh(&batch->observations[i]);
}

bool made_up_batch_run(made_up_batch *batch, pirun_context *context, pirun_error *err)
{
    if (pirun_infer_batch(context, batch->items, (size_t)batch->count, err) == PIRUN_OK)
        return true;

    /* The call's message starts with the request's number, which means nothing to someone who sent none. */
    if (batch->items[0].error.code != PIRUN_OK)
        *err = batch->items[0].error;
    return false;
}
