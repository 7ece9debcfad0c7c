/* Each line of the input is one word of an `infer` command line. */
#include "cli/history.h"
#include "cli/observation.h"
#include "commands/commands.h"

#include <stdlib.h>

enum { MAX_WORDS = 64 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    arena memory = {0};
    pirun_error err = {0};
    char *words[MAX_WORDS + 1] = {0}, *rest = arena_alloc(&memory, size + 1, 1, &err);
    memcpy(rest, data, size);
    for (int i = 0; i < MAX_WORDS && rest; i++)
        words[i] = strsep(&rest, "\n");

    arguments args;
    bool ok = arguments_parse(&infer_command, words, &memory, &args, &err);
    const char *typed;
    pirun_state states[MAX_WORDS];
    pirun_request request = {.states = states};
    for (int position = 0; ok && (typed = flag_next(&args, "state", &position));)
        ok = state_parse(typed, &memory, &states[request.state_count++], &err);
    ok = ok && (!flag_is_on(&args, "history") || history_unfold(&request, &memory, &err));
    if (!ok && err.code != PIRUN_BAD_ARGUMENT)
        abort();
    arena_free(&memory);
    return 0;
}
