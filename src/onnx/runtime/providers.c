#include "onnx/runtime/providers.h"

#include "base/numbers.h"

#include <strings.h>

/* TensorRT spends minutes on an engine at each start unless it is given a cache, so it must be asked for. Core ML's
 * older model format would compute in float16. */
const provider PROVIDERS[] = {
    {"tensorrt", "TensorrtExecutionProvider", .kind = ORT_TENSORRT},
    {"nvtensorrtrtx", "NvTensorRTRTXExecutionProvider", "NvTensorRtRtx"},
    {"cuda", "CUDAExecutionProvider", .kind = ORT_CUDA, .automatic = true, .by_node = true},
    {"migraphx", "MIGraphXExecutionProvider", "MIGraphX", .automatic = true},
    {"rocm", "ROCMExecutionProvider", .kind = ORT_ROCM, .automatic = true, .by_node = true},
    {"openvino", "OpenVINOExecutionProvider", "OpenVINO", .automatic = true},
    {"coreml", "CoreMLExecutionProvider", "CoreML", .automatic = true, "ModelFormat", "MLProgram"},
    {"dml", "DmlExecutionProvider", "DML"},
    {"qnn", "QNNExecutionProvider", "QNN"},
    {"vitisai", "VitisAIExecutionProvider", "VitisAI"},
    {"webgpu", "WebGpuExecutionProvider", "WebGPU"},
    {"xnnpack", "XnnpackExecutionProvider", "XNNPACK"},
    {"cpu", "CPUExecutionProvider", .automatic = true, .by_node = true},
};
const provider *const CPU_PROVIDER = &PROVIDERS[COUNT_OF(PROVIDERS) - 1];

/* A recorded graph replays on the device addresses of its first run, and would not see later observations. */
static const char *const REPLAY_OPTIONS[] = {"enable_cuda_graph", "trt_cuda_graph_enable", "enable_hip_graph",
                                             "enableGraphCapture", NULL};

static const provider *find_provider(const char *name, pirun_error *err)
{
    text known = {""};
    for (const provider *p = PROVIDERS; p <= CPU_PROVIDER; p++) {
        if (strcasecmp(name, p->name) == 0 || strcasecmp(name, p->long_name) == 0)
            return p;
        text_list(&known, p->name);
    }
    error_set(err, PIRUN_BAD_ARGUMENT, "there is no provider \"%s\"; choose from auto, %s", name, known.s);
    return NULL;
}

static provider_choice *find_choice(provider_list *list, const provider *p)
{
    for (int i = 0; i < list->count; i++)
        if (list->items[i].provider == p)
            return &list->items[i];
    return NULL;
}

static void add_choice(provider_list *list, const provider *p)
{
    if (!find_choice(list, p))
        list->items[list->count++] = (provider_choice){p, {p->default_key}, {p->default_setting}, !!p->default_key};
}

