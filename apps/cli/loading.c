#include "cli/loading.h"

#include "base/platform.h"
#include "cli/console.h"
#include "cli/flag_names.h"
#include "formats/json.h"
#include "hub/fetch.h"

const flag_group loading_flags = {
    "Loading",
    (const flag[]){
        {"tokenizer", "PATH", "tokenizer.model or tokenizer.json, if the checkpoint and the caches lack it"},
        {"backbone", "PATH", "a folder or Hub name with the config and tokenizer of a SmolVLA's backbone"},
        {"preset", "NAME", "the openpi config that the checkpoint was trained with, such as pi05_libero"},
        {"recipe", "FILE", "a description of the robot that overrides the checkpoint's; see `inspect --write-recipe`"},
        {"steps", "N", "flow steps for each chunk, in place of the checkpoint's number"},
        {"base", "PATH", "the checkpoint under a LoRA adapter, or the one that OpenTau exported"},
        {"statistics", "PATH", "take the normalisation statistics from this file or folder"},
        {"statistics-set", "NAME", "which of several sets of statistics, by name or number"},
        {"raw", NULL, "run without statistics, in the network's own units"},
        {"preprocessing", "VERSION", "0.4 to 0.7: the LeRobot version whose preprocessing the policy learnt"},
        {"prompt-template", "VERSION", "the OpenTau version whose prompt the policy learnt"},
        {"padding-bin", "N", "the bin that pads the state in an OpenTau prompt"},
        {"ignore-tensors", "MODULE,...", "leave out these modules of the weights, which only training used"},
        {"default-prompt", "TEXT", "the task of a request that has none"},
        {"allow", "CHECK,...", "only warn of these, which the guard would refuse; or all. A refusal names its check"},
        {0},
    },
};

const flag_group running_flags = {
    "Running",
    (const flag[]){
        {"device", "NAME", "auto (the default), cpu, or another that `pirun devices` lists"},
        {"compile-mode", "MODE", "none, default, reduce-overhead, max-autotune or max-autotune-no-cudagraphs"},
        {"option", "NAME=VALUE", "a compile option, as listed by `inspect`; may be repeated"},
        {"precision", "NAME",
         "auto, f32, bf16, int16 or int8, or by tower as in int8,expert=int16; default $PIRUN_PRECISION, else auto"},
        {"provider", "NAME[,NAME]",
         "for an ONNX model: auto (the default), cpu, cuda, tensorrt, openvino, coreml, ..."},
        {"provider-option", "[NAME:]KEY=VALUE", "an option of that provider; may be repeated"},
        {"onnxruntime", "PATH", "ONNX Runtime's library, or the Python environment that has it"},
        {"threads", "N", "CPU threads (default: one for each fast core that it may use)"},
        {"strict", NULL, "fail instead of falling back"},
        {"cache-dir", "DIR", "where tuning results, built kernels and packed weights are kept"},
        {0},
    },
};

/* Only for the commands that run batches, or that show their memory. */
const flag_group batch_flags = {
    "Batches",
    (const flag[]){
        {"max-batch", "N", "the most requests that run together (default: 1); working memory grows with it"},
        {0},
    },
};

static bool group_has(const flag_group *group, const flag *wanted)
{
    for (const flag *f = group->flags; f->name; f++)
        if (f == wanted)
            return true;
    return false;
}

bool flag_is_setting(const flag *f)
{
    return group_has(&loading_flags, f) || group_has(&running_flags, f) || group_has(&batch_flags, f);
}

static bool set_compile_option(pirun_options *options, const char *pair, pirun_error *err)
{
    text name;
    const char *value = split_pair(pair, &name);
    if (!name.s[0])
        return fail(err, PIRUN_BAD_ARGUMENT, "--option takes NAME=VALUE, not '%s'", pair);
    return pirun_options_set_compile_option(options, name.s, value, err) == PIRUN_OK;
}

static bool apply_flag(pirun_options *options, const argument *item, pirun_error *err)
{
    if (text_equal(item->flag->name, "option"))
        return set_compile_option(options, item->value, err);
    text setting = text_format("%s", item->flag->name);
    for (char *at = setting.s; (at = strchr(at, '-'));)
        *at = '_';
    return pirun_options_set(options, setting.s, item->value, err) == PIRUN_OK;
}

static void release_options(void *options)
{
    pirun_options_free(options);
}

pirun_options *options_from_flags(const arguments *args, arena *memory, pirun_error *err)
{
    pirun_options *options = pirun_options_new();
    bool ok = (options || fail_no_memory(err)) && arena_defer(memory, release_options, options, err);
    for (int i = 0; ok && i < args->count; i++)
        if (flag_is_setting(args->items[i].flag))
            ok = apply_flag(options, &args->items[i], err);
    if (!ok)
        return NULL;
    pirun_options_set_logger(options, console.log, NULL);
    pirun_options_set_progress(options, console.progress, NULL);
    pirun_options_set_fetcher(options, hub_fetch, NULL);
    return options;
}

static void name_flags_in_string(const cJSON *value)
{
    if (cJSON_IsString(value))
        name_flags(value->valuestring);
}

/* Only the library's own sentences are rewritten. The other strings, such as prompts and paths, are the user's. */
static const cJSON *parse_library_json(const char *json, arena *memory, pirun_error *err)
{
    const cJSON *root = json_parse((bytes){json, strlen(json)}, memory, err), *item;
    const cJSON *assumptions = json_field(root, "assumptions");
    const cJSON *placement = json_field(root, "placement");
    const cJSON *unavailable = json_field(root, "unavailable");
    cJSON_ArrayForEach (item, assumptions)
        name_flags_in_string(item);
    cJSON_ArrayForEach (item, placement)
        name_flags_in_string(json_field(item, "reason"));
    cJSON_ArrayForEach (item, unavailable)
        name_flags_in_string(json_field(item, "reason"));
    return root;
}

static void release_policy(void *policy)
{
    pirun_policy_close(policy);
}

static void release_context(void *context)
{
    pirun_context_close(context);
}

bool policy_load(const char *model, const pirun_options *options, arena *memory, loaded_policy *loaded,
                 pirun_error *err)
{
    double start = platform_seconds();
    bool ok = pirun_policy_open(model, options, &loaded->policy, err) == PIRUN_OK &&
              arena_defer(memory, release_policy, loaded->policy, err) &&
              pirun_context_open(loaded->policy, &loaded->context, err) == PIRUN_OK &&
              arena_defer(memory, release_context, loaded->context, err);
    console_clear_progress();
    if (!ok)
        return false;
    loaded->load_ms = 1e3 * (platform_seconds() - start);
    loaded->horizon = pirun_policy_horizon(loaded->policy);
    loaded->action_width = pirun_policy_action_width(loaded->policy);
    loaded->actions = arena_alloc(memory, policy_chunk_floats(loaded), sizeof(float), err);
    loaded->description = parse_library_json(pirun_policy_describe(loaded->policy), memory, err);
    return loaded->actions && loaded->description;
}

bool policy_run(const loaded_policy *loaded, const pirun_request *request, pirun_error *err)
{
    return pirun_infer(loaded->context, request, loaded->actions, policy_chunk_floats(loaded), err) == PIRUN_OK;
}

const cJSON *adopt_json(char *json, arena *memory, pirun_error *err)
{
    const cJSON *value = parse_library_json(json, memory, err);
    pirun_free(json);
    return value;
}
