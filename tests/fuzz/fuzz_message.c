/* A client's message, through the decoder and into a tiny policy, which reads all that the decoder points it to. */
#include "cli/loading.h"
#include "request/message.h"

#include <stdlib.h>

static const loaded_policy *tiny_policy(void)
{
    static arena memory;
    static loaded_policy loaded;
    if (loaded.policy)
        return &loaded;
    pirun_error err;
    pirun_options *options = pirun_options_new();
    static const char *const settings[][2] = {{"device", "cpu"}, {"threads", "1"}, {"steps", "1"}};
    for (int i = 0; i < 3; i++)
        pirun_options_set(options, settings[i][0], settings[i][1], &err);
    if (!policy_load(FIXTURES "/../../demo/checkpoint", options, &memory, &loaded, &err))
        abort();
    pirun_options_free(options);
    return &loaded;
}

/* A network with a memory is too slow to fuzz, so only the decoder is told of one. */
static const cJSON *description_with_memory(void)
{
    static cJSON *description;
    if (description)
        return description;
    description = cJSON_Duplicate(tiny_policy()->description, true);
    cJSON_ReplaceItemInObject(cJSON_GetObjectItem(description, "recipe"), "memory", cJSON_Parse("{\"frames\": 4}"));
    return description;
}

static bool run_each_observation(pirun_request request, pirun_error *err)
{
    for (size_t i = 0; i < request.past_count; i++) {
        pirun_request past = request.past[i];
        past.prompt = "reach";
        if (!policy_run(tiny_policy(), &past, err))
            return false;
    }
    request.past_count = 0;
    return policy_run(tiny_policy(), &request, err);
}

/* Returns whether a policy without a memory might read the message otherwise. */
static bool answer(bytes message, const cJSON *description)
{
    arena memory = {0};
    pirun_error err = {0};
    decoded_message decoded;
    bool is_read = message_decode(message, MESSAGE_LIVE, description, &memory, &decoded, &err);
    bool ok = is_read && run_each_observation(decoded.request, &err);
    if (!ok && (!err.message[0] || (err.code != PIRUN_BAD_REQUEST && err.code != PIRUN_NOT_FINITE)))
        abort();
    arena_free(&memory);
    return !is_read || decoded.request.past != NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bytes message = {(const char *)data, size};
    if (answer(message, description_with_memory()))
        answer(message, tiny_policy()->description);
    return 0;
}
