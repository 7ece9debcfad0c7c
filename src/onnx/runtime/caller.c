#include "onnx/runtime/caller.h"

#include "process/normalize.h"

_Static_assert((int)CONTRACT_PORTS <= (int)ONNX_MAX_BOUND, "every port can be bound");

typedef struct {
    const onnx_runner *runner;
    char *buffers[CONTRACT_PORTS]; /* NULL for those that cannot be given */
    float *chunks;

    /* For each file. A dynamic batch has these for 1 request, for 2 and so on, on the same buffers. */
    onnx_bindings (*bound)[SOURCE_MAX_FILES];
} onnx_caller;

static bool is_shared(contract_port which)
{
    return which == IN_STEP || which == IN_STEPS;
}

static onnx_port port_for(const onnx_runner *r, contract_port which, int requests)
{
    onnx_port port = r->source->contract.ports[which];
    if (!is_shared(which))
        port.shape.dims[0] = requests;
    return port;
}

/* Of one request. */
static size_t port_bytes(const onnx_runner *r, contract_port which)
{
    onnx_port port = port_for(r, which, 1);
    return onnx_bytes(port.type, port.shape);
}

/* ---- Opening ---- */

static bool allocate_buffers(onnx_caller *c, int requests, arena *memory, pirun_error *err)
{
    const onnx_runner *r = c->runner;
    contract_port output = r->source->own ? OUT_NORMALIZED : OUT_ACTIONS;
    for (contract_port i = 0; i < CONTRACT_PORTS; i++) {
        if (!onnx_can_give(r, i) || (i >= OUT_ACTIONS && i != output))
            continue;
        c->buffers[i] = arena_alloc(memory, (size_t)requests, port_bytes(r, i), err);
        if (!c->buffers[i])
            return false;
    }
    void *chunks = r->source->own ? c->buffers[output] : arena_alloc(memory, port_bytes(r, IN_NOISE), 1, err);
    c->chunks = chunks;
    return c->chunks != NULL;
}

/* In the contract's order each graph's output comes last, as onnx_bindings needs. */
static bool bind_files(const onnx_caller *c, int requests, onnx_bindings *bound, arena *memory, pirun_error *err)
{
    const onnx_runner *r = c->runner;
    for (int file = 0; file < r->source->file_count; file++) {
        export_graph part = r->source->files[file].part;
        for (contract_port i = 0; i < CONTRACT_PORTS; i++) {
            onnx_port port = port_for(r, i, requests);
            bool belongs = c->buffers[i] && (contract_is_input(part, i) || contract_is_output(part, i));
            if (belongs && !onnx_bind(&r->sessions[file], &port, c->buffers[i], memory, &bound[file], err))
                return false;
        }
    }
    return true;
}

void *onnx_caller_open(const runner *self, arena *memory, pirun_error *err)
{
    const onnx_runner *r = (const onnx_runner *)self;
    bool is_dynamic = r->source->batch == ONNX_ANY;
    int most = is_dynamic ? self->batch_limit : r->source->batch, least = is_dynamic ? 1 : most;
    onnx_caller *c = arena_copy(memory, &(onnx_caller){.runner = r}, 1, sizeof *c, err);
    if (!c || !allocate_buffers(c, most, memory, err))
        return NULL;
    c->bound = arena_alloc(memory, (size_t)most - (size_t)least + 1, sizeof *c->bound, err);
    for (int requests = least; c->bound && requests <= most; requests++)
        if (!bind_files(c, requests, c->bound[requests - least], memory, err))
            return NULL;
    return c->bound ? c : NULL;
}

/* ---- Feeding ---- */

static void *place_of(const onnx_caller *c, contract_port which, int request)
{
    return c->buffers[which] + (size_t)request * port_bytes(c->runner, which);
}

static void feed(onnx_caller *c, contract_port which, int request, const void *values)
{
    if (c->buffers[which])
        memcpy(place_of(c, which, request), values, port_bytes(c->runner, which));
}

