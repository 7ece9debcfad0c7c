#include "queue/past.h"

#include "process/request.h"

static void free_snapshots(void *self)
{
    queue_past *past = self;
    for (int i = 0; i < past->capacity; i++)
        snapshot_free(&past->ticks[i]);
    for (int i = 0; i < recipe_most_past(past->recipe); i++)
        snapshot_free(&past->lent[i]);
}

bool past_open(queue_past *past, const recipe *r, arena *memory, pirun_error *err)
{
    int most = recipe_most_past(r);
    *past = (queue_past){.recipe = r, .capacity = most * r->memory.stride + 1};
    if (most == 0)
        return true;
    past->ticks = arena_alloc(memory, (size_t)past->capacity, sizeof *past->ticks, err);
    past->lent = arena_alloc(memory, (size_t)most, sizeof *past->lent, err);
    past->lent_requests = arena_alloc(memory, (size_t)most, sizeof *past->lent_requests, err);
    return past->ticks && past->lent && past->lent_requests && arena_defer(memory, free_snapshots, past, err);
}

static snapshot *ticks_ago(const queue_past *past, int ticks)
{
    return &past->ticks[(past->now - (uint64_t)ticks) % (uint64_t)past->capacity];
}

bool past_record(queue_past *past, const pirun_request *seen, pirun_error *err)
{
    const pirun_request *from = seen ? seen : &ticks_ago(past, 1)->request;
    pirun_request kept = {.states = from->states,
                          .state_count = from->state_count,
                          .images = from->images,
                          .image_count = past->recipe->memory.images ? from->image_count : 0,
                          .attachment = from->attachment,
                          .attachment_size = from->attachment_size};
    past->has_current = snapshot_take(ticks_ago(past, 0), &kept, err);
    return past->has_current;
}

/* A bit for each slot. */
static uint32_t cameras_of(const recipe *r, const pirun_request *request)
{
    uint32_t slots = 0;
    for (size_t i = 0; i < request->image_count; i++) {
        const char *key = request_image(request, i).key;
        int slot = key ? recipe_camera_slot(r, key) : -1;
        slots |= slot >= 0 ? 1U << slot : 0;
    }
    return slots;
}

const char *past_find_odd_camera(const queue_past *past, const pirun_request *seen)
{
    const recipe *r = past->recipe;
    if (!r->memory.images || past->now == 0)
        return NULL;
    uint32_t odd = cameras_of(r, seen) ^ cameras_of(r, &ticks_ago(past, 1)->request);
    return odd ? r->cameras[__builtin_ctz(odd)].name : NULL;
}

bool past_lend(queue_past *past, pirun_request *request, pirun_error *err)
{
    int stride = past->recipe->memory.stride;
    int count = (int)MIN((uint64_t)recipe_most_past(past->recipe), past->now / (uint64_t)stride);
    for (int i = 0; i < count; i++) {
        if (!snapshot_take(&past->lent[i], &ticks_ago(past, (count - i) * stride)->request, err))
            return false;
        past->lent_requests[i] = past->lent[i].request;
    }
    request->past = past->lent_requests;
    request->past_count = (size_t)count;
    request->has_no_past = count == 0;
    return true;
}
