#include "image/picture.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    arena memory = {0};
    pirun_error err = {0};
    picture p;
    bool decoded = picture_decode((bytes){(const char *)data, size}, PICTURE_MAX_PIXELS, &memory, &p, &err);
    if (decoded ? !picture_size_is_valid(p.width, p.height) || !p.rgb : !err.message[0])
        abort();
    arena_free(&memory);
    return 0;
}
