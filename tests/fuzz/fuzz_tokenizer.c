/* The input is tried as a tokenizer file, and as text for it and for two sound ones. Ids must stay inside the table. */
#include "base/numbers.h"
#include "formats/tokenizer/vocabulary.h"

#include <stdlib.h>

#define BYTE_LEVEL_FILE FIXTURES "/smolvla-so101/checkpoint/backbone/tokenizer.json"

static void check_encoding(const tokenizer *t, bytes source, bool loses_nothing, arena *memory)
{
    pirun_error err;
    int count;
    tokenizer_workspace *workspace = tokenizer_workspace_open(source.size, memory, &err);
    const int32_t *ids = tokenizer_encode(t, source, source.size % 4, workspace, &count);
    if (loses_nothing && (count == 0) != (source.size == 0))
        abort();
    for (int i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= tokenizer_size(t))
            abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char sentence[] = "<bos>Task: pick   up the 红 cube\n\n, State: -1 255 é🤖";
    static arena kept;
    static const tokenizer *sound, *byte_level;
    arena memory = {0};
    pirun_error err;
    sound = sound ? sound : tokenizer_read(FIXTURES "/tokenizer/tokenizer.model", &kept, &err);
    byte_level = byte_level ? byte_level : tokenizer_read(BYTE_LEVEL_FILE, &kept, &err);
    bytes as_text = {(const char *)data, MIN(size, KIB)};
    check_encoding(sound, as_text, true, &memory);
    check_encoding(byte_level, as_text, false, &memory); /* such a vocabulary may lack bytes */
    const tokenizer *t = tokenizer_parse((bytes){(const char *)data, size}, &memory, &err);
    if (t) {
        check_encoding(t, as_text, !t->byte_level, &memory);
        check_encoding(t, (bytes){sentence, sizeof sentence - 1}, !t->byte_level, &memory);
    }
    arena_free(&memory);
    return 0;
}
