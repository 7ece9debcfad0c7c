/* Runs the network in ONNX Runtime. */
#include "onnx/runtime/caller.h"
#include "settings/precision.h"

#define EXPORT_AGAIN "export the checkpoint with all inputs, as `pirun export` does by default"

static bool has_rtc_mode(const onnx_runner *r, pirun_rtc_mode mode)
{
    if (mode == PIRUN_RTC_TRAINED)
        return r->recipe->sampling.max_delay > 0 && onnx_can_give(r, IN_PREFIX) && onnx_can_give(r, IN_DELAY);
    return onnx_can_give(r, IN_PREFIX) && onnx_can_give(r, IN_PREFIX_WEIGHTS) && onnx_can_give(r, IN_MAX_GUIDANCE);
}

static bool accepts(const runner *self, const network_inputs *from, pirun_error *err)
{
    const onnx_runner *r = (const onnx_runner *)self;
    int room = (int)r->source->contract.ports[IN_TOKENS].shape.dims[1];
    if (from->token_count > room)
        return fail(err, PIRUN_BAD_REQUEST,
                    "the prompt has %d tokens, but the export has room for %d; shorten the task, or make more "
                    "room with `pirun export --max-tokens N`",
                    from->token_count, room);
    if (from->camera_count < r->recipe->camera_count && !onnx_can_give(r, IN_IMAGE_MASKS))
        return fail(err, PIRUN_BAD_REQUEST,
                    "a camera is missing, but this file or provider takes no image_masks; " EXPORT_AGAIN);
    if (from->delay > 0 && !has_rtc_mode(r, PIRUN_RTC_TRAINED))
        return fail(err, PIRUN_BAD_REQUEST,
                    "this file or provider lacks the inputs for prefix real-time chunking; " EXPORT_AGAIN);
    if (from->guidance > 0 && !has_rtc_mode(r, PIRUN_RTC_GUIDED))
        return fail(err, PIRUN_BAD_REQUEST,
                    "this file or provider lacks the inputs for guided real-time chunking; " EXPORT_AGAIN);
    return true;
}

static void describe(const runner *self, cJSON *into)
{
    const onnx_runner *r = (const onnx_runner *)self;
    const onnx_session *s = &r->sessions[0];
    cJSON_AddStringToObject(into, "family", r->source->family);
    describe_rtc_modes(has_rtc_mode(r, PIRUN_RTC_GUIDED), has_rtc_mode(r, PIRUN_RTC_TRAINED), into);
    cJSON *target = cJSON_AddObjectToObject(into, "device"), *onnx = cJSON_AddObjectToObject(into, "onnx");
    cJSON_AddStringToObject(into, "precision", "f32");
    cJSON_AddStringToObject(onnx, "exporter", r->source->own ? "pirun" : "OpenTau");
    cJSON_AddStringToObject(onnx, "weights", r->source->weights);
    onnx_describe(&r->source->files[0].outline, onnx);
    if (r->source->file_count > 1)
        onnx_describe(&r->source->files[1].outline, cJSON_AddObjectToObject(onnx, "step"));
    cJSON_AddStringToObject(target, "name", r->absence ? "none" : s->used[0]->name);
    if (r->absence) {
        cJSON_AddStringToObject(target, "description", r->absence);
        return;
    }
    text description = text_format("ONNX Runtime %s, %s, %d thread%s", s->api.version.s, s->used[0]->long_name,
                                   s->threads, s->threads == 1 ? "" : "s");
    cJSON_AddStringToObject(target, "description", description.s);
    cJSON_AddStringToObject(onnx, "library", s->api.path.s);
    cJSON *providers = cJSON_AddArrayToObject(onnx, "providers");
    for (int i = 0; providers && i < s->used_count; i++)
        cJSON_AddItemToArray(providers, cJSON_CreateString(s->used[i]->long_name));
}

static bool is_chosen(const char *setting)
{
    return setting && !text_equal(setting, "auto");
}

static bool check_running_settings(const pirun_options *o, pirun_error *err)
{
    precision towers[TOWER_COUNT];
    if (!precision_parse(o->precision, towers, err))
        return false;
    for (int i = 0; i < TOWER_COUNT; i++)
        if (towers[i] != PRECISION_F32 && towers[i] != PRECISION_AUTO)
            return fail(err, PIRUN_BAD_ARGUMENT,
                        "`precision` does not apply to an ONNX model; run the checkpoint, or use a provider's own "
                        "option, such as `provider_option=tensorrt:trt_fp16_enable=1`");
    if (is_chosen(o->device) && (!text_equal(o->device, "cpu") || is_chosen(o->provider)))
        return fail(err, PIRUN_BAD_ARGUMENT, "`device` does not apply to an ONNX model; choose with `provider`");
    const char *ignored = o->compile_mode           ? "`compile_mode`"
                          : o->compile_option_count ? "a compile option"
                          : o->cache_dir            ? "`cache_dir`"
                                                    : NULL;
    if (ignored && o->strict)
        return fail(err, PIRUN_BAD_ARGUMENT, "%s does not apply to an ONNX model; leave it out", ignored);
    if (ignored)
        log_warning(&o->log, "`compile_mode`, `cache_dir` and compile options are ignored for an ONNX model");
    return true;
}

bool check_no_onnx_settings(const pirun_options *o, pirun_error *err)
{
    return !(is_chosen(o->provider) || o->provider_option) ||
           fail(err, PIRUN_BAD_ARGUMENT,
                "`provider` and its options apply only to an ONNX model; choose a checkpoint's device with `device`");
}

static bool open_sessions(onnx_runner *r, policy_parts *policy, pirun_error *err)
{
    const pirun_options *o = &policy->options;
    onnx_settings settings = {
        .library = o->onnxruntime,
        .providers = is_chosen(o->device) ? o->device : o->provider,
        .provider_options = o->provider_option,
        .threads = o->threads,
        .strict = o->strict,
        .plan_only = o->checkpoint.inspecting,
        .log = &o->log,
    };
    for (int i = 0; i < CONTRACT_PORTS; i++)
        settings.optional_inputs = settings.optional_inputs || r->source->contract.ports[i].optional;
    for (int i = 0; i < r->source->file_count; i++) {
        settings.outline = &r->source->files[i].outline;
        if (!onnx_session_open(r->source->files[i].path, &settings, &policy->memory, &r->sessions[i], err))
            return false;
        r->fixes_defaults = r->fixes_defaults || r->sessions[i].fixes_defaults;
    }
    return true;
}

const runner *onnx_runner_open(policy_parts *policy, const onnx_source *source, pirun_error *err)
{
    const pirun_options *o = &policy->options;
    onnx_runner *r = arena_alloc(&policy->memory, 1, sizeof *r, err);
    if (!r || !check_running_settings(o, err))
        return NULL;
    int batch_limit = source->batch == ONNX_ANY ? options_max_batch(o) : source->batch;
    if (source->batch != ONNX_ANY && source->batch != options_max_batch(o))
        log_info(&o->log, "the export always runs a batch of %d, though `max_batch` is %d", source->batch,
                 options_max_batch(o));
    *r = (onnx_runner){
        .base = {batch_limit, .open_session = onnx_caller_open, .accepts = accepts, .run = onnx_caller_run,
                 .describe = describe},
        .source = source,
        .recipe = &policy->checkpoint.recipe,
    };
    if (open_sessions(r, policy, err))
        return &r->base;
    if (o->checkpoint.inspecting && err->code == PIRUN_NOT_FOUND && !r->sessions[0].environment)
        r->absence = arena_format(&policy->memory, err, "%s", err->message);
    return r->absence ? &r->base : NULL;
}
