#include "cli/consistency.h"

#include <math.h>

/* Raises `*largest` to the difference between a batch's actions and `first`. */
static void compare(const made_up_batch *batch, const float *first, size_t count, double *largest)
{
    const float *got = batch->items[0].actions; /* the others' follow */
    double scale = 1e-30, difference = 0;
    for (size_t i = 0; i < count; i++) {
        scale = fmax(scale, fabs((double)first[i]));
        difference = fmax(difference, fabs((double)got[i] - first[i]));
    }
    *largest = fmax(*largest, difference / scale);
}

static bool run_each_alone(const loaded_policy *loaded, const made_up_batch *batch, pirun_error *err)
{
    pirun_context *fresh;
    if (pirun_context_open(loaded->policy, &fresh, err) != PIRUN_OK)
        return false;
    bool ok = true;
    for (const pirun_batch_item *item = batch->items; ok && item < batch->items + batch->count; item++)
        ok = pirun_infer(fresh, item->request, item->actions, item->capacity, err) == PIRUN_OK;
    pirun_context_close(fresh);
    return ok;
}

bool consistency_measure(const loaded_policy *loaded, made_up_batch *batch, int repeats, arena *memory,
                         consistency *found, pirun_error *err)
{
    size_t count = (size_t)batch->count * policy_chunk_floats(loaded);
    const float *first = arena_copy(memory, batch->items[0].actions, count, sizeof *first, err);
    if (!first)
        return false;
    *found = (consistency){0};
    for (int i = 0; i < repeats; i++) {
        if (!made_up_batch_run(batch, loaded->context, err))
            return false;
        compare(batch, first, count, &found->repeated);
    }
    if (!run_each_alone(loaded, batch, err))
        return false;
    compare(batch, first, count, &found->alone);
    return true;
}
