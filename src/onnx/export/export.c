#include "onnx/export/export.h"

#include "formats/base64.h"
#include "onnx/export/choices.h"
#include "onnx/export/network.h"
#include "onnx/export/save.h"
#include "onnx/export/schedule.h"
#include "onnx/outline.h"

#include <stdlib.h>
#include <unistd.h>

/* ---- Metadata ---- */

static bool add_json(onnx_builder *b, const char *key, cJSON *json, pirun_error *err)
{
    char *value = json_print_and_delete(json, err);
    bool ok = value != NULL;
    if (ok)
        onnx_metadata(b, key, value);
    free(value);
    return ok;
}

static cJSON *about(const policy_parts *p, const export_choices *choices)
{
    const checkpoint *c = &p->checkpoint;
    const text *left_out = &choices->cameras_left_out;
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "format", EXPORT_FORMAT);
    cJSON_AddStringToObject(json, "family", p->model.shape.name);
    cJSON_AddStringToObject(json, "framework", c->framework);
    cJSON_AddNumberToObject(json, "vocabulary", p->model.shape.vocabulary);
    cJSON_AddStringToObject(json, "weights", dtype_name(choices->weights));
    if (p->model.single_step)
        cJSON_AddNumberToObject(json, "max_steps", schedule_most_steps(&c->recipe.sampling));
    cJSON *assumptions = cJSON_AddArrayToObject(json, "assumptions");
    for (int i = 0; assumptions && i < c->assumption_count; i++)
        cJSON_AddItemToArray(assumptions, cJSON_CreateString(c->assumptions[i]));
    if (assumptions && left_out->s[0])
        cJSON_AddItemToArray(assumptions,
                             cJSON_CreateString(text_format("The export left out cameras: %s.", left_out->s).s));
    cJSON *warnings = cJSON_AddObjectToObject(json, "warnings");
    for (size_t i = 0; warnings && i < p->guard->standing.count; i++)
        cJSON_AddStringToObject(warnings, p->guard->standing.items[i].code, p->guard->standing.items[i].message);
    return json;
}

static bool add_metadata(const policy_parts *p, const export_choices *choices, onnx_builder *b, pirun_error *err)
{
    bytes file;
    const char *encoded = file_read(p->checkpoint.tokenizer, JSON_FILE_LIMIT, &b->memory, &file, err)
                              ? base64_encode(file, &b->memory, err)
                              : NULL;
    if (!encoded || !add_json(b, EXPORT_ABOUT, about(p, choices), err) ||
        !add_json(b, EXPORT_RECIPE, recipe_to_json(&p->checkpoint.recipe, err), err))
        return false;
    onnx_metadata(b, EXPORT_TOKENIZER, encoded);
    return true;
}

/* ---- The whole ---- */

static bool build_graph(policy_parts *p, graph *g, pirun_error *err)
{
    if (!model_build(&p->model, g, err))
        return fail_in(err, "%s", p->checkpoint.folder);
    return graph_optimize_portable(g, &p->options.log, err);
}

static contract choose_contract(const policy_parts *p, const export_choices *choices, const network_plan *network)
{
    contract_sizes sizes = {choices->batch, p->model.padded_tokens, p->model.shape.takes_state, network->cache_rows,
                            network->cache_cols};
    contract c = contract_for(&p->checkpoint.recipe, sizes);
    if (c.ports[IN_ROBOT_STATE].name && choices->leaves_out[IN_ROBOT_STATE])
        log_warning(&p->options.log, "without the input robot_state, the output \"actions\" has deltas, as OpenTau's "
                                     "export does; pirun itself always adds the state");
    for (int i = 0; i < CONTRACT_PORTS; i++)
        if (choices->leaves_out[i])
            c.ports[i] = (onnx_port){0};

    const recipe_limits *limits = &p->checkpoint.recipe.limits;
    if (limits->low.values || limits->high.values || limits->max_step.values)
        log_warning(&p->options.log, "the recipe's limits hold only when pirun runs the export, not in its graph");
    return c;
}

