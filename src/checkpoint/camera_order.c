#include "checkpoint/camera_order.h"

/* The frameworks write a feature's type before its shape. With sorted keys it is the other way round. */
static bool was_sorted(const cJSON *features)
{
    if (!cJSON_IsObject(features) || !features->child)
        return false;
    for (const cJSON *feature = features->child; feature; feature = feature->next) {
        bool shape_first = cJSON_IsObject(feature) && feature->child && text_equal(feature->child->string, "shape");
        if (!shape_first || (feature->next && strcmp(feature->string, feature->next->string) > 0))
            return false;
    }
    return true;
}

static bool shows_order(const feature_list *list)
{
    return list && cJSON_IsObject(list->features) && list->features->child && !was_sorted(list->features);
}

typedef struct {
    int slots[RECIPE_MAX_CAMERAS];
    int count;
} order;

static bool has_slot(const order *o, int slot)
{
    for (int i = 0; i < o->count; i++)
        if (o->slots[i] == slot)
            return true;
    return false;
}

/* The recipe's cameras that the list has too, in its order. Empty cameras take no place in the network. */
static order order_in(const recipe *r, const feature_list *list)
{
    order o = {0};
    for (const cJSON *feature = list->features->child; feature; feature = feature->next) {
        int slot = recipe_camera_slot(r, feature->string);
        if (slot >= 0 && !r->cameras[slot].spare && !has_slot(&o, slot))
            o.slots[o.count++] = slot;
    }
    return o;
}

static bool is_ascending(const order *o)
{
    for (int i = 1; i < o->count; i++)
        if (o->slots[i] < o->slots[i - 1])
            return false;
    return true;
}

static text quoted_names(const recipe *r, const order *o)
{
    text names = {""};
    for (int i = 0; i < o->count; i++)
        text_list(&names, text_format("\"%s\"", r->cameras[o->slots[i]].name).s);
    return names;
}

static void rearrange(recipe *r, order o)
{
    for (int slot = 0; slot < r->camera_count; slot++)
        if (!has_slot(&o, slot))
            o.slots[o.count++] = slot;
    recipe before = *r;
    for (int i = 0; i < o.count; i++)
        r->cameras[i] = before.cameras[o.slots[i]];
}

static bool compare(reader *r, const feature_list *config, const feature_list *witness)
{
    order own = order_in(r->recipe, config), other = order_in(r->recipe, witness);
    if (is_ascending(&other))
        return true;
    text names = quoted_names(r->recipe, &other);
    if (was_sorted(config->features) && other.count == own.count) {
        rearrange(r->recipe, other);
        return reader_assume(r,
                             "%s was saved with sorted keys, which changed the cameras' order. The order of training "
                             "is taken from %s: %s.",
                             config->file, witness->file, names.s);
    }
    if (json_field(r->changes, "cameras")) {
        r->cameras_in_doubt = true;
        return true;
    }
    return fail(r->err, PIRUN_BAD_FILE,
                "%s lists the cameras as %s, but %s as %s, and another order than training's gives wrong actions. "
                "Restore the file that was edited, or give the trained order as {\"cameras\": [...]} with `recipe`",
                r->config_path, quoted_names(r->recipe, &own).s, witness->file, names.s);
}

static bool require_order(reader *r, const feature_list *config)
{
    if (json_field(r->changes, "cameras")) {
        r->cameras_in_doubt = true;
        return true;
    }
    order own = order_in(r->recipe, config);
    text cure = text_format("give the order of training with `recipe`, in a file such as {\"cameras\": [%s]}",
                            quoted_names(r->recipe, &own).s);
    if (r->settings->inspecting)
        return reader_note(r, "It cannot run yet, as sorted keys have lost the cameras' order. To run, %s.", cure.s);
    return fail(r->err, PIRUN_BAD_FILE, "%s was saved with sorted keys, and no other file has the cameras' order; %s",
                r->config_path, cure.s);
}

bool camera_order_settle(reader *r, const feature_list *processor)
{
    feature_list config = {path_name(r->config_path), json_field(r->config, "input_features")};
    if (!config.features || order_in(r->recipe, &config).count < 2)
        return true;
    if (shows_order(processor))
        return compare(r, &config, processor);
    if (processor && !was_sorted(config.features))
        return true;

    /* It records the run's start, and people replace it freely, so it is only the last resort. */
    const cJSON *training;
    if (!reader_optional_json(r, "train_config.json", &training))
        return false;
    feature_list recorded = {"train_config.json", json_field(json_field(training, "policy"), "input_features")};
    if (shows_order(&recorded))
        return compare(r, &config, &recorded);
    return !processor || require_order(r, &config);
}
