#include "onnx/export/export.h"

#include "formats/base64.h"
#include "onnx/export/network.h"
#include "onnx/export/save.h"
#include "onnx/outline.h"

#include <stdlib.h>

/* ---- What goes in. Shapes are fixed, so an absent camera or an unused token costs as much as a real one. ---- */

static bool name_cameras(const recipe *r, const char *names, bool *wanted, pirun_error *err)
{
    text list = text_format("%s", names), known = {""};
    for (int slot = 0; slot < r->camera_count; slot++)
        text_list(&known, r->cameras[slot].name);
    if (!names[strspn(names, ",")])
        return fail(err, PIRUN_BAD_ARGUMENT, "`export_cameras` is empty; the policy needs at least one camera");
    char *rest = NULL;
    for (const char *key = strtok_r(list.s, ",", &rest); key; key = strtok_r(NULL, ",", &rest)) {
        int slot = 0;
        key += strspn(key, " ");
        while (slot < r->camera_count && !recipe_key_matches(r->cameras[slot].name, r->cameras[slot].aliases, key))
            slot++;
        if (slot == r->camera_count)
            return fail(err, PIRUN_BAD_ARGUMENT, "there is no camera \"%s\"; give all, or some of %s", key, known.s);
        wanted[slot] = true;
    }
    return true;
}

/* Leaving a slot out gives the same actions as masking it. */
static bool choose_cameras(policy_parts *p, text *left_out, pirun_error *err)
{
    recipe *r = &p->checkpoint.recipe;
    const char *names = p->options.export_cameras;
    bool wanted[RECIPE_MAX_CAMERAS] = {false}, all = names && text_equal(names, "all"), only_spares = true;
    if (names && !all && !name_cameras(r, names, wanted, err))
        return false;
    for (int slot = 0; slot < r->camera_count; slot++)
        only_spares = only_spares && r->cameras[slot].spare;
    int kept = 0;
    for (int slot = 0; slot < r->camera_count; slot++) {
        recipe_camera camera = r->cameras[slot];
        if (all || wanted[slot] || (!names && (!camera.spare || camera.required || only_spares))) {
            r->cameras[kept++] = camera;
            continue;
        }
        if (camera.required)
            return fail(err, PIRUN_BAD_ARGUMENT, "`export_cameras` leaves out %s, which the policy requires",
                        camera.name);
        text_list(left_out, camera.name);
        text doubt = text_format("camera %s is left out, although the policy was trained with it", camera.name);
        if (camera.spare)
            log_info(&p->options.log,
                     "camera %s is left out, as it was empty in training; `export_cameras=all` keeps it", camera.name);
        else if (!guard_refuse_policy(p->guard, CHECK_MISSING_CAMERA, doubt.s, err))
            return false;
    }
    r->camera_count = kept;
    return true;
}

static bool name_rtc_modes(const char *names, bool *guided, bool *trained, pirun_error *err)
{
    bool all = text_find((const char *const[]){"all", NULL}, names) == 0;
    int mode = PIRUN_RTC_GUIDED + text_find(RTC_MODE_NAMES, names);
    *guided = all || mode == PIRUN_RTC_GUIDED;
    *trained = all || mode == PIRUN_RTC_TRAINED;
    return *guided || *trained ||
           fail(err, PIRUN_BAD_ARGUMENT, "`export_rtc_mode` takes guided, trained or all, not \"%s\"", names);
}

/* Guidance takes two more inputs. Where every input must be given, the default leaves out an unused mode's. */
static bool choose_rtc_modes(policy_parts *p, bool *guided, pirun_error *err)
{
    recipe_sampling *sampling = &p->checkpoint.recipe.sampling;
    const char *names = p->options.export_rtc_mode;
    bool trained = true;
    *guided = sampling->rtc_mode == PIRUN_RTC_GUIDED || !p->options.export_require_inputs;
    if (names && !name_rtc_modes(names, guided, &trained, err))
        return false;
    if (!*guided && sampling->max_delay == 0)
        return fail(err, PIRUN_BAD_ARGUMENT,
                    "`export_rtc_mode` is trained, but this policy was not trained with an action prefix; use guided");
    if (!*guided && !names)
        log_info(&p->options.log,
                 "the inputs for guided real-time chunking are left out; `export_rtc_mode=all` keeps them");
    if (!*guided)
        sampling->rtc_mode = PIRUN_RTC_TRAINED;
    if (!trained) {
        sampling->rtc_mode = PIRUN_RTC_GUIDED;
        sampling->max_delay = 0;
    }
    return true;
}

