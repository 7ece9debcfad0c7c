#include "huggingface/hub_listing.h"

#include "formats/json.h"
#include "huggingface/hub_name.h"
#include "huggingface/statistics_names.h"

#include <fnmatch.h>

/* Patterns, relative to a checkpoint's folder. `*` stops at a slash, but a final slash takes all that is below. */
static const char *const weights[] = {"model.safetensors", "model.safetensors.index.json", "adapter_model.safetensors",
                                      "params/", NULL};
static const char *const side_files[] = {"*.json",
                                         "*-of-*.safetensors",
                                         "*processor*.safetensors",
                                         "metadata.pt",
                                         "_CHECKPOINT_METADATA",
                                         "*tokenizer.model",
                                         "tokenizer/",
                                         "backbone/*.json",
                                         "assets/norm_stats.json",
                                         "assets/*/norm_stats.json",
                                         "assets/*/*/norm_stats.json",
                                         "assets/*/*/*/norm_stats.json",
                                         "meta/stats.json",
                                         NULL};

static bool matches(const char *file, const char *folder, const char *const *patterns)
{
    const char *name = text_after(file, folder);
    for (; name && *patterns; patterns++)
        if (text_ends_with(*patterns, "/") ? !!text_after(name, *patterns) : !fnmatch(*patterns, name, FNM_PATHNAME))
            return true;
    return false;
}

static bool has_any(const listing *all, const char *folder, const char *const *patterns)
{
    for (int i = 0; i < all->count; i++)
        if (matches(all->files[i], folder, patterns))
            return true;
    return false;
}

/* The subfolder that leads to a training run's latest checkpoint, by the rule that the library applies on disk. */
static text way_down(const listing *all, const char *folder)
{
    static const char *const usual[] = {"pretrained_model/", "checkpoints/", "last/"};
    for (int i = 0; i < COUNT_OF(usual); i++)
        if (has_any(all, folder, (const char *const[]){usual[i], NULL}))
            return text_format("%s", usual[i]);
    text latest = {""};
    long long highest = -1, step;
    for (int i = 0; i < all->count; i++) {
        const char *name = text_after(all->files[i], folder), *slash = name ? strchr(name, '/') : NULL;
        if (slash && text_to_integer(text_format("%.*s", (int)(slash - name), name).s, &step) && step > highest) {
            highest = step;
            latest = text_format("%.*s/", (int)(slash - name), name);
        }
    }
    return latest;
}

/* A folder without weights is refused, but one without a side file might run, and differently. */
static void put_weights_last(listing *files, const char *folder)
{
    for (int i = 0, others = 0; i < files->count; i++) {
        const char *name = files->files[i];
        if (!matches(name, folder, weights)) {
            files->files[i] = files->files[others];
            files->files[others++] = name;
        }
    }
}

static const char *place_name(const char *folder)
{
    return folder[0] ? folder : "its root";
}

/* Names a folder that does have weights, as a cure. */
static bool fail_without_weights(const listing *all, const char *folder, pirun_error *err)
{
    error_set(err, PIRUN_NOT_FOUND, "the repository has no model.safetensors, adapter or params/ in %s",
              place_name(folder));
    if (has_any(all, "", weights))
        return fail_also(err, "; its root has, so leave the subfolder out");
    for (int i = 0; i < all->count; i++) {
        const char *file = all->files[i];
        for (const char *slash = strchr(file, '/'); slash; slash = strchr(slash + 1, '/')) {
            text parent = text_format("%.*s/", (int)(slash - file), file);
            if (matches(file, parent.s, weights))
                return fail_also(err, "; name a subfolder that has, as in owner/name/%s", parent.s);
        }
    }
    return fail_also(err, "; check the name");
}

/* Whether the file lies in a checkpoint below `start` other than the one in `folder`. */
static bool is_of_another_checkpoint(const listing *all, const char *file, const char *start, const char *folder)
{
    for (const char *slash = strchr(file + strlen(start), '/'); slash; slash = strchr(slash + 1, '/')) {
        text parent = text_format("%.*s/", (int)(slash - file), file);
        if (!text_equal(parent.s, folder) && has_any(all, parent.s, weights))
            return true;
    }
    return false;
}

/* Statistics outside their usual places. All are taken, so that the readers choose as they would in a whole copy. */
static bool add_stray_statistics(const listing *all, const char *start, const char *folder, arena *memory,
                                 listing *needed, pirun_error *err)
{
    enum { MAX_CANDIDATES = 200 };
    for (int i = 0, candidates = 0; i < all->count && candidates < MAX_CANDIDATES; i++) {
        const char *file = all->files[i];
        if (!text_after(file, start) || !is_named_as_statistics(path_name(file)) || matches(file, folder, side_files))
            continue;
        candidates++;
        if (!is_of_another_checkpoint(all, file, start, folder) && !listing_add(needed, file, memory, err))
            return false;
    }
    return true;
}

