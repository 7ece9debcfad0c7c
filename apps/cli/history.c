#include "cli/history.h"

#include "base/numbers.h"
#include "base/text.h"
#include "cli/description.h"

#include <stddef.h>

_Static_assert(offsetof(pirun_image, key) == offsetof(pirun_state, key), "both kinds are sorted by one function");

/* Images or states, as typed. */
typedef struct {
    const char *flag;
    const char *items;
    size_t count, item_size;
    size_t repeats; /* of each key */
} typed_inputs;

static const char *key_at(const typed_inputs *typed, size_t index)
{
    const char *key;
    memcpy(&key, typed->items + index * typed->item_size + offsetof(pirun_image, key), sizeof key);
    return key ? key : "";
}

/* How often the key at `index` comes before `end`. */
static size_t count_key(const typed_inputs *typed, size_t index, size_t end)
{
    size_t count = 0;
    for (size_t i = 0; i < end; i++)
        count += text_equal(key_at(typed, i), key_at(typed, index));
    return count;
}

static bool count_repeats(typed_inputs *typed, pirun_error *err)
{
    typed->repeats = typed->count > 0 ? count_key(typed, 0, typed->count) : 1;
    for (size_t i = 0; i < typed->count; i++)
        if (count_key(typed, i, typed->count) != typed->repeats)
            return fail(err, PIRUN_BAD_ARGUMENT,
                        "--history needs each key as often, but --%s has %zu of '%s' and %zu of '%s'", typed->flag,
                        typed->repeats, key_at(typed, 0), count_key(typed, i, typed->count), key_at(typed, i));
    return true;
}

/* The items of the observation that lies `age` before the current one. */
static const void *take_age(const typed_inputs *typed, size_t age, size_t *count, arena *memory, pirun_error *err)
{
    char *taken = arena_alloc(memory, typed->count + 1, typed->item_size, err);
    *count = 0;
    for (size_t i = 0; taken && i < typed->count; i++)
        if (count_key(typed, i, i) + age + 1 == typed->repeats)
            memcpy(taken + (*count)++ * typed->item_size, typed->items + i * typed->item_size, typed->item_size);
    return taken;
}

static typed_inputs images_of(const pirun_request *request)
{
    return (typed_inputs){"image", (const char *)request->images, request->image_count, sizeof(pirun_image)};
}

static typed_inputs states_of(const pirun_request *request)
{
    return (typed_inputs){"state", (const char *)request->states, request->state_count, sizeof(pirun_state)};
}

bool history_check_unfolded(const pirun_request *request, const cJSON *description, pirun_error *err)
{
    const typed_inputs kinds[] = {images_of(request), states_of(request)};
    for (int i = 0; value_at(description, "recipe.memory") && i < COUNT_OF(kinds); i++)
        if (kinds[i].count > 0 && count_key(&kinds[i], 0, kinds[i].count) > 1)
            return fail(err, PIRUN_BAD_ARGUMENT, "--%s is repeated; add --history if those are earlier observations",
                        kinds[i].flag);
    return true;
}

bool history_unfold(pirun_request *request, arena *memory, pirun_error *err)
{
    typed_inputs images = images_of(request), states = states_of(request);
    if (!count_repeats(&images, err) || !count_repeats(&states, err))
        return false;
    if (images.repeats != states.repeats && MIN(images.repeats, states.repeats) > 1)
        return fail(err, PIRUN_BAD_ARGUMENT,
                    "--history has %zu frames of each camera but %zu states; give as many of both", images.repeats,
                    states.repeats);

    size_t past_count = MAX(images.repeats, states.repeats) - 1;
    pirun_request *past = arena_alloc(memory, past_count + 1, sizeof *past, err);
    for (size_t age = 0; past && age <= past_count; age++) {
        pirun_request *into = age == 0 ? request : &past[past_count - age];
        into->size = sizeof *into;
        into->images = take_age(&images, age, &into->image_count, memory, err);
        into->states = take_age(&states, age, &into->state_count, memory, err);
        if (!into->images || !into->states)
            return false;
    }
    request->past = past;
    request->past_count = past_count;
    request->has_no_past = past_count == 0;
    return past != NULL;
}
