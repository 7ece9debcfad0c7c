/* The request layer, for the Python package's ctypes. With the library it makes libpirun-python, which is private to
 * that package: python/pirun/_library.py declares these functions. */
#include "cli/description.h"
#include "formats/json.h"
#include "request/answer.h"

#include <stdlib.h>

typedef struct {
    arena memory;
    const cJSON *description;
    int horizon, action_width;
} bridge;

PIRUN_API void pirun_bridge_close(bridge *b)
{
    if (b)
        arena_free(&b->memory);
    free(b);
}

/* `description` is a policy's, or a server's /describe whose recipe has been checked. */
PIRUN_API pirun_status pirun_bridge_open(const char *description, bridge **opened, pirun_error *err)
{
    bridge *b = calloc(1, sizeof *b);
    if (!b)
        return (void)fail_no_memory(err), err->code;
    b->description = json_parse((bytes){description, strlen(description)}, &b->memory, err);
    if (!b->description) {
        pirun_bridge_close(b);
        return err->code;
    }
    b->horizon = (int)number_at(b->description, "recipe.actions.horizon");
    b->action_width = (int)number_at(b->description, "recipe.actions.width");
    *opened = b;
    return PIRUN_OK;
}

/* Release `reply->data` with pirun_free, after a failure too. */
PIRUN_API pirun_status pirun_bridge_answer(const bridge *b, pirun_context *context, const char *message, size_t size,
                                           const sender *from, buffer *reply, pirun_error *err)
{
    arena memory = {0};
    loaded_policy policy = {NULL, context, b->description, b->horizon, b->action_width};
    policy.actions = arena_alloc(&memory, (size_t)b->horizon * b->action_width, sizeof(float), err);
    answer result;
    bool ok = policy.actions && answer_message(&policy, (bytes){message, size}, from, &memory, &result, err);
    if (ok)
        answer_put_reply(&policy, from, &result, reply);
    ok = ok && (!reply->failed || fail_no_memory(err));
    arena_free(&memory);
    return ok ? PIRUN_OK : err->code;
}

/* A remote queue's function gets the message itself, with its frames still as small as they came. */
PIRUN_API pirun_status pirun_bridge_tick(const bridge *b, pirun_queue *queue, const char *message, size_t size,
                                         bool is_remote, float *action, pirun_error *err)
{
    if (!message)
        return pirun_queue_tick(queue, NULL, action, (size_t)b->action_width, err);
    arena memory = {0};
    decoded_message decoded;
    message_origin origin = is_remote ? MESSAGE_TO_FORWARD : MESSAGE_TO_QUEUE;
    bool ok = message_decode((bytes){message, size}, origin, b->description, &memory, &decoded, err);
    if (is_remote) {
        decoded.request.image_count = 0;
        decoded.request.attachment = message;
        decoded.request.attachment_size = size;
    }
    pirun_status status =
        ok ? pirun_queue_tick(queue, &decoded.request, action, (size_t)b->action_width, err) : err->code;
    arena_free(&memory);
    return status;
}
