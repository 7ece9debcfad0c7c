#include "huggingface/hub_cache.h"

#include "base/file.h"
#include "base/numbers.h"
#include "base/platform.h"

#include <stdlib.h>

/* The Python client expands a leading `~`, so such values are found in .env files. */
static text folder_from(const char *variable)
{
    const char *value = getenv(variable), *home = getenv("HOME");
    if (value && home && text_after(value, "~/"))
        return path_join(home, value + 2);
    return text_format("%s", value ? value : "");
}

static text inside(const char *folder, const char *name)
{
    return folder[0] ? path_join(folder, name) : (text){""};
}

text hub_home(void)
{
    text chosen = folder_from("HF_HOME");
    return chosen.s[0] ? chosen : inside(platform_cache_home().s, "huggingface");
}

text hub_cache_folder(void)
{
    text chosen = folder_from("HF_HUB_CACHE");
    if (!chosen.s[0])
        chosen = folder_from("HUGGINGFACE_HUB_CACHE"); /* its older name */
    return chosen.s[0] ? chosen : inside(hub_home().s, "hub");
}

text hub_repository_folder(const char *repository)
{
    int owner = (int)strcspn(repository, "/");
    return inside(hub_cache_folder().s, text_format("models--%.*s--%s", owner, repository, path_name(repository)).s);
}

static text read_reference(const char *path)
{
    arena memory = {0};
    pirun_error ignored;
    bytes content;
    text commit = {""};
    if (file_read(path, KIB, &memory, &content, &ignored))
        commit = text_format("%.*s", (int)strcspn(content.data, " \r\n"), content.data);
    arena_free(&memory);
    return commit;
}

hub_cache_entry hub_cache_find(const hub_name *name)
{
    text root = hub_repository_folder(name->repository.s);
    hub_name reading;
    for (int i = 0; root.s[0] && hub_name_reading(name, i, &reading); i++) {
        hub_cache_entry entry = {.commit = reading.revision, .subfolder = reading.subfolder};
        if (!hub_is_commit(reading.revision.s))
            entry.commit = read_reference(text_format("%s/refs/%s", root.s, reading.revision.s).s);
        entry.snapshot = text_format("%s/snapshots/%s", root.s, entry.commit.s);
        entry.folder = entry.subfolder.s[0] ? path_join(entry.snapshot.s, entry.subfolder.s) : entry.snapshot;
        if (path_stays_inside(entry.commit.s) && is_folder(entry.snapshot.s))
            return entry;
    }
    return (hub_cache_entry){0};
}
