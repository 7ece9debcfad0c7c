/* Runs the network as a compiled program. */
#include "policy/policy.h"
#include "settings/precision.h"

typedef struct {
    runner base;
    const policy_parts *policy;
    program *program;
} native_runner;

typedef struct {
    const native_runner *runner;
    execution *execution;
    float *inputs[MODEL_MAX_INPUTS]; /* in the order of the model's */
    float *chunks;
} native_session;

static void *open_watched_session(const runner *self, pirun_watch_fn *watch, void *user, arena *memory,
                                  pirun_error *err)
{
    const native_runner *r = (const native_runner *)self;
    const graph *g = &r->program->graph;
    native_session *s = arena_copy(memory, &(native_session){.runner = r}, 1, sizeof *s, err);
    if (!s)
        return NULL;
    const node *output = g->outputs[0];
    s->chunks =
        arena_alloc(memory, (size_t)extent_value(output->rows, g->limits) * (size_t)output->cols, sizeof(float), err);
    if (s->chunks)
        s->execution = watch ? program_open_watched(r->program, watch, user, memory, err)
                             : program_open_execution(r->program, memory, err);
    if (!s->execution)
        return NULL;
    const model_inputs *inputs = &r->policy->model.inputs;
    for (int i = 0; i < inputs->count; i++)
        s->inputs[i] = execution_input(s->execution, inputs->items[i].name);
    return s;
}

static void *open_session(const runner *self, arena *memory, pirun_error *err)
{
    return open_watched_session(self, NULL, NULL, memory, err);
}

static void time_stages(const native_session *s, stage_times *times)
{
    const executable *x = s->execution->executable;
    for (int tower = 0; tower < TOWER_COUNT; tower++) /* in this order, though the token lookup runs first */
        stage_times_add(times, s->runner->policy->model.shape.towers[tower].stage, 0);
    for (int i = 0; i < x->step_count; i++)
        stage_times_add(times, x->steps[i].node->stage, s->execution->step_seconds[i]);
}

static const float *run(void *session, const network_inputs *const *batch, int count, stage_times *times,
                        pirun_error *err)
{
    native_session *s = session;
    const policy_parts *policy = s->runner->policy;
    int variables[GRAPH_VARIABLES];
    model_feed(&policy->model, batch, count, s->inputs, variables);
    if (!execution_run(s->execution, variables, err))
        return NULL;
    execution_read(s->execution, 0, variables, s->chunks);
    if (policy->options.time_stages)
        time_stages(s, times);
    return s->chunks;
}

static void describe_network(const model *m, cJSON *into)
{
    cJSON *network = cJSON_AddObjectToObject(into, "network");
    size_t parameters = 0;
    bool stored[DTYPE_COUNT] = {false};
    for (const tensor *t = m->weights->items; t < m->weights->items + m->weights->count; t++) {
        parameters += tensor_count(t);
        stored[t->type] = true;
    }
    cJSON_AddNumberToObject(network, "parameters", (double)parameters);
    cJSON *types = cJSON_AddArrayToObject(network, "stored_types");
    for (int type = 0; type < DTYPE_COUNT; type++)
        if (stored[type])
            cJSON_AddItemToArray(types, cJSON_CreateString(dtype_name((dtype)type)));
    cJSON_AddNumberToObject(network, "vocabulary", m->shape.vocabulary);
    cJSON *towers = cJSON_AddArrayToObject(network, "towers");
    for (const tower_shape *shape = m->shape.towers; shape < m->shape.towers + TOWER_COUNT; shape++) {
        cJSON *tower = json_add_object_to_array(towers);
        cJSON_AddStringToObject(tower, "name", shape->name);
        cJSON_AddNumberToObject(tower, "layers", shape->layers);
        cJSON_AddNumberToObject(tower, "width", shape->width);
        cJSON_AddNumberToObject(tower, "mlp", shape->mlp);
    }
}

static void describe_placement(const program *p, cJSON *into)
{
    cJSON *lines = cJSON_AddArrayToObject(into, "placement");
    for (const placement *at = p->placements; at < p->placements + p->placement_count; at++) {
        cJSON *line = json_add_object_to_array(lines);
        cJSON_AddStringToObject(line, "operation", at->operation);
        cJSON_AddStringToObject(line, "device", at->device->info.name);
        cJSON_AddNumberToObject(line, "count", at->count);
        if (at->reason)
            cJSON_AddStringToObject(line, "reason", at->reason);
    }
}

