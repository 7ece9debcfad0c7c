#include "checkpoint/tokenizer_config.h"

static bool read_truncation(reader *r, const cJSON *config)
{
    static const char *const sides[] = {[TRUNCATE_RIGHT] = "right", [TRUNCATE_LEFT] = "left", NULL};
    int side = TRUNCATE_RIGHT;
    if (!json_get_choice(config, "truncation_side", sides, &side, r->err))
        return false;
    if (!json_field(json_field(r->changes, "prompt"), "truncation"))
        r->recipe->prompt.truncation = (truncation_side)side;
    return true;
}

static bool check_settings(reader *r, const cJSON *config)
{
    bool bos = r->recipe->prompt.bos, eos = false, split = false, space = false;
    if (!json_get_bool(config, "add_bos_token", &bos, r->err) ||
        !json_get_bool(config, "add_eos_token", &eos, r->err) ||
        !json_get_bool(config, "split_special_tokens", &split, r->err) ||
        !json_get_bool(config, "add_prefix_space", &space, r->err))
        return false;
    const struct {
        const char *setting;
        bool found;
    } refused[] = {
        {bos ? "add_bos_token is on" : "add_bos_token is off", bos != r->recipe->prompt.bos},
        {"add_eos_token is on", eos},
        {"split_special_tokens is on", split},
        {"add_prefix_space is on", space && r->signs.smolvla},
    };
    for (int i = 0; i < COUNT_OF(refused); i++)
        if (refused[i].found)
            return fail(r->err, PIRUN_UNSUPPORTED,
                        "%s, which pirun lacks; if training did not use that, give the tokenizer with `tokenizer`",
                        refused[i].setting);
    return true;
}

bool tokenizer_config_read(reader *r)
{
    checkpoint *c = r->out;
    /* PaliGemma's own settings are known, and any copy of its vocabulary may stand in for it. */
    bool custom =
        r->signs.smolvla || (r->tokenizer_name && !text_contains_ignoring_case(r->tokenizer_name, "paligemma"));
    c->trained_tokenizer = custom && c->tokenizer && !r->settings->tokenizer;
    if (!c->trained_tokenizer)
        return true;
    text path = path_join(path_parent(c->tokenizer).s, "tokenizer_config.json");
    if (!is_file(path.s))
        return true;
    const cJSON *config = json_read(path.s, r->memory, r->err);
    return config && ((check_settings(r, config) && read_truncation(r, config)) || fail_in(r->err, "%s", path.s));
}
