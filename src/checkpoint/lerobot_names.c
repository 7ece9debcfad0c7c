/* A rename map turns the caller's keys into the model's, once. The recipe lists each input under all the keys that
 * would reach it, and under their short forms where no other input could be meant. */
#include "checkpoint/lerobot.h"

enum { MAX_RENAMES = 64 };

static const char *const SMOLVLA_SLOTS[] = {"1", "2", "3", NULL};

static bool check_renames(reader *r, const cJSON *renames)
{
    const cJSON *entry;
    if (renames && (!cJSON_IsObject(renames) || cJSON_GetArraySize(renames) > MAX_RENAMES))
        return fail(r->err, PIRUN_BAD_FILE, "rename_map must be an object of at most %d names", MAX_RENAMES);
    cJSON_ArrayForEach (entry, renames) {
        if (!cJSON_IsString(entry))
            return fail(r->err, PIRUN_BAD_FILE, "rename_map.%s must be a string", entry->string);
    }
    return true;
}

/* Lists the keys that reach the model's `key`, those of the rename map first. There may be none. */
static bool keys_for(reader *r, const cJSON *renames, const char *key, const char *const **keys)
{
    const cJSON *entry;
    *keys = NULL;
    cJSON_ArrayForEach (entry, renames) {
        if (text_equal(entry->valuestring, key) && !reader_append(r, keys, entry->string))
            return false;
    }
    return json_field(renames, key) || reader_append(r, keys, key);
}

static bool has_statistics(const pipeline *p, const char *key)
{
    return tensor_set_find(&p->all_statistics, text_format("%s.mean", key).s) != NULL;
}

/* Whether the key is a slot of the base checkpoints that the training data does not seem to have had. */
static bool is_unused_slot(const pipeline *p, const char *key)
{
    const char *number = text_after(key, "observation.images.camera");
    bool is_slot = text_ends_with(key, "_0_rgb") || (number && text_find(SMOLVLA_SLOTS, number) >= 0);
    return is_slot && !has_statistics(p, key);
}

/* LeRobot's tools replace the saved map with the caller's, so their users are used to renaming by themselves. That is
 * harmless unless one of the model's own keys leads to another camera. */
static bool note_crossing(reader *r, const cJSON *renames, const char *key)
{
    const char *target = cJSON_GetStringValue(json_field(renames, key));
    return !target || text_equal(target, key) ||
           reader_assume(r,
                         "The checkpoint's rename_map turns %s into %s. pirun applies it, so do not rename it again.",
                         key, target);
}

static bool rename_cameras(reader *r, const pipeline *p)
{
    recipe *out = r->recipe;
    bool unfilled[RECIPE_MAX_CAMERAS], any_filled = false;
    int kept = 0;
    for (int i = 0; i < out->camera_count; i++) {
        recipe_camera camera = out->cameras[i];
        const char *const *keys;
        if (!keys_for(r, p->renames, camera.name, &keys) || !note_crossing(r, p->renames, camera.name))
            return false;
        if (!keys)
            continue; /* its own key leads elsewhere, so it is always absent */
        bool renamed = !text_equal(keys[0], camera.name);
        any_filled = any_filled || renamed || (r->signs.smolvla && has_statistics(p, camera.name));
        unfilled[kept] = !renamed && !json_field(p->renames, camera.name) && is_unused_slot(p, camera.name);
        out->cameras[kept++] = (recipe_camera){.name = keys[0], .aliases = keys + 1, .spare = camera.spare && !renamed};
    }
    out->camera_count = kept;
    /* Fine-tuning maps a robot's cameras onto some of the base's slots, and leaves the others empty. */
    for (int i = 0; any_filled && i < kept; i++)
        out->cameras[i].spare = out->cameras[i].spare || unfilled[i];
    return true;
}

static const char *short_form(const char *key)
{
    const char *rest = text_after(key, "observation.images.");
    rest = rest ? rest : text_after(key, "observation.");
    return rest && rest[0] ? rest : key;
}

static bool answers_to(const recipe_camera *camera, const char *name)
{
    for (int i = 0; camera->aliases[i]; i++)
        if (text_equal(short_form(camera->aliases[i]), name))
            return true;
    return text_equal(short_form(camera->name), name);
}

static bool add_short_form(reader *r, recipe_camera *camera, const char *key)
{
    const char *name = short_form(key);
    int meanings = 0;
    for (int i = 0; i < r->recipe->camera_count; i++)
        meanings += answers_to(&r->recipe->cameras[i], name);
    return meanings > 1 || text_equal(name, camera->name) || reader_append(r, &camera->aliases, name);
}

static bool name_state(reader *r, const pipeline *p)
{
    const char *const *keys;
    if (!keys_for(r, p->renames, LEROBOT_STATE, &keys))
        return false;
    if (!keys)
        return fail(r->err, PIRUN_BAD_FILE, "rename_map leaves no key for %s", LEROBOT_STATE);
    if (!reader_append(r, &keys, "state"))
        return false;
    r->recipe->state.parts[0].name = keys[0];
    r->recipe->state.parts[0].aliases = keys + 1;
    return true;
}

bool lerobot_name_inputs(reader *r, const pipeline *p)
{
    if (!check_renames(r, p->renames) || !rename_cameras(r, p))
        return false;
    for (int i = 0; i < r->recipe->camera_count; i++) {
        recipe_camera *camera = &r->recipe->cameras[i];
        const char *const *long_forms = camera->aliases;
        if (!add_short_form(r, camera, camera->name))
            return false;
        for (; *long_forms; long_forms++)
            if (!add_short_form(r, camera, *long_forms))
                return false;
    }
    return name_state(r, p);
}
