/* One call: prepare each request, run the network on those that are sound, and finish each. */
#include "base/platform.h"
#include "policy/policy.h"
#include "process/request.h"

#include <stdatomic.h>
#include <stdlib.h>

/* What a context keeps for one position in a batch. */
typedef struct {
    guard guard;
    observation *observation;
    pirun_batch_item *item;       /* only during a call */
    bool guarded;                 /* between guard_begin and guard_end */
    const network_inputs *inputs; /* of its last request, unless that failed */
} slot;

struct pirun_context {
    arena memory;
    const pirun_policy *policy;
    void *session;
    atomic_bool busy;
    slot *slots;
    int count;            /* of the requests in the last call */
    const slot *selected; /* the one to report on */
    stage_times times;
    bool has_times; /* some request of the last call succeeded */
};

static bool open_slots(pirun_context *c, pirun_error *err)
{
    const policy_parts *parts = &c->policy->parts;
    int count = pirun_policy_max_batch(c->policy);
    c->slots = arena_alloc(&c->memory, (size_t)count, sizeof *c->slots, err);
    if (!c->slots)
        return false;
    c->selected = c->slots;
    for (slot *s = c->slots; s < c->slots + count; s++) {
        s->guard.rules = parts->guard;
        s->observation = observation_open(parts->processor, &s->guard, &c->memory, err);
        if (!s->observation)
            return false;
    }
    return true;
}

static pirun_context *open_context(const pirun_policy *policy, pirun_watch_fn *watch, void *user, pirun_error *err)
{
    pirun_context *c = calloc(1, sizeof *c);
    if (!c)
        return (void)fail_no_memory(err), NULL;
    c->policy = policy;
    const runner *r = policy->runner;
    if (open_slots(c, err))
        c->session = watch && r->open_watched_session ? r->open_watched_session(r, watch, user, &c->memory, err)
                                                      : r->open_session(r, &c->memory, err);
    if (c->session)
        return c;
    pirun_context_close(c);
    return NULL;
}

pirun_status pirun_context_open_watched(const pirun_policy *policy, pirun_watch_fn *watch, void *user,
                                        pirun_context **context, pirun_error *error)
{
    pirun_error err;
    if (!policy || !context)
        return report_status(fail(&err, PIRUN_BAD_ARGUMENT, "a policy and a place for the context are needed"), &err,
                             error);
    *context = open_context(policy, watch, user, &err);
    return report_status(*context != NULL, &err, error);
}

pirun_status pirun_context_open(const pirun_policy *policy, pirun_context **context, pirun_error *error)
{
    return pirun_context_open_watched(policy, NULL, NULL, context, error);
}

void context_leave_logging(pirun_context *context)
{
    context->slots[0].guard.quiet = true;
}

void pirun_context_close(pirun_context *context)
{
    if (context)
        arena_free(&context->memory);
    free(context);
}

/* ---- A call ---- */

static bool check_item(const pirun_policy *policy, const pirun_batch_item *item, pirun_error *err)
{
    if (!item->request || !item->actions)
        return fail(err, PIRUN_BAD_ARGUMENT, "a request and a buffer for the actions are both needed");
    int rows = pirun_policy_horizon(policy), cols = pirun_policy_action_width(policy);
    return item->capacity >= (size_t)rows * (size_t)cols ||
           fail(err, PIRUN_BAD_ARGUMENT, "the buffer has room for %zu floats, but a chunk is %d rows of %d",
                item->capacity, rows, cols);
}

static bool share_actions(const pirun_policy *policy, const pirun_batch_item *a, const pirun_batch_item *b)
{
    uintptr_t size =
        (uintptr_t)pirun_policy_horizon(policy) * (uintptr_t)pirun_policy_action_width(policy) * sizeof(float);
    uintptr_t first = (uintptr_t)a->actions, second = (uintptr_t)b->actions;
    return first < second + size && second < first + size;
}

