/* A message's `history`: the earlier observations that a policy with a memory sees, each a map like the message. */
#include "request/decoder.h"

static bool read_observation(decoder *d, const wire_value *map, pirun_request *into)
{
    if (!wire_is_plain_map(map))
        return fail_wire(d->err, "expected a map with the cameras and the state, as in the request itself");
    decoder inner = *d;
    inner.is_past = true;
    decoded_message past;
    if (!decoder_walk(&inner, map, &past))
        return false;
    if (fields_has(&inner, FIELD_HISTORY))
        return fail_wire(d->err, "it has a history of its own; keep only its cameras and its state");
    if (!fields_has(&inner, FIELD_CHANNEL_ORDER))
        inner.fields[FIELD_CHANNEL_ORDER] = d->fields[FIELD_CHANNEL_ORDER];
    d->pixels_left = inner.pixels_left;
    *into = past.request;
    return fields_read_past(&inner);
}

bool history_read(decoder *d, const wire_value *list)
{
    if (list->type != MSGPACK_OBJECT_ARRAY)
        return fail_wire(d->err, "expected a list of the earlier observations, oldest first");
    size_t count = list->via.array.size;
    if (count >= (size_t)d->memory_frames)
        return fail_wire(d->err,
                         "it has %zu observations, but the policy remembers %d; give only the latest, without the "
                         "current one",
                         count, d->memory_frames - 1);
    pirun_request *past = arena_alloc(d->memory, count + 1, sizeof *past, d->err);
    for (size_t i = 0; past && i < count; i++)
        if (!read_observation(d, &list->via.array.ptr[i], &past[i]))
            return fail_in(d->err, "observation %zu", i);
    pirun_request *request = &d->out->request;
    request->past = past;
    request->past_count = count;
    request->has_no_past = count == 0;
    return past != NULL;
}