/* For as many typical requests as a batch can have. */
static void describe_call(const program *p, cJSON *into)
{
    const backend *b = p->device->info.backend;
    if (!b->call_cost)
        return;
    int variables[GRAPH_VARIABLES], requests = p->graph.limits[GRAPH_BATCH];
    for (int v = 0; v < GRAPH_VARIABLES; v++)
        variables[v] = requests * p->graph.typical[v];
    call_cost cost = b->call_cost(p->device, &p->executable.plan, variables);
    cJSON *call = cJSON_AddObjectToObject(into, "typical_call");
    cJSON_AddNumberToObject(call, "requests", requests);
    cJSON_AddNumberToObject(call, "launches", cost.launches);
    cJSON_AddNumberToObject(call, "traffic_bytes", (double)cost.bytes);
}

static void describe(const runner *self, cJSON *into)
{
    const native_runner *r = (const native_runner *)self;
    const program *p = r->program;
    cJSON_AddStringToObject(into, "family", r->policy->model.shape.name);
    describe_rtc_modes(true, r->policy->checkpoint.recipe.sampling.max_delay > 0, into);
    describe_network(&r->policy->model, into);
    cJSON *memory = cJSON_AddObjectToObject(into, "memory"), *target = cJSON_AddObjectToObject(into, "device");
    cJSON_AddNumberToObject(memory, "weights_bytes", (double)p->weight_bytes);
    cJSON_AddNumberToObject(memory, "context_bytes", (double)p->context_bytes);
    cJSON_AddStringToObject(target, "name", p->device->info.name);
    cJSON_AddStringToObject(target, "description", p->device->info.description);
    cJSON_AddStringToObject(into, "compile_mode", p->mode);
    precision towers[TOWER_COUNT];
    for (int i = 0; i < TOWER_COUNT; i++)
        towers[i] = p->precisions[i].precision;
    cJSON_AddStringToObject(into, "precision", precision_describe(towers).s);
    cJSON_AddBoolToObject(into, "replay", p->replay);
    cJSON *options = cJSON_AddObjectToObject(into, "options");
    for (const option *o = p->options.items; o < p->options.items + p->options.count; o++)
        cJSON_AddStringToObject(options, o->spec->name, o->value);
    describe_call(p, into);
    describe_placement(p, into);
}

static bool build(void *user, graph *g, pirun_error *err)
{
    policy_parts *policy = user;
    return model_build(&policy->model, g, err) || fail_in(err, "%s", policy->checkpoint.folder);
}

static const char *choose_mode(const policy_parts *policy)
{
    const char *saved = policy->checkpoint.compile_mode;
    if (policy->options.compile_mode || !saved)
        return policy->options.compile_mode;
    if (text_find(COMPILE_MODES, saved) >= 0)
        return saved;
    log_warning(&policy->options.log, "the checkpoint's compile mode \"%s\" is unknown, so the default is used", saved);
    return NULL;
}

static void free_program(void *p)
{
    program_free(p);
}

const runner *native_runner_open(policy_parts *policy, pirun_error *err)
{
    const pirun_options *o = &policy->options;
    compile_settings settings = {
        .device = o->device,
        .mode = choose_mode(policy),
        .options = o->compile_options,
        .option_count = o->compile_option_count,
        .threads = o->threads,
        .strict = o->strict,
        .split = o->time_stages ? SPLIT_STAGES : 0,
        .plan_only = o->checkpoint.inspecting,
        .cache_folder = o->cache_dir,
        .log = o->log,
    };
    precision towers[TOWER_COUNT];
    native_runner *r = arena_alloc(&policy->memory, 1, sizeof *r, err);
    if (!r || !precision_choose(o->precision, towers, err))
        return NULL;
    if (towers[TOWER_VISION] == PRECISION_INT8)
        log_warning(&o->log,
                    "a trained vision tower loses much accuracy in int8; check with `pirun verify` on real frames");
    for (int i = 0; i < TOWER_COUNT; i++)
        settings.precisions[i] = (stage_precision){policy->model.shape.towers[i].stage, towers[i]};
    r->base = (runner){.batch_limit = policy->model.max_batch,
                       .open_session = open_session,
                       .run = run,
                       .describe = describe,
                       .open_watched_session = open_watched_session};
    r->policy = policy;
    r->program = program_compile(build, policy, &settings, err);
    return r->program && arena_defer(&policy->memory, free_program, r->program, err) ? &r->base : NULL;
}
