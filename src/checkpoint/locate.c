#include "checkpoint/locate.h"

#include "huggingface/hub_cache.h"
#include "huggingface/hub_inventory.h"

bool locate_fetch(reader *r, const hub_name *name, pirun_fetch_kind kind)
{
    const checkpoint_settings *s = r->settings;
    pirun_error failure = {0};
    pirun_status status = s->fetch(s->fetch_user, hub_name_location(name).s, name->revision.s, kind, &failure);
    return status == PIRUN_OK ||
           fail(r->err, status, "%s", failure.message[0] ? failure.message : "the download failed");
}

static bool has_weights(const char *folder)
{
    return folder_has(folder, "model.safetensors") || folder_has(folder, "model.safetensors.index.json") ||
           folder_has(folder, "adapter_model.safetensors") || is_folder(path_join(folder, "params").s);
}

/* The subfolder that leads to a training run's latest checkpoint, or "". */
static const char *way_down(reader *r, const char *folder)
{
    static const char *const usual[] = {"pretrained_model", "checkpoints", "last"};
    for (int i = 0; i < COUNT_OF(usual); i++)
        if (is_folder(path_join(folder, usual[i]).s))
            return usual[i];
    const char **names = folder_list(folder, r->memory, r->err);
    const char *latest = names ? "" : NULL;
    long long highest = -1, step;
    for (; names && *names; names++) {
        if (text_to_integer(*names, &step) && step > highest && is_folder(path_join(folder, *names).s)) {
            highest = step;
            latest = *names;
        }
    }
    return latest;
}

static const char *descend(reader *r, const char *start)
{
    enum { MAX_DEPTH = 3 }; /* checkpoints/last/pretrained_model */
    text folder = text_format("%s", start);
    bool chose = false;
    for (int depth = 0; depth < MAX_DEPTH && !has_weights(folder.s); depth++) {
        const char *next = way_down(r, folder.s);
        if (!next)
            return NULL;
        if (!next[0])
            break;
        chose = chose || !text_equal(next, "pretrained_model");
        folder = path_join(folder.s, next);
    }
    if (!r->out->folder) { /* else this is an adapter's base */
        r->given_folder = arena_format(r->memory, r->err, "%s", start);
        if (!r->given_folder)
            return NULL;
    }
    if (chose && !reader_assume(r, "Using the training run's latest checkpoint, %s.", folder.s))
        return NULL;
    return arena_format(r->memory, r->err, "%s", folder.s);
}

/* pirun's own fetcher refuses a partial snapshot. A program that fills the cache itself may have left files out on
 * purpose, so it gets a warning. */
static bool warn_if_partial(reader *r, const char *model, const hub_name *name)
{
    pirun_error missing;
    if (inventory_check(name, PIRUN_FETCH_CHECKPOINT, &missing) != CACHED_NOT)
        return true;
    return reader_assume(r, "The checkpoint may act differently, since %s; `pirun download %s` completes it.",
                         missing.message, model);
}

static const char *from_hub(reader *r, const char *model, const hub_name *name)
{
    if (r->settings->fetch && !locate_fetch(r, name, PIRUN_FETCH_CHECKPOINT)) {
        error_prefix(r->err, "%s is no local folder, so it was taken as a Hub name", model);
        return NULL;
    }
    text folder = hub_cache_find(name).folder;
    if (is_folder(folder.s))
        return warn_if_partial(r, model, name) ? descend(r, folder.s) : NULL;
    error_set(r->err, PIRUN_NOT_FOUND,
              "%s is no local folder and is not in the Hugging Face cache (%s); check the path, or run "
              "`pirun download %s`",
              model, hub_cache_folder().s, model);
    return NULL;
}

bool locate_is_mistyped_path(const char *model, const hub_name *name)
{
    return !hub_is_address(model) && !strchr(model, '@') && is_folder(name->repository.s);
}

const char *locate_checkpoint(reader *r, const char *model)
{
    if (folder_has(model, "manifest.ocdbt")) /* Orbax's params/ itself */
        return arena_format(r->memory, r->err, "%s", path_join(model, "..").s);
    if (is_folder(model))
        return descend(r, model);
    if (is_file(model)) {
        static const char *const parts[] = {"config.json", "model.safetensors", "model.safetensors.index.json",
                                            "adapter_model.safetensors", NULL};
        if (text_find(parts, path_name(model)) >= 0)
            return arena_format(r->memory, r->err, "%s", path_parent(model).s);
        error_set(r->err, PIRUN_BAD_FILE, "%s is a file; give the checkpoint's folder", model);
        return NULL;
    }
    hub_name name;
    pirun_error malformed;
    bool is_hub_name = hub_name_read(model, &name, &malformed);
    if (is_hub_name && !locate_is_mistyped_path(model, &name))
        return from_hub(r, model, &name);
    if (!is_hub_name && (hub_is_address(model) || strchr(model, '@'))) {
        error_set(r->err, PIRUN_NOT_FOUND, "%s does not exist here, and %s", model, malformed.message);
        return NULL;
    }
    error_set(r->err, PIRUN_NOT_FOUND, "%s does not exist; give a checkpoint's folder or a Hub name (owner/name)%s",
              model, text_after(model, "gs://") ? ", after copying it here with `gsutil -m cp -r`" : "");
    return NULL;
}
