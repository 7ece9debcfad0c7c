/* Runs the network in ONNX Runtime. */
#include "onnx/runtime/runtime.h"
#include "onnx/runtime/session.h"
#include "process/normalize.h"
#include "settings/precision.h"

#define EXPORT_AGAIN "export the checkpoint with `pirun export --require-inputs`"

_Static_assert((int)CONTRACT_PORTS <= (int)ONNX_MAX_BOUND, "every port can be bound");

typedef struct {
    runner base;
    const onnx_source *source;
    const recipe *recipe;
    onnx_session session;
    const char *absence; /* why an inspection found no ONNX Runtime; else NULL */
} onnx_runner;

typedef struct {
    const onnx_runner *runner;
    onnx_bindings bound;
    void *buffers[CONTRACT_PORTS]; /* NULL for those that cannot be given */
    float *chunk;
} onnx_caller;

static size_t port_bytes(const onnx_caller *c, contract_port which)
{
    const onnx_port *port = &c->runner->source->contract.ports[which];
    return onnx_bytes(port->type, port->shape);
}

static bool can_give(const onnx_runner *r, contract_port which)
{
    const onnx_port *port = &r->source->contract.ports[which];
    return port->name && !(port->optional && r->session.fixes_defaults);
}

static bool has_rtc_mode(const onnx_runner *r, pirun_rtc_mode mode)
{
    if (mode == PIRUN_RTC_TRAINED)
        return r->recipe->sampling.max_delay > 0 && can_give(r, IN_PREFIX) && can_give(r, IN_DELAY);
    return can_give(r, IN_PREFIX) && can_give(r, IN_PREFIX_WEIGHTS) && can_give(r, IN_MAX_GUIDANCE);
}

static void *open_caller(const runner *self, arena *memory, pirun_error *err)
{
    const onnx_runner *r = (const onnx_runner *)self;
    onnx_caller *c = arena_copy(memory, &(onnx_caller){.runner = r}, 1, sizeof *c, err);
    int output = r->source->own ? OUT_NORMALIZED : OUT_ACTIONS;
    for (int i = 0; c && i < CONTRACT_PORTS; i++) {
        const onnx_port *port = &r->source->contract.ports[i];
        if (!can_give(r, i) || (i >= OUT_ACTIONS && i != output))
            continue;
        c->buffers[i] = onnx_bind(&r->session, port, memory, &c->bound, err);
        if (!c->buffers[i])
            return NULL;
    }
    if (c)
        c->chunk = r->source->own ? c->buffers[output] : arena_alloc(memory, port_bytes(c, IN_NOISE), 1, err);
    return c && c->chunk ? c : NULL;
}

static void feed(onnx_caller *c, contract_port which, const void *values)
{
    if (c->buffers[which])
        memcpy(c->buffers[which], values, port_bytes(c, which));
}

static bool feed_tokens(onnx_caller *c, const network_inputs *from, pirun_error *err)
{
    int64_t *ids = c->buffers[IN_TOKENS];
    bool *real = c->buffers[IN_TOKEN_MASKS];
    int room = (int)port_bytes(c, IN_TOKEN_MASKS);
    if (from->token_count > room)
        return fail(err, PIRUN_BAD_REQUEST,
                    "the prompt has %d tokens, but the export has room for %d; shorten the task, or make more "
                    "room with `pirun export --max-tokens N`",
                    from->token_count, room);
    for (int i = 0; i < room; i++) {
        real[i] = i < from->token_count;
        ids[i] = real[i] ? from->tokens[i] : 0;
    }
    return true;
}

static bool feed_images(onnx_caller *c, const network_inputs *from, pirun_error *err)
{
    int cameras = c->runner->recipe->camera_count;
    if (from->camera_count < cameras && !c->buffers[IN_IMAGE_MASKS])
        return fail(err, PIRUN_BAD_REQUEST,
                    "a camera is missing, but this file or provider takes no image_masks; " EXPORT_AGAIN);
    bool present[RECIPE_MAX_CAMERAS] = {false};
    size_t count = port_bytes(c, IN_IMAGE) / sizeof(float);
    for (int i = 0; i < from->camera_count; i++) {
        float *into = c->buffers[IN_IMAGE + from->camera_slots[i]];
        for (size_t at = 0; at < count; at++)
            into[at] = (from->pixels[(size_t)i * count + at] + 1) / 2;
        present[from->camera_slots[i]] = true;
    }
    for (int slot = 0; slot < cameras; slot++)
        if (!present[slot])
            memset(c->buffers[IN_IMAGE + slot], 0, count * sizeof(float));
    feed(c, IN_IMAGE_MASKS, present);
    return true;
}

