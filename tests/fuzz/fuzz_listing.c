#include "huggingface/hub_listing.h"
#include "huggingface/hub_name.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    arena memory = {0};
    pirun_error err;
    listing all, needed;
    static const pirun_fetch_kind kinds[] = {PIRUN_FETCH_TOKENIZER, PIRUN_FETCH_CHECKPOINT, PIRUN_FETCH_BACKBONE,
                                             PIRUN_FETCH_CHECKPOINT};
    pirun_fetch_kind kind = kinds[size % 4];
    const char *subfolder = size % 3 ? "" : "checkpoints";
    if (listing_parse((bytes){(const char *)data, size}, &memory, &all, &err) &&
        listing_select(&all, subfolder, kind, &memory, &needed, &err)) {
        bool safe = needed.count > 0 && hub_is_commit(needed.commit);
        for (int i = 0; i < needed.count; i++)
            safe = safe && path_stays_inside(needed.files[i]) && text_after(needed.files[i], subfolder);
        if (!safe)
            abort();
    }
    arena_free(&memory);
    return 0;
}