static bool build_graph(policy_parts *p, graph *g, pirun_error *err)
{
    int most = p->checkpoint.recipe.prompt.max_tokens, tokens = p->options.export_max_tokens;
    if (tokens > most)
        return fail(err, PIRUN_BAD_ARGUMENT, "`export_max_tokens` is %d, but the policy's prompts end at %d", tokens,
                    most);
    p->model.padded_tokens = tokens ? tokens : most;
    if (!model_build(&p->model, g, err))
        return fail_in(err, "%s", p->checkpoint.folder);
    return graph_optimize_portable(g, &p->options.log, err);
}

static contract choose_contract(const policy_parts *p, bool guided)
{
    contract c = contract_for(&p->checkpoint.recipe, p->model.padded_tokens, p->model.shape.takes_state);
    if (!guided)
        c.ports[IN_PREFIX_WEIGHTS] = c.ports[IN_MAX_GUIDANCE] = (onnx_port){0};
    /* Code written for OpenTau's exports gives no state, and adds it to the deltas itself. */
    onnx_port *origin = &c.ports[IN_ROBOT_STATE];
    origin->optional = p->checkpoint.has_own_exporter;
    for (int i = 0; p->options.export_require_inputs && i < CONTRACT_PORTS; i++)
        c.ports[i].optional = false;
    const recipe_limits *limits = &p->checkpoint.recipe.limits;
    if (limits->low.values || limits->high.values || limits->max_step.values)
        log_warning(&p->options.log, "the recipe's limits hold only when pirun runs the export, not in its graph");
    if (origin->name && origin->optional)
        log_warning(&p->options.log, "unless the input robot_state is given, the output \"actions\" has deltas, as "
                                     "OpenTau's export does; pirun itself always adds the state");
    return c;
}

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

static cJSON *about(const policy_parts *p, const text *left_out)
{
    const checkpoint *c = &p->checkpoint;
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "format", EXPORT_FORMAT);
    cJSON_AddStringToObject(json, "family", p->model.shape.name);
    cJSON_AddStringToObject(json, "framework", c->framework);
    cJSON_AddNumberToObject(json, "vocabulary", p->model.shape.vocabulary);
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

static bool add_metadata(const policy_parts *p, const text *left_out, onnx_builder *b, pirun_error *err)
{
    bytes file;
    const char *encoded = file_read(p->checkpoint.tokenizer, JSON_FILE_LIMIT, &b->memory, &file, err)
                              ? base64_encode(file, &b->memory, err)
                              : NULL;
    if (!encoded || !add_json(b, EXPORT_ABOUT, about(p, left_out), err) ||
        !add_json(b, EXPORT_RECIPE, recipe_to_json(&p->checkpoint.recipe, err), err))
        return false;
    onnx_metadata(b, EXPORT_TOKENIZER, encoded);
    return true;
}

/* ---- The whole ---- */

static bool write_export(policy_parts *p, const char *output, pirun_error *err)
{
    graph g = {0};
    text left_out = {""};
    onnx_builder *b = arena_alloc(&p->memory, 1, sizeof *b, err);
    if (!b)
        return false;
    bool guided;
    bool ok = choose_cameras(p, &left_out, err) && choose_rtc_modes(p, &guided, err) && build_graph(p, &g, err);
    if (ok) {
        contract c = choose_contract(p, guided);
        onnx_begin(b);
        onnx_network(b, &p->model, &g, &c);
        ok = add_metadata(p, &left_out, b, err) &&
             onnx_save(b, output, p->options.export_external_data, &p->options.log, err);
    }
    arena_free(&b->memory);
    graph_free(&g);
    return ok;
}

static bool summarize(policy_parts *p, const char *output, char **json, pirun_error *err)
{
    onnx_outline outline;
    if (!onnx_outline_read(output, &p->memory, &outline, err))
        return false;
    cJSON *summary = cJSON_CreateObject();
    cJSON_AddStringToObject(summary, "output", output);
    cJSON *cameras = cJSON_AddArrayToObject(summary, "cameras");
    for (int i = 0; cameras && i < p->checkpoint.recipe.camera_count; i++)
        cJSON_AddItemToArray(cameras, cJSON_CreateString(p->checkpoint.recipe.cameras[i].name));
    onnx_describe(&outline, summary);
    *json = json_print_and_delete(summary, err);
    return *json != NULL;
}

bool onnx_export(policy_parts *p, const char *output, char **json, pirun_error *err)
{
    if (p->checkpoint.recipe.memory.frames > 0)
        return fail(err, PIRUN_UNSUPPORTED,
                    "this policy has MEM, a memory of past observations, which an ONNX export has no inputs for; run "
                    "the checkpoint itself");
    return write_export(p, output, err) && (!json || summarize(p, output, json, err));
}