static bool parse_names(char *names, provider_list *list, pirun_error *err)
{
    char *rest = NULL;
    for (const char *name = strtok_r(names, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
        const provider *p = find_provider(name, err);
        if (!p)
            return false;
        if (p != CPU_PROVIDER && find_choice(list, CPU_PROVIDER))
            return fail(err, PIRUN_BAD_ARGUMENT, "the provider %s comes after cpu, which takes all; put cpu last",
                        name);
        add_choice(list, p);
    }
    return list->count > 0 || fail(err, PIRUN_BAD_ARGUMENT, "`provider` is empty; give a name, such as cuda or cpu");
}

static bool set_option(provider_choice *choice, const char *key, const char *value, pirun_error *err)
{
    bool on = true;
    if (choice->provider == CPU_PROVIDER)
        return fail(err, PIRUN_BAD_ARGUMENT, "the cpu provider takes no options, so %s would do nothing", key);
    if (text_find(REPLAY_OPTIONS, key) >= 0 && (!text_to_bool(value, &on) || on))
        return fail(err, PIRUN_BAD_ARGUMENT, "%s needs inputs at fixed device addresses, which pirun lacks", key);
    int at = 0;
    while (at < choice->option_count && !text_equal(choice->keys[at], key))
        at++;
    if (at == MAX_PROVIDER_OPTIONS)
        return fail(err, PIRUN_BAD_ARGUMENT, "a provider takes at most %d options", MAX_PROVIDER_OPTIONS);
    choice->option_count += at == choice->option_count;
    choice->keys[at] = key;
    choice->values[at] = value;
    return true;
}

static bool parse_option(char *line, provider_list *list, pirun_error *err)
{
    char *equals = strchr(line, '=');
    if (!equals || equals == line || equals[-1] == ':')
        return fail(err, PIRUN_BAD_ARGUMENT, "`provider_option` takes [PROVIDER:]KEY=VALUE, not \"%s\"", line);
    *equals = '\0';
    char *colon = strchr(line, ':');
    if (!colon && (list->automatic || (list->count > 1 && list->items[1].provider != CPU_PROVIDER)))
        return fail(err, PIRUN_BAD_ARGUMENT, "say which provider takes the option %s, as in cuda:%s=%s", line, line,
                    equals + 1);
    if (!colon)
        return set_option(&list->items[0], line, equals + 1, err);
    *colon = '\0';
    const provider *p = find_provider(line, err);
    provider_choice *choice = find_choice(list, p);
    if (p && !choice)
        return fail(err, PIRUN_BAD_ARGUMENT, "there is an option for %s, but `provider` does not name it", p->name);
    return p && set_option(choice, colon + 1, equals + 1, err);
}

bool providers_parse(const char *names, const char *options, arena *memory, provider_list *list, pirun_error *err)
{
    *list = (provider_list){.automatic = !names || strcasecmp(names, "auto") == 0};
    for (const provider *p = PROVIDERS; list->automatic && p <= CPU_PROVIDER; p++)
        if (p->automatic)
            add_choice(list, p);
    char *words = arena_format(memory, err, "%s", names ? names : "");
    char *lines = arena_format(memory, err, "%s", options ? options : ""), *rest = NULL;
    if (!words || !lines || (!list->automatic && !parse_names(words, list, err)))
        return false;
    for (char *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        if (!parse_option(line, list, err))
            return false;
    return true;
}

void providers_skip_past(provider_list *list, const provider *p)
{
    const provider_choice *next = find_choice(list, p) + 1;
    list->count -= (int)(next - list->items);
    memmove(list->items, next, (size_t)list->count * sizeof *next);
}

bool provider_check_built(const ort_api *api, const provider *p, pirun_error *err)
{
    char **names;
    int count;
    if (!ort_ok(api, api->list_providers(&names, &count), PIRUN_DEVICE_ERROR, err))
        return false;
    bool found = false;
    text built = {""};
    for (int i = 0; i < count; i++) {
        found = found || text_equal(names[i], p->long_name);
        text_list(&built, names[i]);
    }
    return ort_ok(api, api->release_provider_list(names, count), PIRUN_DEVICE_ERROR, err) &&
           (found || fail(err, PIRUN_NOT_FOUND, "this build of ONNX Runtime (%s) has only %s", api->path.s, built.s));
}

bool provider_append(const ort_api *api, const provider_choice *choice, ort_options *options, pirun_error *err)
{
    const provider *p = choice->provider;
    size_t count = (size_t)choice->option_count;
    if (p->by_name)
        return ort_ok(api, api->append_provider(options, p->by_name, choice->keys, choice->values, count),
                      PIRUN_UNSUPPORTED, err);
    const ort_provider_calls *calls = &api->providers[p->kind];
    void *settings = NULL;
    bool ok = ort_ok(api, calls->create(&settings), PIRUN_UNSUPPORTED, err) &&
              ort_ok(api, calls->update(settings, choice->keys, choice->values, count), PIRUN_UNSUPPORTED, err) &&
              ort_ok(api, calls->append(options, settings), PIRUN_UNSUPPORTED, err);
    if (settings)
        calls->release(settings);
    return ok;
}
