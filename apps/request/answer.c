#include "request/answer.h"

#include "base/platform.h"

/* ---- Decoding ---- */

/* Turns `played` into `previous`. */
static bool continue_last_chunk(const loaded_policy *policy, const sender *from, decoded_message *decoded,
                                pirun_error *err)
{
    int played = decoded->played;
    if (played < 0)
        return true;
    if (!from->is_remembered)
        return fail_wire(err, "played: only a server remembers the last chunk; pass its unplayed rows as previous");
    if (from->is_ahead)
        return fail_wire(err, "played came before the last reply had gone out, so it is unclear which chunk it counts; "
                              "wait for each reply, or send previous instead");
    if (!from->last_chunk)
        return played == 0 ||
               fail_wire(err,
                         "played is %d, but this connection has had no reply yet; after reconnecting, send previous",
                         played);
    if (played > policy->horizon)
        return fail_wire(err, "played is %d, but a chunk has only %d rows; count from the start of the last reply",
                         played, policy->horizon);
    decoded->request.previous = from->last_chunk + (size_t)played * policy->action_width;
    decoded->request.previous_rows = (size_t)(policy->horizon - played);
    return true;
}

static bool decode(const loaded_policy *policy, answer *a, arena *memory, pirun_error *err)
{
    if (!message_decode(a->message, MESSAGE_LIVE, policy->description, memory, &a->decoded, err))
        return false;
    if (!continue_last_chunk(policy, &a->from, &a->decoded, err))
        return false;

    pirun_request *request = &a->decoded.request;
    request->client = a->from.name;
    request->history = a->from.history;
    request->dry_run = a->from.dry_run;
    if (!request->noise && !request->use_seed) { /* drawn here, so that a recording can hold it */
        request->use_seed = true;
        request->seed = platform_entropy();
    }

    a->actions = arena_alloc(memory, policy_chunk_floats(policy), sizeof *a->actions, err);
    return a->actions;
}

static void check_deadline(answer *a)
{
    double waited_ms = 1e3 * (a->from.waited + platform_seconds() - a->began);
    a->expired = waited_ms > a->decoded.deadline_ms;
    if (a->expired)
        error_set(&a->error, PIRUN_BAD_REQUEST,
                  "the request waited %.3g ms, past its deadline of %g ms, so it was not run; send a newer "
                  "observation, or serve fewer robots",
                  waited_ms, a->decoded.deadline_ms);
}

void answers_decode(const loaded_policy *policy, answer *answers, int count, arena *memory)
{
    double began = platform_seconds();
    for (answer *a = answers; a < answers + count; a++) {
        pirun_error err;
        a->began = began;
        if (!decode(policy, a, memory, &err))
            a->error = err;
    }

    /* Only now, as each has also waited for the others to be decoded. */
    for (answer *a = answers; a < answers + count; a++)
        if (!answer_has_failed(a))
            check_deadline(a);
}

/* ---- Inference ---- */

static void fail_remaining(answer *answers, int count, const pirun_error *err)
{
    for (answer *a = answers; a < answers + count; a++)
        if (!answer_has_failed(a))
            a->error = *err;
}

/* Returns the number of items. */
static size_t gather_items(const loaded_policy *policy, const answer *answers, int count, pirun_batch_item *items)
{
    size_t size = 0;
    for (const answer *a = answers; a < answers + count; a++)
        if (!answer_has_failed(a))
            items[size++] = (pirun_batch_item){.size = sizeof *items,
                                               .request = &a->decoded.request,
                                               .actions = a->actions,
                                               .capacity = policy_chunk_floats(policy)};
    return size;
}

static void take_outcome(pirun_context *context, const pirun_batch_item *items, size_t position, answer *a)
{
    a->error = items[position].error;
    a->position = position;
    if (!pirun_context_select(context, position))
        return;
    a->warnings = pirun_context_warnings(context, &a->warning_count);
    a->refusal = pirun_context_refusal(context);
}

int answers_infer(const loaded_policy *policy, answer *answers, int count, arena *memory)
{
    pirun_error err;
    pirun_batch_item *items = arena_alloc(memory, (size_t)count, sizeof *items, &err);
    if (!items) {
        fail_remaining(answers, count, &err);
        return 0;
    }
    size_t size = gather_items(policy, answers, count, items);
    if (size == 0)
        return 0;

    double start = platform_seconds();
    pirun_infer_batch(policy->context, items, size, &err);
    double seconds = platform_seconds() - start;

    /* The library refused the array itself, so the items have no outcomes and no actions. */
    if (!items[0].has_actions && items[0].error.code == PIRUN_OK) {
        fail_remaining(answers, count, &err);
        return 0;
    }

    size_t position = 0;
    for (answer *a = answers; a < answers + count; a++) {
        if (answer_has_failed(a))
            continue;
        a->inference = seconds;
        take_outcome(policy->context, items, position++, a);
    }
    return (int)size;
}
