#include "page/snapshot.h"
#include "recording/recording.h"
#include "support/check.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static text path;
    if (!path.s[0])
        path = path_join(scratch_folder().s, "input" RECORDING_SUFFIX);
    FILE *file = fopen(path.s, "wb");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0)
        abort();
    arena memory = {0};
    pirun_error err = {0};
    recording *r = recording_open(path.s, &memory, &err);
    const recorded_step *step = NULL;
    bool ok = r;
    while (ok && (ok = recording_next(r, &step, &err)) && step) {
        if (!step->actions || step->request.use_seed == (step->request.noise != NULL))
            abort();
        cJSON_Delete(snapshot_step(step, 0, NULL));
    }
    if (!ok && !err.message[0])
        abort();
    arena_free(&memory);
    return 0;
}
