/* The request layer, for the Python package's ctypes. With the library it makes libpirun-python, which is private to
 * that package: python/pirun/_library.py declares these functions. */
#include "python/bridge.h"

#include "cli/description.h"
#include "cli/flag_names.h"
#include "formats/json.h"

#include <stdlib.h>

typedef struct {
    arena memory;
    const cJSON *description;
    int horizon, action_width;
} bridge;

PIRUN_API void pirun_bridge_name_flags(char *message)
{
    name_flags(message);
}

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

static void give_outcome(const loaded_policy *policy, const answer *a, exchange *e)
{
    e->error = a->error;
    if (!answer_has_failed(a))
        answer_put_reply(policy, a, &e->reply);
    if (e->reply.failed)
        (void)fail_no_memory(&e->error);
}

/* Answers up to the policy's max_batch messages together. Unless the call itself fails, each has its own outcome. */
PIRUN_API pirun_status pirun_bridge_answer(const bridge *b, pirun_context *context, exchange *exchanges, int count,
                                           pirun_error *err)
{
    arena memory = {0};
    answer *answers = arena_alloc(&memory, (size_t)count, sizeof *answers, err);
    if (!answers)
        return err->code;
    for (int i = 0; i < count; i++) {
        answers[i].message = (bytes){exchanges[i].message, exchanges[i].message_size};
        answers[i].from = exchanges[i].from_client;
    }

    loaded_policy policy = {NULL, context, b->description, b->horizon, b->action_width};
    answers_decode(&policy, answers, count, &memory);
    answers_infer(&policy, answers, count, &memory);
    for (int i = 0; i < count; i++)
        give_outcome(&policy, &answers[i], &exchanges[i]);
    arena_free(&memory);
    return PIRUN_OK;
}

/* The message itself goes to the server, so its queue need only know which cameras it has. */
static bool keep_only_camera_names(pirun_request *request, arena *memory, pirun_error *err)
{
    static const uint8_t pixel[3];
    pirun_image *images = arena_alloc(memory, request->image_count + 1, sizeof *images, err);
    for (size_t i = 0; images && i < request->image_count; i++)
        images[i] = (pirun_image){sizeof *images, request->images[i].key, pixel, 1, 1};
    request->images = images;
    return images != NULL;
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
    if (ok && is_remote) {
        ok = keep_only_camera_names(&decoded.request, &memory, err);
        decoded.request.attachment = message;
        decoded.request.attachment_size = size;
    }
    pirun_status status =
        ok ? pirun_queue_tick(queue, &decoded.request, action, (size_t)b->action_width, err) : err->code;
    arena_free(&memory);
    return status;
}
