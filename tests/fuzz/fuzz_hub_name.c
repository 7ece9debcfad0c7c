#include "base/file.h"
#include "huggingface/hub_name.h"

#include <stdlib.h>

static bool is_safe(const hub_name *name)
{
    if (name->subfolder.s[0] && !hub_is_plain_path(name->subfolder.s))
        return false;
    return hub_is_plain_path(name->repository.s) && hub_is_plain_path(name->revision.s);
}

/* The library hands a name to the fetcher as two strings, and both must then mean the same folder. */
static bool survives_the_fetcher(const hub_name *name)
{
    hub_name again;
    pirun_error err;
    if (!hub_name_from_parts(hub_name_location(name).s, name->revision.s, &again, &err))
        return false;
    return text_equal(again.revision.s, name->revision.s) && text_equal(again.subfolder.s, name->subfolder.s);
}

static void check(const char *model)
{
    hub_name name, reading;
    pirun_error err;
    if (!hub_name_read(model, &name, &err))
        return;
    if (!survives_the_fetcher(&name) || !hub_name_reading(&name, 0, &reading))
        abort();
    for (int i = 0; i < 8 && hub_name_reading(&name, i, &reading); i++)
        if (!is_safe(&reading))
            abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const starts[] = {"", "a/b/", "a/b@", "https://hf.co/", "https://hf.co/a/b/tree/", NULL};
    for (const char *const *start = starts; *start; start++)
        check(text_format("%s%.*s", *start, (int)size, size ? (const char *)data : "").s);
    return 0;
}