static bool feed_chunking(onnx_caller *c, const network_inputs *from, pirun_error *err)
{
    if (from->delay > 0 && !has_rtc_mode(c->runner, PIRUN_RTC_TRAINED))
        return fail(err, PIRUN_BAD_REQUEST,
                    "this file or provider lacks the inputs for prefix real-time chunking; " EXPORT_AGAIN);
    if (from->guidance > 0 && !has_rtc_mode(c->runner, PIRUN_RTC_GUIDED))
        return fail(err, PIRUN_BAD_REQUEST,
                    "this file or provider lacks the inputs for guided real-time chunking; export the checkpoint "
                    "with `pirun export --require-inputs --rtc-mode all`");
    feed(c, IN_PREFIX, from->previous);
    feed(c, IN_DELAY, &(int64_t){from->delay});
    feed(c, IN_PREFIX_WEIGHTS, from->pull);
    feed(c, IN_MAX_GUIDANCE, &from->guidance);
    return true;
}

/* OpenTau's exports unnormalise, and leave deltas to the caller. Undoing the first lets the usual finish do both. */
static void renormalize(onnx_caller *c)
{
    const recipe_actions *shape = &c->runner->recipe->actions;
    const float *actions = c->buffers[OUT_ACTIONS];
    for (int row = 0; row < shape->horizon; row++)
        for (int i = 0; i < shape->width; i++)
            c->chunk[row * shape->padded_width + i] = (float)normalize(&shape->normalization, true, i, *actions++);
}

/* robot_state stays zero, since only `actions` depends on it, and finishing starts from the normalised chunk. */
static const float *run(void *caller, const network_inputs *const *batch, int count, stage_times *times,
                        pirun_error *err)
{
    (void)count;
    (void)times;
    const network_inputs *inputs = batch[0];
    onnx_caller *c = caller;
    feed(c, IN_NOISE, inputs->noise);
    feed(c, IN_STATE, inputs->state);
    if (!feed_tokens(c, inputs, err) || !feed_images(c, inputs, err) || !feed_chunking(c, inputs, err) ||
        !onnx_session_run(&c->runner->session, &c->bound, err))
        return NULL;
    if (!c->runner->source->own)
        renormalize(c);
    return c->chunk;
}

static void describe(const runner *self, cJSON *into)
{
    const onnx_runner *r = (const onnx_runner *)self;
    const onnx_session *s = &r->session;
    cJSON_AddStringToObject(into, "family", r->source->family);
    describe_rtc_modes(has_rtc_mode(r, PIRUN_RTC_GUIDED), has_rtc_mode(r, PIRUN_RTC_TRAINED), into);
    cJSON *target = cJSON_AddObjectToObject(into, "device"), *onnx = cJSON_AddObjectToObject(into, "onnx");
    cJSON_AddStringToObject(into, "precision", "f32");
    cJSON_AddStringToObject(onnx, "exporter", r->source->own ? "pirun" : "OpenTau");
    onnx_describe(&r->source->outline, onnx);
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

const runner *onnx_runner_open(policy_parts *policy, const onnx_source *source, pirun_error *err)
{
    const pirun_options *o = &policy->options;
    onnx_settings settings = {
        .library = o->onnxruntime,
        .providers = is_chosen(o->device) ? o->device : o->provider,
        .provider_options = o->provider_option,
        .threads = o->threads,
        .strict = o->strict,
        .plan_only = o->checkpoint.inspecting,
        .outline = &source->outline,
        .log = &o->log,
    };
    for (int i = 0; i < CONTRACT_PORTS; i++)
        settings.optional_inputs = settings.optional_inputs || source->contract.ports[i].optional;
    onnx_runner *r = arena_alloc(&policy->memory, 1, sizeof *r, err);
    if (!r || !check_running_settings(o, err))
        return NULL;
    *r = (onnx_runner){
        /* An export's shapes are fixed, so the requests of a batch run in turn. */
        .base = {.batch_limit = 1, .open_session = open_caller, .run = run, .describe = describe},
        .source = source,
        .recipe = &policy->checkpoint.recipe,
    };
    if (onnx_session_open(source->path, &settings, &policy->memory, &r->session, err))
        return &r->base;
    if (settings.plan_only && err->code == PIRUN_NOT_FOUND && !r->session.environment)
        r->absence = arena_format(&policy->memory, err, "%s", err->message);
    return r->absence ? &r->base : NULL;
}
