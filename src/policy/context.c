/* One call: prepare, run the network, finish. */
#include "base/platform.h"
#include "policy/policy.h"
#include "process/request.h"

#include <stdatomic.h>
#include <stdlib.h>

struct pirun_context {
    arena memory;
    const pirun_policy *policy;
    guard guard;
    observation *observation;
    void *session;
    atomic_bool busy;
    const network_inputs *inputs; /* of the last call, if it succeeded */
    stage_times times;
};

void stage_times_add(stage_times *times, const char *name, double seconds)
{
    int at = 0;
    while (at < times->count && !text_equal(times->names[at], name))
        at++;
    if (at == MAX_STAGES)
        return;
    times->count += at == times->count;
    times->names[at] = name;
    times->seconds[at] += seconds;
}

static pirun_context *open_context(const pirun_policy *policy, pirun_watch_fn *watch, void *user, pirun_error *err)
{
    pirun_context *c = calloc(1, sizeof *c);
    if (!c)
        return (void)fail_no_memory(err), NULL;
    c->policy = policy;
    c->guard.rules = policy->guard;
    c->observation = observation_open(policy->processor, &c->guard, &c->memory, err);
    const runner *r = policy->runner;
    if (c->observation)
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
    context->guard.quiet = true;
}

void pirun_context_close(pirun_context *context)
{
    if (context)
        arena_free(&context->memory);
    free(context);
}

static bool run_stages(pirun_context *c, const pirun_request *request, float *actions, pirun_error *err)
{
    c->times = (stage_times){0};
    double start = platform_seconds();
    const network_inputs *inputs = observation_prepare(c->observation, request, err);
    double ready = platform_seconds();
    stage_times_add(&c->times, "prepare", ready - start);

    const float *chunk = inputs ? c->policy->runner->run(c->session, inputs, &c->times, err) : NULL;
    double computed = platform_seconds();
    if (c->times.count == 1)
        stage_times_add(&c->times, "network", computed - ready);

    if (!chunk || !observation_finish(c->observation, chunk, actions, err))
        return false;
    stage_times_add(&c->times, "finish", platform_seconds() - computed);
    c->inputs = inputs;
    return true;
}

static bool infer(pirun_context *c, const pirun_request *given, float *actions, pirun_error *err)
{
    pirun_request request;
    c->inputs = NULL;
    c->guard.warnings.count = 0;
    c->guard.refusal = NULL;
    if (!request_read(given, &request, err))
        return false;
    guard_begin(&c->guard, &request);
    bool ok = run_stages(c, &request, actions, err);
    guard_end(&c->guard);
    return ok;
}

static bool check_call(const pirun_context *c, const pirun_request *request, const float *actions, size_t capacity,
                       pirun_error *err)
{
    if (!c || !request || !actions)
        return fail(err, PIRUN_BAD_ARGUMENT, "a context, a request and a buffer for the actions are all needed");
    int rows = pirun_policy_horizon(c->policy), cols = pirun_policy_action_width(c->policy);
    return capacity >= (size_t)rows * (size_t)cols ||
           fail(err, PIRUN_BAD_ARGUMENT, "the buffer has room for %zu floats, but a chunk is %d rows of %d", capacity,
                rows, cols);
}

pirun_status pirun_infer(pirun_context *context, const pirun_request *request, float *actions, size_t capacity,
                         pirun_error *error)
{
    pirun_error err;
    bool ok = check_call(context, request, actions, capacity, &err) &&
              (!atomic_exchange(&context->busy, true) ||
               fail(&err, PIRUN_BAD_ARGUMENT, "another thread is using this context; open one for each caller"));
    if (ok) {
        ok = infer(context, request, actions, &err);
        atomic_store(&context->busy, false);
    }
    return report_status(ok, &err, error);
}

const pirun_warning *pirun_context_warnings(const pirun_context *context, size_t *count)
{
    if (count)
        *count = context->guard.warnings.count;
    return context->guard.warnings.items;
}

const char *pirun_context_refusal(const pirun_context *context)
{
    return context->guard.refusal;
}

const int32_t *pirun_context_tokens(const pirun_context *context, size_t *count)
{
    if (count)
        *count = context->inputs ? (size_t)context->inputs->token_count : 0;
    return context->inputs ? context->inputs->tokens : NULL;
}

const float *pirun_context_image(const pirun_context *context, int index, const char **camera, int *size)
{
    const recipe *r = &context->policy->checkpoint.recipe;
    if (!context->inputs || index < 0 || index >= context->inputs->camera_count)
        return NULL;
    if (camera)
        *camera = r->cameras[context->inputs->camera_slots[index]].name;
    if (size)
        *size = r->images.size;
    return context->inputs->pixels + (size_t)index * 3 * (size_t)r->images.size * (size_t)r->images.size;
}

const char *pirun_context_stage(const pirun_context *context, int index, double *milliseconds)
{
    if (!context->inputs || index < 0 || index >= context->times.count)
        return NULL;
    if (milliseconds)
        *milliseconds = 1e3 * context->times.seconds[index];
    return context->times.names[index];
}