/* With one buffer, a robot would get another's actions. With one history, the guard would judge the later request
 * without knowing of the earlier, and then forget the earlier. */
static bool check_shares_nothing(const pirun_context *c, const slot *s, const pirun_request *request, pirun_error *err)
{
    for (const slot *earlier = c->slots; earlier < s; earlier++) {
        int index = (int)(earlier - c->slots);
        if (earlier->guarded && earlier->guard.kept_history == request->history)
            return fail(err, PIRUN_BAD_ARGUMENT,
                        "it has the history of request %d; a batch takes one request of each robot", index);
        if (earlier->guarded && share_actions(c->policy, earlier->item, s->item))
            return fail(err, PIRUN_BAD_ARGUMENT,
                        "its buffer overlaps that of request %d; give each a whole chunk of its own", index);
    }
    return true;
}

static void forget_last_request(slot *s)
{
    s->inputs = NULL;
    s->guard.warnings.count = 0;
    s->guard.refusal = NULL;
}

/* Leaves the slot with inputs, or its item with an error. */
static void prepare(const pirun_context *c, slot *s)
{
    pirun_error *err = &s->item->error;
    err->code = PIRUN_OK;
    err->message[0] = '\0';
    s->item->has_actions = false;
    forget_last_request(s);

    pirun_request request;
    s->guarded = check_item(c->policy, s->item, err) && request_read(s->item->request, &request, err) &&
                 check_shares_nothing(c, s, &request, err);
    if (!s->guarded)
        return;
    guard_begin(&s->guard, &request);
    s->inputs = observation_prepare(s->observation, &request, err);
    const runner *r = c->policy->runner;
    if (s->inputs && r->accepts && !r->accepts(r, s->inputs, err))
        s->inputs = NULL;
}

/* `group` has prepared slots, as many as the runner takes at once. Returns the seconds spent on finishing them. */
static double run_and_finish(pirun_context *c, slot *const *group, int count)
{
    const network_inputs *inputs[PIRUN_MAX_BATCH];
    for (int i = 0; i < count; i++)
        inputs[i] = group[i]->inputs;
    pirun_error err;
    const float *chunks = c->policy->runner->run(c->session, inputs, count, &c->times, &err);

    double start = platform_seconds();
    size_t chunk_floats = (size_t)pirun_policy_horizon(c->policy) * (size_t)pirun_policy_noise_width(c->policy);
    for (int i = 0; i < count; i++) {
        slot *s = group[i];
        pirun_batch_item *item = s->item;
        if (chunks)
            item->has_actions =
                observation_finish(s->observation, chunks + (size_t)i * chunk_floats, item->actions, &item->error);
        else
            item->error = err;
        if (!item->has_actions)
            s->inputs = NULL;
        c->has_times = c->has_times || item->has_actions;
    }
    return platform_seconds() - start;
}

static void infer(pirun_context *c, pirun_batch_item *items, int count)
{
    c->count = count;
    c->times = (stage_times){0};

    double start = platform_seconds();
    slot *sound[PIRUN_MAX_BATCH];
    int sound_count = 0;
    for (int i = 0; i < count; i++) {
        slot *s = &c->slots[i];
        s->item = batch_item(items, (size_t)i);
        prepare(c, s);
        if (s->inputs)
            sound[sound_count++] = s;
    }
    double ready = platform_seconds();
    stage_times_add(&c->times, "prepare", ready - start);

    double finishing = 0;
    int limit = c->policy->runner->batch_limit;
    for (int first = 0; first < sound_count; first += limit)
        finishing += run_and_finish(c, sound + first, MIN(limit, sound_count - first));
    if (c->times.count == 1) /* the runner has not divided its time */
        stage_times_add(&c->times, "network", platform_seconds() - ready - finishing);
    stage_times_add(&c->times, "finish", finishing);

    for (slot *s = c->slots; s < c->slots + count; s++)
        if (s->guarded)
            guard_end(&s->guard);
}

