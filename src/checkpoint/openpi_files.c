/* What lies beside openpi's weights: the training config in metadata.pt, and the statistics under assets/. */
#include "checkpoint/openpi.h"

#include "formats/pickle.h"
#include "formats/zip.h"

#include <stdlib.h>

#define RECORD_LIMIT (16 * MIB)
#define STATISTICS_FILE "norm_stats.json"

/* ---- metadata.pt ---- */

static bool read_model(reader *r, const cJSON *model, openpi_config *config)
{
    bool ok = json_get_bool(model, "pi05", &config->pi05, r->err) &&
              json_get_int(model, "action_horizon", 1, RECIPE_MAX_HORIZON, &config->horizon, r->err) &&
              json_get_int(model, "max_token_len", 2, RECIPE_MAX_TOKENS, &config->max_tokens, r->err) &&
              json_get_bool(model, "discrete_state_input", &config->state_in_prompt, r->err);
    config->state_in_prompt = config->state_in_prompt && config->pi05;
    return ok;
}

/* The adapter's class is not recorded, but two of them have fields of their own. */
static bool read_data(reader *r, const cJSON *data, openpi_config *config)
{
    bool adapt = true;
    if (json_field(data, "adapt_to_pi"))
        config->adapter = &openpi_aloha;
    else if (json_field(data, "extra_delta_transform"))
        config->adapter = &openpi_libero;
    if (cJSON_HasObjectItem(data, "default_prompt"))
        config->default_prompt = NULL;
    bool ok =
        json_get_string(data, "repo_id", &config->asset_id, r->err) &&
        json_get_string(json_field(data, "assets"), "asset_id", &config->asset_id, r->err) &&
        json_get_string(json_field(data, "model_transforms"), "default_prompt", &config->default_prompt, r->err) &&
        json_get_string(data, "default_prompt", &config->default_prompt, r->err) &&
        json_get_bool(data, "adapt_to_pi", &adapt, r->err) &&
        json_get_bool(data, "use_delta_joint_actions", &config->deltas, r->err) &&
        json_get_bool(data, "extra_delta_transform", &config->deltas, r->err);
    config->native_units = !adapt;
    return ok;
}

static bool read_server_metadata(reader *r, const cJSON *metadata, openpi_config *config)
{
    config->metadata = NULL;
    if (!cJSON_IsObject(metadata))
        return true;
    char *printed = json_print(metadata, r->err);
    config->metadata = printed;
    return printed && arena_defer(r->memory, free, printed, r->err);
}

/* A fork's option, or a field of the user's own data config, may change the network or the transforms around it. */
static bool find_unknown_option(reader *r, const cJSON *recorded, openpi_config *config)
{
    static const char *const model[] = {
        "pi05",  "action_dim",        "action_horizon",        "max_token_len",        "discrete_state_input",
        "dtype", "paligemma_variant", "action_expert_variant", "pytorch_compile_mode", NULL};
    static const char *const data[] = {"repo_id",
                                       "assets",
                                       "base_config",
                                       "default_prompt",
                                       "adapt_to_pi",
                                       "use_delta_joint_actions",
                                       "extra_delta_transform",
                                       "repack_transforms",
                                       "action_sequence_keys",
                                       "data_transforms",
                                       "model_transforms",
                                       "rlds_data_dir",
                                       "action_space",
                                       "datasets",
                                       "filter_dict_path",
                                       NULL};
    const char *of_model = reader_unknown_option(json_field(recorded, "model"), model);
    const char *of_data = reader_unknown_option(json_field(recorded, "data"), data);
    if (!of_model && !of_data)
        return true;
    config->unknown_option =
        arena_format(r->memory, r->err, "%s.%.200s", of_model ? "model" : "data", of_model ? of_model : of_data);
    return config->unknown_option != NULL;
}

static bool read_training_config(reader *r, const cJSON *recorded, openpi_config *config)
{
    const char *name = NULL;
    if (!json_get_string(recorded, "name", &name, r->err))
        return false;
    if (!name)
        return fail(r->err, PIRUN_BAD_FILE, "it names no training config");
    const openpi_config *preset = openpi_find_preset(name);
    if (preset)
        *config = *preset;
    config->name = name;
    return read_model(r, json_field(recorded, "model"), config) && read_data(r, json_field(recorded, "data"), config) &&
           read_server_metadata(r, json_field(recorded, "policy_metadata"), config) &&
           find_unknown_option(r, recorded, config);
}

bool openpi_read_record(reader *r, const char *path, openpi_config *config)
{
    bytes archive, pickled;
    if (!file_read(path, RECORD_LIMIT, r->memory, &archive, r->err))
        return false;
    const cJSON *record =
        zip_find(archive, "data.pkl", &pickled, r->err) ? pickle_parse(pickled, r->memory, r->err) : NULL;
    return (record && read_training_config(r, json_field(record, "config"), config)) || fail_in(r->err, "%s", path);
}

/* ---- assets/ ---- */