static bool write_graphs(policy_parts *p, const export_choices *choices, const network_plan *network,
                         const char *output, pirun_error *err)
{
    onnx_builder *builders = arena_alloc(&p->memory, SAVE_MAX_FILES, sizeof *builders, err);
    if (!builders)
        return false;
    bool is_split = p->model.single_step;
    int count = is_split ? 2 : 1;
    text step_path = contract_step_path(output);
    const onnx_file files[] = {{&builders[0], output}, {&builders[1], step_path.s}};
    const export_graph parts[] = {is_split ? GRAPH_PREFIX : GRAPH_WHOLE, GRAPH_STEP};

    contract c = choose_contract(p, choices, network);
    for (int i = 0; i < count; i++) {
        builders[i].weight_type = choices->weights;
        onnx_begin(&builders[i]);
        onnx_network(&builders[i], network, &c, parts[i]);
    }
    bool ok = add_metadata(p, choices, &builders[0], err) &&
              onnx_save(files, count, p->options.export_external_data, &p->options.log, err);
    for (int i = 0; i < count; i++)
        arena_free(&builders[i].memory);
    return ok;
}

static bool write_export(policy_parts *p, const char *output, pirun_error *err)
{
    graph g = {0};
    export_choices choices;
    network_plan network;
    bool ok = export_choose(p, &choices, err) && build_graph(p, &g, err) &&
              onnx_plan_network(&p->model, &g, &network, err) && write_graphs(p, &choices, &network, output, err);
    graph_free(&g);
    return ok;
}

/* A step graph that belongs to the export at `output`, which a whole one would leave behind. It is zeroed if there is
 * none. */
static onnx_outline find_earlier_step_graph(policy_parts *p, const char *output)
{
    onnx_outline earlier, step_graph;
    pirun_error unseen;
    text path = contract_step_path(output);
    bool found =
        !p->options.export_split && is_file(path.s) && onnx_outline_read(output, &p->memory, &earlier, &unseen) &&
        onnx_outline_read(path.s, &p->memory, &step_graph, &unseen) && onnx_outlines_pair(&earlier, &step_graph);
    return found ? step_graph : (onnx_outline){0};
}

static void remove_step_graph(const char *output, const onnx_outline *step_graph)
{
    if (!step_graph->pair.data)
        return;
    unlink(contract_step_path(output).s);
    for (int i = 0; i < step_graph->data_file_count; i++)
        unlink(path_join(path_parent(output).s, step_graph->data_files[i].name).s);
}

static bool describe_file(policy_parts *p, const char *path, cJSON *into, pirun_error *err)
{
    onnx_outline outline;
    if (!onnx_outline_read(path, &p->memory, &outline, err))
        return false;
    cJSON_AddStringToObject(into, "output", path);
    onnx_describe(&outline, into);
    return true;
}

static bool summarize(policy_parts *p, const char *output, char **json, pirun_error *err)
{
    cJSON *summary = cJSON_CreateObject();
    cJSON *cameras = cJSON_AddArrayToObject(summary, "cameras");
    for (int i = 0; cameras && i < p->checkpoint.recipe.camera_count; i++)
        cJSON_AddItemToArray(cameras, cJSON_CreateString(p->checkpoint.recipe.cameras[i].name));
    bool ok = describe_file(p, output, summary, err);
    if (ok && p->model.single_step)
        ok = describe_file(p, contract_step_path(output).s, cJSON_AddObjectToObject(summary, "step"), err);
    *json = ok ? json_print(summary, err) : NULL;
    cJSON_Delete(summary);
    return *json != NULL;
}

bool onnx_export(policy_parts *p, const char *output, char **json, pirun_error *err)
{
    if (p->checkpoint.recipe.memory.frames > 0)
        return fail(err, PIRUN_UNSUPPORTED,
                    "this policy has MEM, a memory of past observations, which an ONNX export has no inputs for; run "
                    "the checkpoint itself");
    onnx_outline leftover = find_earlier_step_graph(p, output);
    if (!write_export(p, output, err))
        return false;
    remove_step_graph(output, &leftover);
    return !json || summarize(p, output, json, err);
}
