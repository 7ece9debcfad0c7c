#include "huggingface/hub_inventory.h"

#include "formats/json.h"
#include "huggingface/hub_cache.h"

#include <stdlib.h>

/* pirun's lists have the same form as huggingface_hub's, but without the sizes and checksums that it relies on. */
#define THEIR_LISTS "trees"
#define OUR_LISTS "pirun-trees"

enum { FORMAT_VERSION = 1, MAX_FOLDER_DEPTH = 10 };

static text list_path(const char *repository, const char *lists, const char *commit)
{
    return text_format("%s/%s/%s.json", hub_repository_folder(repository).s, lists, commit);
}

/* A list that is damaged or of a later format counts as absent. */
static bool read_list(const char *path, arena *memory, listing *all)
{
    pirun_error ignored;
    const cJSON *root = json_read(path, memory, &ignored);
    const cJSON *files = json_field(root, "files"), *file;
    if (!json_is_integer(json_field(root, "format_version"), FORMAT_VERSION, FORMAT_VERSION) || !cJSON_IsObject(files))
        return false;
    listing found = {0};
    cJSON_ArrayForEach (file, files) {
        if (!listing_add(&found, file->string, memory, &ignored))
            return false;
    }
    *all = found;
    return true;
}

static bool find_list(const char *repository, const char *commit, arena *memory, listing *all)
{
    return read_list(list_path(repository, OUR_LISTS, commit).s, memory, all) ||
           read_list(list_path(repository, THEIR_LISTS, commit).s, memory, all);
}

static void write_list(const char *path, const listing *all)
{
    pirun_error ignored;
    cJSON *root = cJSON_CreateObject();
    cJSON_AddNumberToObject(root, "format_version", FORMAT_VERSION);
    cJSON *files = cJSON_AddObjectToObject(root, "files");
    bool whole = files != NULL;
    for (int i = 0; whole && i < all->count; i++)
        whole = cJSON_AddObjectToObject(files, all->files[i]) != NULL;
    char *json = whole ? json_print(root, &ignored) : NULL;
    if (json && folder_create(path_parent(path).s, &ignored))
        file_write(path, json, strlen(json), &ignored);
    free(json);
    cJSON_Delete(root);
}

void inventory_record(const char *repository, const listing *all)
{
    arena memory = {0};
    listing kept;
    if (!find_list(repository, all->commit, &memory, &kept))
        write_list(list_path(repository, OUR_LISTS, all->commit).s, all);
    arena_free(&memory);
}

/* Adds what lies under `prefix`, which is empty or ends with a slash. A link that leads nowhere is listed too. */
static bool list_snapshot(const char *snapshot, const char *prefix, int depth, arena *memory, listing *all,
                          pirun_error *err)
{
    const char **entries = folder_list(path_join(snapshot, prefix).s, memory, err);
    if (!entries)
        return false;
    for (; *entries; entries++) {
        bool descends = depth < MAX_FOLDER_DEPTH && is_folder(text_format("%s/%s%s", snapshot, prefix, *entries).s);
        const char *name = arena_format(memory, err, "%s%s%s", prefix, *entries, descends ? "/" : "");
        if (!name)
            return false;
        bool added =
            descends ? list_snapshot(snapshot, name, depth + 1, memory, all, err) : listing_add(all, name, memory, err);
        if (!added)
            return false;
    }
    return true;
}

static bool has_every_file(const hub_cache_entry *entry, const listing *needed, pirun_error *err)
{
    for (int i = 0; i < needed->count; i++)
        if (!folder_has(entry->snapshot.s, needed->files[i]))
            return fail(err, PIRUN_NOT_FOUND, "the cache has only part of commit %s, without %s", entry->commit.s,
                        needed->files[i]);
    return true;
}

static bool fail_as_absent(const hub_name *name, pirun_error *err)
{
    return fail(err, PIRUN_NOT_FOUND, "%s@%s is not in the Hugging Face cache (%s)", hub_name_location(name).s,
                name->revision.s, hub_cache_folder().s);
}

static bool has_all_that_is_known(const hub_name *name, pirun_fetch_kind kind, bool *has_list, arena *memory,
                                  pirun_error *err)
{
    hub_cache_entry entry = hub_cache_find(name);
    if (!entry.commit.s[0])
        return fail_as_absent(name, err);
    listing all = {0}, needed;
    /* Either of a tokenizer's files is whole by itself, so what is on disk is all there is to know. */
    *has_list = kind == PIRUN_FETCH_CHECKPOINT && find_list(name->repository.s, entry.commit.s, memory, &all);
    if (!*has_list && !list_snapshot(entry.snapshot.s, "", 0, memory, &all, err))
        return false;
    if (!listing_select(&all, entry.subfolder.s, kind, memory, &needed, err))
        return *has_list ? false : fail_as_absent(name, err);
    return has_every_file(&entry, &needed, err);
}

cached_state inventory_check(const hub_name *name, pirun_fetch_kind kind, pirun_error *err)
{
    arena memory = {0};
    bool has_list = false;
    bool present = has_all_that_is_known(name, kind, &has_list, &memory, err);
    arena_free(&memory);
    if (!present)
        return CACHED_NOT;
    return has_list || kind != PIRUN_FETCH_CHECKPOINT ? CACHED_WHOLE : CACHED_UNVERIFIED;
}

text inventory_other_commit(const hub_name *name, pirun_fetch_kind kind)
{
    hub_cache_entry entry = hub_cache_find(name);
    text found = {""};
    if (!entry.commit.s[0])
        return found;
    arena memory = {0};
    pirun_error ignored;
    const char **commits = folder_list(path_parent(entry.snapshot.s).s, &memory, &ignored);
    for (; commits && *commits && !found.s[0]; commits++) {
        hub_name pinned = {name->repository, text_format("%s", *commits), entry.subfolder};
        if (inventory_check(&pinned, kind, &ignored) == CACHED_WHOLE)
            found = pinned.revision;
    }
    arena_free(&memory);
    return found;
}