static bool keep_checkpoint(const listing *all, const char *start, arena *memory, listing *needed, pirun_error *err)
{
    enum { MAX_DEPTH = 3 }; /* checkpoints/last/pretrained_model */
    text folder = text_format("%s", start);
    for (int depth = 0; depth < MAX_DEPTH && !has_any(all, folder.s, weights); depth++)
        text_append(&folder, "%s", way_down(all, folder.s).s);
    if (!has_any(all, folder.s, weights))
        return fail_without_weights(all, start, err);
    for (int i = 0; i < all->count; i++) {
        const char *file = all->files[i];
        bool wanted = matches(file, folder.s, weights) || matches(file, folder.s, side_files);
        if (wanted && !listing_add(needed, file, memory, err))
            return false;
    }
    if (!add_stray_statistics(all, start, folder.s, memory, needed, err))
        return false;
    put_weights_last(needed, folder.s);
    return true;
}

static const char *find_file(const listing *all, const char *folder, const char *name)
{
    for (int i = 0; i < all->count; i++)
        if (matches(all->files[i], folder, (const char *const[]){name, NULL}))
            return all->files[i];
    return NULL;
}

/* Its config comes first, so that a tokenizer in the cache is never without it. */
static bool keep_tokenizer(const listing *all, const char *folder, arena *memory, listing *needed, pirun_error *err)
{
    const char *config = find_file(all, folder, "tokenizer_config.json");
    const char *file = find_file(all, folder, "tokenizer.json");
    file = file ? file : find_file(all, folder, "tokenizer.model");
    if (!file)
        return fail(err, PIRUN_NOT_FOUND, "the repository has no tokenizer.json or tokenizer.model in %s",
                    place_name(folder));
    return (!config || listing_add(needed, config, memory, err)) && listing_add(needed, file, memory, err);
}

/* Its config comes last, so that where the cache has that, it has the tokenizer too. */
static bool keep_backbone(const listing *all, const char *folder, arena *memory, listing *needed, pirun_error *err)
{
    const char *config = find_file(all, folder, "config.json");
    if (!config)
        return fail(err, PIRUN_NOT_FOUND, "the repository has no config.json in %s", place_name(folder));
    return keep_tokenizer(all, folder, memory, needed, err) && listing_add(needed, config, memory, err);
}

bool listing_select(const listing *all, const char *subfolder, pirun_fetch_kind kind, arena *memory, listing *needed,
                    pirun_error *err)
{
    *needed = (listing){.commit = all->commit};
    text folder = text_format("%s%s", subfolder, subfolder[0] ? "/" : "");
    if (kind == PIRUN_FETCH_TOKENIZER)
        return keep_tokenizer(all, folder.s, memory, needed, err);
    if (kind == PIRUN_FETCH_BACKBONE)
        return keep_backbone(all, folder.s, memory, needed, err);
    return keep_checkpoint(all, folder.s, memory, needed, err);
}

bool listing_add(listing *to, const char *name, arena *memory, pirun_error *err)
{
    if (!name || !hub_is_plain_path(name))
        return fail(err, PIRUN_BAD_FILE, "it has an unsafe file name, '%s'", name ? name : "");
    to->files = arena_grow(memory, to->files, (size_t)to->count, sizeof *to->files, err);
    if (!to->files)
        return false;
    to->files[to->count++] = name;
    return true;
}

static bool read_all(const cJSON *root, arena *memory, listing *all, pirun_error *err)
{
    const cJSON *siblings = json_field(root, "siblings"), *sibling;
    *all = (listing){.commit = cJSON_GetStringValue(json_field(root, "sha"))};
    if (!all->commit || !hub_is_commit(all->commit) || !cJSON_IsArray(siblings))
        return fail(err, PIRUN_BAD_FILE, "it has no commit or no files");
    cJSON_ArrayForEach (sibling, siblings) {
        if (!listing_add(all, cJSON_GetStringValue(json_field(sibling, "rfilename")), memory, err))
            return false;
    }
    return true;
}

bool listing_parse(bytes reply, arena *memory, listing *all, pirun_error *err)
{
    const cJSON *root = json_parse(reply, memory, err);
    if (!root || !read_all(root, memory, all, err))
        return fail_in(err, "the Hub's list of files is unusable");
    return true;
}
