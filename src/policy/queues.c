/* Gives an action queue its policy: one in this process, or one that a description and a function stand for. */
#include "policy/policy.h"
#include "queue/queue.h"

#include <stdlib.h>

static pirun_queue *new_queue(pirun_error *err)
{
    pirun_queue *q = calloc(1, sizeof *q);
    return q ? q : ((void)fail_no_memory(err), NULL);
}

/* Hands the queue over, or closes it. */
static pirun_status finish_opening(bool ok, pirun_queue *q, pirun_queue **opened, const pirun_error *err,
                                   pirun_error *error)
{
    if (!ok)
        pirun_queue_close(q);
    if (opened)
        *opened = ok ? q : NULL;
    return report_status(ok, err, error);
}

/* ---- In this process ---- */

static pirun_status infer_here(void *context, const pirun_request *request, pirun_answer *answer, pirun_error *error)
{
    pirun_status status = pirun_infer(context, request, answer->actions, answer->capacity, error);
    const pirun_warning *warnings = pirun_context_warnings(context, &answer->warning_count);
    memcpy(answer->warnings, warnings, answer->warning_count * sizeof *warnings);
    return status;
}

static void release_context(void *context)
{
    pirun_context_close(context);
}

static bool start_local(pirun_queue *q, const pirun_policy *policy, const pirun_queue_options *options,
                        pirun_error *err)
{
    pirun_context *context;
    if (pirun_context_open(policy, &context, err) != PIRUN_OK ||
        !arena_defer(&q->memory, release_context, context, err))
        return false;
    context_leave_logging(context);
    return queue_start(q, policy->parts.guard, infer_here, context, options, err);
}

pirun_status pirun_queue_open(const pirun_policy *policy, const pirun_queue_options *options, pirun_queue **opened,
                              pirun_error *error)
{
    pirun_error err;
    bool ok = (policy && opened) || fail(&err, PIRUN_BAD_ARGUMENT, "a policy and a place for the queue are needed");
    pirun_queue *q = ok ? new_queue(&err) : NULL;
    return finish_opening(q && start_local(q, policy, options, &err), q, opened, &err, error);
}

/* ---- Elsewhere ---- */

static const guard_rules *rules_from_description(const char *description, logger log, arena *memory, pirun_error *err)
{
    const cJSON *json = json_parse((bytes){description, strlen(description)}, memory, err);
    const recipe *r = json ? recipe_from_description(json, memory, err) : NULL;
    const logger *kept_log = arena_copy(memory, &log, 1, sizeof log, err);
    const char *const *codes = NULL;
    if (!r || !kept_log || !json_get_strings(json, "allow", memory, &codes, err))
        return NULL;
    check_set allowed = 0;
    for (int kind = 0; kind < CHECK_ALLOWABLE_COUNT; kind++)
        if (recipe_key_matches(NULL, codes, CHECK_CODES[kind]))
            allowed |= 1U << kind;
    guard_rules *rules = guard_rules_open(r, allowed, kept_log, memory, err);
    if (rules)
        rules->is_remote = true;
    return rules;
}

pirun_status pirun_queue_open_remote(const char *description, pirun_infer_fn *infer, pirun_log_fn *log, void *user,
                                     const pirun_queue_options *options, pirun_queue **opened, pirun_error *error)
{
    pirun_error err;
    bool ok = (description && infer && opened) ||
              fail(&err, PIRUN_BAD_ARGUMENT, "a description, a function and a place for the queue are needed");
    pirun_queue *q = ok ? new_queue(&err) : NULL;
    const guard_rules *rules = q ? rules_from_description(description, (logger){log, user}, &q->memory, &err) : NULL;
    if (q && !rules)
        error_prefix(&err, "the policy's description");
    return finish_opening(rules && queue_start(q, rules, infer, user, options, &err), q, opened, &err, error);
}
