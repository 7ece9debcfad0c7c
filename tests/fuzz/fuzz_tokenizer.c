/* The input is tried as a tokenizer file, and as text for it and for a sound one. Ids must stay inside the table. */
#include "base/numbers.h"
#include "formats/tokenizer.h"

#include <stdlib.h>

static void check_encoding(const tokenizer *t, bytes source, arena *memory)
{
    pirun_error err;
    int count;
    tokenizer_workspace *workspace = tokenizer_workspace_open(source.size, memory, &err);
    const int32_t *ids = tokenizer_encode(t, source, source.size % 4, workspace, &count);
    if ((count == 0) != (source.size == 0))
        abort();
    for (int i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= tokenizer_size(t))
            abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char sentence[] = "<bos>Task: pick   up the 红 cube\n\n, State: -1 255 é🤖";
    static arena kept;
    static const tokenizer *sound;
    arena memory = {0};
    pirun_error err;
    sound = sound ? sound : tokenizer_read(FIXTURES "/tokenizer/tokenizer.model", &kept, &err);
    const tokenizer *t = tokenizer_parse((bytes){(const char *)data, size}, &memory, &err);
    check_encoding(t ? t : sound, (bytes){(const char *)data, MIN(size, KIB)}, &memory);
    if (t)
        check_encoding(t, (bytes){sentence, sizeof sentence - 1}, &memory);
    arena_free(&memory);
    return 0;
}
