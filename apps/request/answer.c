#include "request/answer.h"

#include "base/platform.h"
#include "cli/description.h"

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

static bool check_deadline(const sender *from, answer *result, pirun_error *err)
{
    double waited = 1e3 * (from->waited + platform_seconds() - result->began);
    result->expired = waited > result->decoded.deadline_ms;
    return !result->expired ||
           fail_wire(err,
                     "the request waited %.3g ms, past its deadline of %g ms, so it was not run; send a newer "
                     "observation, or serve fewer robots",
                     waited, result->decoded.deadline_ms);
}

bool answer_message(const loaded_policy *policy, bytes message, const sender *from, arena *memory, answer *result,
                    pirun_error *err)
{
    *result = (answer){.began = platform_seconds()};
    if (!message_decode(message, MESSAGE_LIVE, policy->description, memory, &result->decoded, err) ||
        !continue_last_chunk(policy, from, &result->decoded, err) || !check_deadline(from, result, err))
        return false;
    pirun_request *request = &result->decoded.request;
    request->client = from->name;
    request->history = from->history;
    request->dry_run = from->dry_run;
    if (!request->noise && !request->use_seed) { /* drawn here, so that a recording can hold it */
        request->use_seed = true;
        request->seed = platform_entropy();
    }
    double start = platform_seconds();
    size_t capacity = (size_t)policy->horizon * policy->action_width;
    result->has_run = true;
    bool ok = pirun_infer(policy->context, request, policy->actions, capacity, err) == PIRUN_OK;
    result->inference = platform_seconds() - start;
    return ok;
}

/* ---- The reply ---- */

static void put_milliseconds(msgpack_packer *to, const char *name, double seconds)
{
    wire_put_text(to, name);
    msgpack_pack_double(to, 1e3 * seconds);
}

static void put_text_field(msgpack_packer *to, const char *name, const char *value)
{
    wire_put_text(to, name);
    wire_put_text(to, value);
}

static void put_timing(msgpack_packer *to, const sender *from, const answer *result)
{
    wire_put_text(to, "policy_timing");
    msgpack_pack_map(to, 1);
    put_milliseconds(to, "infer_ms", result->inference);
    wire_put_text(to, "server_timing");
    msgpack_pack_map(to, from->last_round > 0 ? 3 : 2);
    put_milliseconds(to, "infer_ms", platform_seconds() - result->began);
    if (from->last_round > 0)
        put_milliseconds(to, "prev_total_ms", from->last_round);
    put_milliseconds(to, "wait_ms", from->waited);
}

/* Plain lists and maps: openpi's chunk broker would take a row from any array. */
static void put_warnings(msgpack_packer *to, const pirun_context *context)
{
    size_t count;
    const pirun_warning *warnings = pirun_context_warnings(context, &count);
    wire_put_text(to, "warnings");
    msgpack_pack_array(to, count);
    for (size_t i = 0; i < count; i++) {
        msgpack_pack_map(to, 3);
        put_text_field(to, "code", warnings[i].code);
        put_text_field(to, "subject", warnings[i].subject);
        put_text_field(to, "message", warnings[i].message);
    }
}

/* openpi's fields come first, in its order. */
void answer_put_reply(const loaded_policy *policy, const sender *from, const answer *result, buffer *out)
{
    const wire_value *id = result->decoded.id;
    msgpack_packer to = wire_packer(out);
    msgpack_pack_map(&to, id ? 6 : 5);
    wire_put_text(&to, "actions");
    wire_put_rows(&to, policy->actions, (size_t)policy->horizon, policy->action_width);
    put_timing(&to, from, result);
    put_warnings(&to, policy->context);
    put_text_field(&to, "fingerprint", string_at(policy->description, "fingerprint"));
    if (id) {
        wire_put_text(&to, "id");
        msgpack_pack_object(&to, *id);
    }
}