/* An id is a path, usually owner/name. `budget` bounds the search of a folder that was given by mistake. */
static bool list_below(reader *r, openpi_assets *assets, const char *id, int depth, int *budget)
{
    enum { MAX_DEPTH = 4 };
    text folder = path_join(assets->root, id);
    if (id[0] && folder_has(folder.s, STATISTICS_FILE) && !reader_append(r, &assets->ids, id))
        return false;
    if (depth == MAX_DEPTH)
        return true;
    const char **names = folder_list(folder.s, r->memory, r->err);
    for (const char **name = names; name && *name && --*budget > 0; name++)
        if (!list_below(r, assets, id[0] ? path_join(id, *name).s : *name, depth + 1, budget))
            return false;
    return names != NULL;
}

bool openpi_list_assets(reader *r, openpi_assets *assets)
{
    const char *given = r->settings->statistics;
    text root = path_join(given ? given : r->out->folder, "assets");
    if (given && !is_folder(root.s))
        root = text_format("%s", given);
    int budget = 2000;
    *assets = (openpi_assets){.root = arena_format(r->memory, r->err, "%s", root.s)};
    return assets->root && list_below(r, assets, "", 0, &budget);
}

/* The asset that the config names, or if it names none, the only one. */
static const char *pick_asset(const openpi_assets *assets, const char *wanted)
{
    int count = 0;
    for (; assets->ids && assets->ids[count]; count++)
        if (wanted && text_equal(assets->ids[count], wanted))
            return assets->ids[count];
    return count == 1 && !wanted ? assets->ids[0] : NULL;
}

/* RLinf, for one, puts the asset's folder directly in the checkpoint's. Empty if there is no such file. */
static text beside_weights(const reader *r, const char *asset_id)
{
    bool is_there = asset_id && path_stays_inside(asset_id) && folder_has(reader_path(r, asset_id).s, STATISTICS_FILE);
    return is_there ? path_join(reader_path(r, asset_id).s, STATISTICS_FILE) : (text){""};
}

static bool differ_in_any_mode(const statistics *a, const statistics *b)
{
    return statistics_differ(a, b, SCALING_MEAN_STD) || statistics_differ(a, b, SCALING_QUANTILES);
}

/* openpi would read the one in assets/, and such a fork the other. */
static bool check_no_rival(reader *r, const char *asset_id, const robot_statistics *found)
{
    text path = beside_weights(r, asset_id);
    robot_statistics rival;
    if (r->settings->statistics || !path.s[0])
        return true;
    if (!statistics_read(r, path.s, &rival))
        return false;
    if (!differ_in_any_mode(&found->state, &rival.state) && !differ_in_any_mode(&found->actions, &rival.actions))
        return true;
    return fail(r->err, PIRUN_BAD_FILE,
                "%s and %s have different statistics; name the one that training used with `statistics=FILE`",
                found->source, rival.source);
}

static bool read_outside_assets(reader *r, const openpi_assets *assets, const char *asset_id, robot_statistics *out)
{
    if (r->settings->statistics)
        return true;
    text beside = beside_weights(r, asset_id);
    if (beside.s[0])
        return statistics_read(r, beside.s, out);
    if (assets->ids)
        return true;
    if (folder_has(assets->root, STATISTICS_FILE))
        return statistics_read(r, path_join(assets->root, STATISTICS_FILE).s, out);
    if (folder_has(r->out->folder, STATISTICS_FILE))
        return statistics_read(r, reader_path(r, STATISTICS_FILE).s, out);
    return statistics_read_stray(r, out);
}

static bool explain_lack(reader *r, const openpi_assets *assets, const char *asset_id)
{
    text expected = text_format("%s/%s/" STATISTICS_FILE, assets->root, asset_id ? asset_id : "*");
    if (!assets->ids) {
        r->lacks_statistics = arena_format(
            r->memory, r->err, "there is no %s (openpi's converter often leaves assets/ behind)", expected.s);
        return r->lacks_statistics != NULL;
    }
    r->lacks_statistics =
        arena_format(r->memory, r->err, "there is %s %s", asset_id ? "no" : "more than one", expected.s);
    r->statistics_cure =
        arena_format(r->memory, r->err, "choose among %s with `statistics_set`, or give others with `statistics=FILE`",
                     text_join(assets->ids).s);
    return r->lacks_statistics && r->statistics_cure;
}

bool openpi_read_statistics(reader *r, const openpi_assets *assets, const char *asset_id, robot_statistics *out)
{
    const char *given = r->settings->statistics, *chosen = r->settings->statistics_set;
    *out = (robot_statistics){0};
    if (r->settings->raw)
        return true;
    const char *id = chosen ? statistics_find_set(assets->ids, chosen) : pick_asset(assets, asset_id);
    if (!id && !chosen && given) /* the user pointed at these, whatever the config calls them */
        id = pick_asset(assets, NULL);
    text sets = assets->ids ? text_join(assets->ids) : text_format("none");
    if (!id && chosen)
        return fail(r->err, PIRUN_BAD_ARGUMENT, "%s has no statistics set %s; its sets are: %s", assets->root, chosen,
                    sets.s);
    if (!id && given && (!assets->ids || folder_has(given, STATISTICS_FILE)))
        return statistics_read(r, given, out);
    if (id)
        return statistics_read(r, path_join(path_join(assets->root, id).s, STATISTICS_FILE).s, out) &&
               check_no_rival(r, id, out);
    return read_outside_assets(r, assets, asset_id, out) && (out->source || explain_lack(r, assets, asset_id));
}