/* Fails only for what concerns the whole call. The items' tags have been checked. */
static bool infer_exclusively(pirun_context *c, pirun_batch_item *items, size_t count, pirun_error *err)
{
    if (!c)
        return fail(err, PIRUN_BAD_ARGUMENT, "a context is needed");
    if (atomic_exchange(&c->busy, true))
        return fail(err, PIRUN_BAD_ARGUMENT, "another thread is using this context; open one for each caller");
    c->count = 0;
    c->selected = c->slots;
    c->has_times = false;
    forget_last_request(c->slots);

    int most = pirun_policy_max_batch(c->policy);
    bool fits = count <= (size_t)most;
    if (fits)
        infer(c, items, (int)count);
    atomic_store(&c->busy, false);
    return fits || fail(err, PIRUN_BAD_ARGUMENT,
                        "the batch has %zu requests, but `max_batch` is %d; raise it, or send fewer", count, most);
}

pirun_status pirun_infer(pirun_context *context, const pirun_request *request, float *actions, size_t capacity,
                         pirun_error *error)
{
    pirun_batch_item item = {.size = sizeof item, .request = request, .actions = actions, .capacity = capacity};
    bool ran = infer_exclusively(context, &item, 1, &item.error);
    return report_status(ran && item.has_actions, &item.error, error);
}

pirun_status pirun_infer_batch(pirun_context *context, pirun_batch_item *items, size_t count, pirun_error *error)
{
    pirun_error err;
    if (!batch_check(items, count, &err))
        return report_status(false, &err, error);
    if (count == 0)
        return report_status(fail(&err, PIRUN_BAD_ARGUMENT, "the batch is empty; give at least one request"), &err,
                             error);
    if (!infer_exclusively(context, items, count, &err)) {
        for (size_t i = 0; i < count; i++) {
            batch_item(items, i)->has_actions = false;
            batch_item(items, i)->error = err;
        }
        return report_status(false, &err, error);
    }
    for (size_t i = 0; i < count; i++) {
        if (batch_item(items, i)->has_actions)
            continue;
        err = batch_item(items, i)->error;
        error_prefix(&err, "request %zu", i);
        return report_status(false, &err, error);
    }
    return report_status(true, &err, error);
}

/* ---- What the last call did ---- */

bool pirun_context_select(pirun_context *context, size_t index)
{
    if (index >= (size_t)context->count)
        return false;
    context->selected = &context->slots[index];
    return true;
}

const pirun_warning *pirun_context_warnings(const pirun_context *context, size_t *count)
{
    const warning_list *warnings = &context->selected->guard.warnings;
    if (count)
        *count = warnings->count;
    return warnings->items;
}

const char *pirun_context_refusal(const pirun_context *context)
{
    return context->selected->guard.refusal;
}

const int32_t *pirun_context_tokens(const pirun_context *context, size_t *count)
{
    const network_inputs *inputs = context->selected->inputs;
    if (count)
        *count = inputs ? (size_t)inputs->token_count : 0;
    return inputs ? inputs->tokens : NULL;
}

const float *pirun_context_image(const pirun_context *context, int index, const char **camera, int *size)
{
    const recipe *r = &context->policy->parts.checkpoint.recipe;
    const network_inputs *inputs = context->selected->inputs;
    if (!inputs || index < 0 || index >= inputs->camera_count)
        return NULL;
    if (camera)
        *camera = r->cameras[inputs->camera_slots[index]].name;
    if (size)
        *size = r->images.size;
    return network_frame(r, inputs, index, inputs->past_count);
}

const char *pirun_context_stage(const pirun_context *context, int index, double *milliseconds)
{
    if (!context->has_times || index < 0 || index >= context->times.count)
        return NULL;
    if (milliseconds)
        *milliseconds = 1e3 * context->times.seconds[index];
    return context->times.names[index];
}