static void feed_tokens(onnx_caller *c, int request, const network_inputs *from)
{
    int64_t *ids = place_of(c, IN_TOKENS, request);
    bool *real = place_of(c, IN_TOKEN_MASKS, request);
    int room = (int)port_bytes(c->runner, IN_TOKEN_MASKS);
    for (int i = 0; i < room; i++) {
        real[i] = i < from->token_count;
        ids[i] = real[i] ? from->tokens[i] : 0;
    }
}

static void feed_images(onnx_caller *c, int request, const network_inputs *from)
{
    bool present[RECIPE_MAX_CAMERAS] = {false};
    size_t count = port_bytes(c->runner, IN_IMAGE) / sizeof(float);
    for (int i = 0; i < from->camera_count; i++) {
        float *into = place_of(c, IN_IMAGE + from->camera_slots[i], request);
        for (size_t at = 0; at < count; at++)
            into[at] = (from->pixels[(size_t)i * count + at] + 1) / 2;
        present[from->camera_slots[i]] = true;
    }
    for (int slot = 0; slot < c->runner->recipe->camera_count; slot++)
        if (!present[slot])
            memset(place_of(c, IN_IMAGE + slot, request), 0, count * sizeof(float));
    feed(c, IN_IMAGE_MASKS, request, present);
}

/* robot_state stays zero, since only `actions` depends on it, and finishing starts from the normalised chunk. */
static void feed_request(onnx_caller *c, int request, const network_inputs *from)
{
    feed_tokens(c, request, from);
    feed_images(c, request, from);
    feed(c, IN_STATE, request, from->state);
    feed(c, IN_NOISE, request, from->noise);
    feed(c, IN_PREFIX, request, from->previous);
    feed(c, IN_DELAY, request, &(int64_t){from->delay});
    feed(c, IN_PREFIX_WEIGHTS, request, from->pull);
    feed(c, IN_MAX_GUIDANCE, request, &from->guidance);
}

/* ---- Running ---- */

static bool take_steps(onnx_caller *c, int count, onnx_bindings *bound, pirun_error *err)
{
    const onnx_runner *r = c->runner;
    int64_t steps = r->recipe->sampling.steps;
    feed(c, IN_STEPS, 0, &steps);
    for (int64_t index = 0; index < steps; index++) {
        feed(c, IN_STEP, 0, &index);
        if (!onnx_session_run(&r->sessions[1], bound, err))
            return false;
        memcpy(c->buffers[IN_NOISE], c->chunks, (size_t)count * port_bytes(r, IN_NOISE));
    }
    return true;
}

/* OpenTau's exports unnormalise, and leave deltas to the caller. Undoing the first lets the usual finish do both. */
static void renormalize(onnx_caller *c)
{
    const recipe_actions *shape = &c->runner->recipe->actions;
    const float *actions = place_of(c, OUT_ACTIONS, 0);
    for (int row = 0; row < shape->horizon; row++)
        for (int i = 0; i < shape->width; i++)
            c->chunks[row * shape->padded_width + i] = (float)normalize(&shape->normalization, true, i, *actions++);
}

/* A fixed batch's spare places keep what they last held. No request's result depends on another's. */
const float *onnx_caller_run(void *caller, const network_inputs *const *batch, int count, stage_times *times,
                             pirun_error *err)
{
    (void)times;
    onnx_caller *c = caller;
    const onnx_source *source = c->runner->source;
    onnx_bindings *bound = c->bound[source->batch == ONNX_ANY ? count - 1 : 0];
    for (int request = 0; request < count; request++)
        feed_request(c, request, batch[request]);

    if (!onnx_session_run(&c->runner->sessions[0], &bound[0], err))
        return NULL;
    if (source->file_count > 1 && !take_steps(c, count, &bound[1], err))
        return NULL;
    if (!source->own)
        renormalize(c);
    return c->chunks;
}
