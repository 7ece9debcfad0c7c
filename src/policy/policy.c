#include "policy/policy.h"

#include "policy/onnx.h"

#include <stdlib.h>

const char *pirun_version(void)
{
    return PIRUN_VERSION;
}

void pirun_free(void *memory)
{
    free(memory);
}

bool policy_open_processing(pirun_policy *p, pirun_error *err)
{
    const checkpoint *c = &p->checkpoint;
    check_set allowed = p->options.checkpoint.inspecting ? ALL_ALLOWABLE : p->options.allowed;
    p->guard = guard_rules_open(&c->recipe, allowed, &p->options.log, &p->memory, err);
    if (!p->guard || (c->dropped_state && !guard_refuse_policy(p->guard, CHECK_DROPPED_STATE, c->dropped_state, err)) ||
        (c->dropped_deltas && !guard_refuse_policy(p->guard, CHECK_DROPPED_DELTAS, c->dropped_deltas, err)))
        return false;
    if (c->may_have_deltas)
        warnings_add(&p->guard->standing, CHECK_CODES[CHECK_GUESSED_DELTAS], "",
                     "the actions may be offsets from the state, and are returned as they are; give actions.delta_from "
                     "in the recipe, with true or false for each column");
    if (p->tokenizer)
        p->processor = processor_open(p->guard, p->tokenizer, p->model.shape.vocabulary, &p->memory, err);
    return p->processor || !p->tokenizer;
}

static bool read_tokenizer(pirun_policy *p, pirun_error *err)
{
    if (!p->checkpoint.tokenizer)
        return true;
    p->tokenizer = tokenizer_read(p->checkpoint.tokenizer, &p->memory, err);
    if (!p->tokenizer)
        return false;
    const char *setting = tokenizer_unusual_framing(p->tokenizer);
    if (setting && p->checkpoint.trained_tokenizer)
        return fail(err, PIRUN_UNSUPPORTED,
                    "%s: by its %s a prompt is not BOS and the text, cut at its end, and pirun lacks other forms; if "
                    "training did not use that, give the tokenizer with --tokenizer",
                    p->checkpoint.tokenizer, setting);
    return true;
}

static bool read_model(pirun_policy *p, const char *path, pirun_error *err)
{
    checkpoint *c = &p->checkpoint;
    if (is_onnx_model(path))
        return onnx_policy_read(p, path, err);
    if (!check_no_onnx_settings(&p->options, err))
        return false;
    if (!checkpoint_open(path, &p->options.checkpoint, &p->options.log, c, err))
        return fail_naming_export(path, err);
    p->model = (model){.weights = &c->weights, .recipe = &c->recipe};
    if (!model_read_shape(&c->weights, &p->model.shape, err))
        return fail_in(err, "%s", c->folder);
    if (!read_tokenizer(p, err) || !policy_open_processing(p, err))
        return false;
    if (p->processor) {
        p->model.state_lead = processor_state_lead(p->processor);
        p->model.state_trail = processor_state_trail(p->processor);
    }
    return true;
}

pirun_policy *policy_read(const char *path, const pirun_options *options, bool inspecting, pirun_error *err)
{
    pirun_policy *p = calloc(1, sizeof *p);
    if (!p)
        return (void)fail_no_memory(err), NULL;
    bool ok = (path && path[0]) || fail(err, PIRUN_BAD_ARGUMENT, "no model is given; name a checkpoint's folder");
    ok = ok && options_copy(options, &p->options, err);
    p->options.checkpoint.inspecting = inspecting;
    if (ok && read_model(p, path, err))
        return p;
    pirun_policy_close(p);
    return NULL;
}

static pirun_policy *open_policy(const char *path, const pirun_options *options, bool inspecting, pirun_error *err)
{
    pirun_policy *p = policy_read(path, options, inspecting, err);
    if (p)
        p->runner = p->onnx ? onnx_runner_open(p, err) : native_runner_open(p, err);
    if (p && p->runner && (inspecting || policy_take_fingerprint(p, err)))
        p->description = policy_describe(p, err);
    if (p && p->description)
        return p;
    pirun_policy_close(p);
    return NULL;
}

pirun_status pirun_policy_open(const char *path, const pirun_options *options, pirun_policy **policy,
                               pirun_error *error)
{
    pirun_error err;
    if (!policy)
        return report_status(fail(&err, PIRUN_BAD_ARGUMENT, "there is nowhere to put the policy"), &err, error);
    *policy = open_policy(path, options, false, &err);
    return report_status(*policy != NULL, &err, error);
}

pirun_status pirun_inspect(const char *path, const pirun_options *options, char **json, pirun_error *error)
{
    pirun_error err;
    if (!json)
        return report_status(fail(&err, PIRUN_BAD_ARGUMENT, "there is nowhere to put the JSON"), &err, error);
    pirun_policy *p = open_policy(path, options, true, &err);
    *json = p ? p->description : NULL;
    if (p)
        p->description = NULL;
    pirun_policy_close(p);
    return report_status(*json != NULL, &err, error);
}

void pirun_policy_close(pirun_policy *policy)
{
    if (!policy)
        return;
    free(policy->description);
    arena_free(&policy->memory);
    checkpoint_close(&policy->checkpoint);
    arena_free(&policy->options.memory);
    free(policy);
}

int pirun_policy_horizon(const pirun_policy *policy)
{
    return policy->checkpoint.recipe.actions.horizon;
}

int pirun_policy_action_width(const pirun_policy *policy)
{
    return policy->checkpoint.recipe.actions.width;
}

int pirun_policy_noise_width(const pirun_policy *policy)
{
    return policy->checkpoint.recipe.actions.padded_width;
}

const char *pirun_policy_describe(const pirun_policy *policy)
{
    return policy->description;
}
