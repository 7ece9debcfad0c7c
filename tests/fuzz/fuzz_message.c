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

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const loaded_policy *policy = tiny_policy();
    arena memory = {0};
    pirun_error err = {0};
    decoded_message decoded;
    bool ok =
        message_decode((bytes){(const char *)data, size}, MESSAGE_LIVE, policy->description, &memory, &decoded, &err) &&
        policy_run(policy, &decoded.request, &err);
    if (!ok && (!err.message[0] || (err.code != PIRUN_BAD_REQUEST && err.code != PIRUN_NOT_FINITE)))
        abort();
    arena_free(&memory);
    return 0;
}
