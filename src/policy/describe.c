/* The JSON that tells people and programs about a policy, and about the devices. */
#include "compiler/select.h"
#include "policy/policy.h"

#include <inttypes.h>

char *policy_describe(const pirun_policy *policy, pirun_error *err)
{
    const checkpoint *c = &policy->parts.checkpoint;
    cJSON *recipe_json = recipe_to_json(&c->recipe, err), *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "model", c->folder);
    cJSON_AddStringToObject(json, "framework", c->framework);
    cJSON_AddItemToObject(json, "tokenizer", c->tokenizer ? cJSON_CreateString(c->tokenizer) : cJSON_CreateNull());
    policy->runner->describe(policy->runner, json);
    if (policy->fingerprint)
        cJSON_AddStringToObject(json, "fingerprint", text_format("%016" PRIx64, policy->fingerprint).s);
    cJSON_AddNumberToObject(json, "own_steps", c->own_steps ? c->own_steps : c->recipe.sampling.steps);
    cJSON_AddNumberToObject(json, "max_batch", pirun_policy_max_batch(policy));
    cJSON *allowed = cJSON_AddArrayToObject(json, "allow");
    for (int kind = 0; allowed && kind < CHECK_ALLOWABLE_COUNT; kind++)
        if (policy->parts.options.allowed >> kind & 1)
            cJSON_AddItemToArray(allowed, cJSON_CreateString(CHECK_CODES[kind]));
    cJSON *assumptions = cJSON_AddArrayToObject(json, "assumptions");
    for (int i = 0; i < c->assumption_count; i++)
        cJSON_AddItemToArray(assumptions, cJSON_CreateString(c->assumptions[i]));
    if (cJSON_AddItemToObject(json, "recipe", recipe_json))
        return json_print_and_delete(json, err);
    cJSON_Delete(recipe_json);
    cJSON_Delete(json);
    return json_print_and_delete(NULL, err);
}

recipe *recipe_from_description(const cJSON *description, arena *memory, pirun_error *err)
{
    recipe defaults = recipe_defaults();
    recipe *r = arena_copy(memory, &defaults, 1, sizeof defaults, err);
    return r && recipe_update(r, description, memory, err) && recipe_check(r, err) ? r : NULL;
}

static void describe_device(const device_info *info, cJSON *into)
{
    cJSON_AddStringToObject(into, "name", info->name);
    cJSON_AddStringToObject(into, "description", info->description);
    cJSON_AddStringToObject(into, "kind", info->is_gpu ? "gpu" : "cpu");
    cJSON_AddStringToObject(into, "vendor", info->vendor);
    cJSON_AddStringToObject(into, "driver", info->driver);
    cJSON_AddNumberToObject(into, "memory_bytes", (double)info->memory);
    cJSON *capabilities = cJSON_AddArrayToObject(into, "capabilities");
    for (int p = 0; p < PRECISION_COUNT; p++)
        if (p == PRECISION_F32 || info->linear_precisions >> p & 1)
            cJSON_AddItemToArray(capabilities, cJSON_CreateString(PRECISION_NAMES[p]));
    if (info->replays)
        cJSON_AddItemToArray(capabilities, cJSON_CreateString("replay"));
    for (const char *at = info->capabilities; *at; at += strspn(at, ", ")) {
        size_t length = strcspn(at, ",");
        cJSON_AddItemToArray(capabilities, cJSON_CreateString(text_format("%.*s", (int)length, at).s));
        at += length;
    }
}

static cJSON *describe_devices(const device_list *list)
{
    cJSON *json = cJSON_CreateObject();
    cJSON *devices = cJSON_AddArrayToObject(json, "devices"),
          *unavailable = cJSON_AddArrayToObject(json, "unavailable");
    for (int i = 0; i < list->count; i++)
        describe_device(&list->devices[i], json_add_object_to_array(devices));
    for (int i = 0; i < list->missing_count; i++) {
        cJSON *line = json_add_object_to_array(unavailable);
        cJSON_AddStringToObject(line, "backend", list->missing[i].backend->name);
        cJSON_AddStringToObject(line, "reason", list->missing[i].why.message);
    }
    return json;
}

pirun_status pirun_list_devices(char **json, pirun_error *error)
{
    pirun_error err;
    if (!json)
        return report_status(fail(&err, PIRUN_BAD_ARGUMENT, "there is nowhere to put the JSON"), &err, error);
    arena memory = {0};
    device_list list;
    *json = devices_list(BACKENDS, &memory, &list, &err) ? json_print_and_delete(describe_devices(&list), &err) : NULL;
    arena_free(&memory);
    return report_status(*json != NULL, &err, error);
}
