/* An answer as the message that goes back. docs/serving.md lists the fields. */
#include "base/platform.h"
#include "cli/description.h"
#include "cli/flag_names.h"
#include "request/answer.h"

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

static void put_timing(msgpack_packer *to, const answer *a)
{
    wire_put_text(to, "policy_timing");
    msgpack_pack_map(to, 1);
    put_milliseconds(to, "infer_ms", a->inference);

    bool has_last_round = a->from.last_round > 0;
    wire_put_text(to, "server_timing");
    msgpack_pack_map(to, has_last_round ? 3 : 2);
    put_milliseconds(to, "infer_ms", platform_seconds() - a->began);
    if (has_last_round)
        put_milliseconds(to, "prev_total_ms", a->from.last_round);
    put_milliseconds(to, "wait_ms", a->from.waited);
}

/* Plain lists and maps: openpi's chunk broker would take a row from any array. */
void answer_put_warnings(msgpack_packer *to, const pirun_warning *warnings, size_t count, bool names_flags)
{
    wire_put_text(to, "warnings");
    msgpack_pack_array(to, count);
    for (size_t i = 0; i < count; i++) {
        const pirun_warning *w = &warnings[i];
        msgpack_pack_map(to, 3);
        put_text_field(to, "code", w->code);
        put_text_field(to, "subject", w->subject);
        put_text_field(to, "message", names_flags ? with_flags(w->message).s : w->message);
    }
}

/* openpi's fields come first, in its order. */
void answer_put_reply(const loaded_policy *policy, const answer *a, buffer *out)
{
    const wire_value *id = a->decoded.id;
    msgpack_packer to = wire_packer(out);
    msgpack_pack_map(&to, id ? 6 : 5);
    wire_put_text(&to, "actions");
    wire_put_rows(&to, a->actions, (size_t)policy->horizon, policy->action_width);
    put_timing(&to, a);
    answer_put_warnings(&to, a->warnings, a->warning_count, a->from.names_flags);
    put_text_field(&to, "fingerprint", string_at(policy->description, "fingerprint"));
    if (id) {
        wire_put_text(&to, "id");
        msgpack_pack_object(&to, *id);
    }
}
