#include "policy/policy.h"

#include "onnx/export/export.h"
#include "onnx/runtime/runtime.h"

#include <stdlib.h>

const char *pirun_version(void)
{
    return PIRUN_VERSION;
}

void pirun_free(void *memory)
{
    free(memory);
}

static bool read_checkpoint(policy_parts *p, const char *path, pirun_error *err)
{
    if (!check_no_onnx_settings(&p->options, err))
        return false;
    if (!checkpoint_open(path, &p->options.checkpoint, &p->options.log, &p->checkpoint, err))
        return fail_naming_export(path, err);
    return parts_read_model(p, err);
}

pirun_policy *policy_read(const char *path, const pirun_options *options, bool inspecting, pirun_error *err)
{
    pirun_policy *p = calloc(1, sizeof *p);
    if (!p)
        return (void)fail_no_memory(err), NULL;
    bool ok = parts_begin(&p->parts, path, options, inspecting, err);
    if (ok && is_onnx_model(path)) {
        p->onnx = onnx_policy_read(&p->parts, path, err);
        ok = p->onnx != NULL;
    } else if (ok) {
        ok = read_checkpoint(&p->parts, path, err);
    }
    if (ok)
        return p;
    pirun_policy_close(p);
    return NULL;
}

static pirun_policy *open_policy(const char *path, const pirun_options *options, bool inspecting, pirun_error *err)
{
    pirun_policy *p = policy_read(path, options, inspecting, err);
    if (p)
        p->runner = p->onnx ? onnx_runner_open(&p->parts, p->onnx, err) : native_runner_open(&p->parts, err);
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

static bool check_export_paths(const char *path, const char *output, pirun_error *err)
{
    if (path && is_onnx_model(path))
        return fail(err, PIRUN_BAD_ARGUMENT, "%s is already an ONNX model; export its checkpoint", path);
    return (output && is_onnx_model(output)) ||
           fail(err, PIRUN_BAD_ARGUMENT, "the output must be a file whose name ends in .onnx, not \"%s\"",
                output ? output : "");
}

pirun_status pirun_export(const char *path, const pirun_options *options, const char *output, char **json,
                          pirun_error *error)
{
    pirun_error err;
    if (json)
        *json = NULL;
    pirun_policy *p = check_export_paths(path, output, &err) ? policy_read(path, options, false, &err) : NULL;
    bool ok = p && onnx_export(&p->parts, output, json, &err);
    pirun_policy_close(p);
    return report_status(ok, &err, error);
}

void pirun_policy_close(pirun_policy *policy)
{
    if (!policy)
        return;
    free(policy->description);
    parts_close(&policy->parts);
    free(policy);
}

int pirun_policy_horizon(const pirun_policy *policy)
{
    return policy->parts.checkpoint.recipe.actions.horizon;
}

int pirun_policy_action_width(const pirun_policy *policy)
{
    return policy->parts.checkpoint.recipe.actions.width;
}

int pirun_policy_noise_width(const pirun_policy *policy)
{
    return policy->parts.checkpoint.recipe.actions.padded_width;
}

int pirun_policy_max_batch(const pirun_policy *policy)
{
    return options_max_batch(&policy->parts.options);
}

const char *pirun_policy_describe(const pirun_policy *policy)
{
    return policy->description;
}
