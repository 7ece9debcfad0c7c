#include "checkpoint/tokenizer_config.h"

static bool check_settings(reader *r, const cJSON *config)
{
    bool bos = true, eos = false, split = false;
    const char *side = "right";
    if (!json_get_bool(config, "add_bos_token", &bos, r->err) ||
        !json_get_bool(config, "add_eos_token", &eos, r->err) ||
        !json_get_bool(config, "split_special_tokens", &split, r->err) ||
        !json_get_string(config, "truncation_side", &side, r->err))
        return false;
    const struct {
        const char *setting;
        bool found;
    } refused[] = {
        {"add_bos_token is off", !bos},
        {"add_eos_token is on", eos},
        {"split_special_tokens is on", split},
        {"truncation_side is not right", !text_equal(side, "right")},
    };
    for (int i = 0; i < COUNT_OF(refused); i++)
        if (refused[i].found)
            return fail(r->err, PIRUN_UNSUPPORTED,
                        "%s, which pirun lacks; if training did not use that, give the tokenizer with `tokenizer`",
                        refused[i].setting);
    return true;
}

bool tokenizer_config_check(reader *r)
{
    checkpoint *c = r->out;
    /* PaliGemma's own settings are known, and any copy of its vocabulary may stand in for it. */
    bool custom = r->tokenizer_name && !text_contains_ignoring_case(r->tokenizer_name, "paligemma");
    c->trained_tokenizer = custom && c->tokenizer && !r->settings->tokenizer;
    if (!c->trained_tokenizer)
        return true;
    text path = path_join(path_parent(c->tokenizer).s, "tokenizer_config.json");
    if (!is_file(path.s))
        return true;
    const cJSON *config = json_read(path.s, r->memory, r->err);
    return config && (check_settings(r, config) || fail_in(r->err, "%s", path.s));
}
