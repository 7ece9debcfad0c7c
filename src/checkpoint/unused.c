#include "checkpoint/unused.h"

#include "checkpoint/weights.h"

#define BOTH_TOWERS "paligemma_with_expert."

/* The frameworks' own. */
static bool is_never_read(const char *name)
{
    static const char *const names[] = {PALIGEMMA "lm_head.weight",
                                        BOTH_TOWERS "gemma_expert.lm_head.weight",
                                        EXPERT "embed_tokens.weight",
                                        VISION "embeddings.position_ids",
                                        BOTH_TOWERS "da_head.weight",
                                        BOTH_TOWERS "da_head.bias",
                                        BOTH_TOWERS "discrete_action_embedding.weight",
                                        SMOLVLA "vlm.lm_head.weight",
                                        SMOLVLA "lm_expert.embed_tokens.weight",
                                        NULL};
    return text_find(names, name) >= 0 || text_ends_with(name, ".rotary_emb.inv_freq");
}

/* Critics, exploration noise and auxiliary losses read the network's features and feed nothing back. A module that
 * might (the policy's own encoder, a projection, an actor) must not match. */
static bool is_training_head(const char *module)
{
    static const char *const modules[] = {"value_head",     "value_heads",   "value_net",  "value_function", "v_head",
                                          "vf_head",        "q_head",        "q_heads",    "q1_head",        "q2_head",
                                          "critic",         "critics",       "noise_head", "reward_head",    "aux_head",
                                          "auxiliary_head", "progress_head", NULL};
    const char *online = text_after(module, "target_"); /* a slowly updated copy */
    module = online ? online : module;
    return text_find(modules, module) >= 0 || text_after(module, "critic_") || text_ends_with(module, "_value_head");
}

/* The item of a comma-separated list at `at`, under its canonical name. Moves `at` to the next. */
static text next_module(const char **at)
{
    *at += strspn(*at, ", ");
    size_t length = strcspn(*at, ", ");
    text module = text_format("%.*s", (int)length, *at);
    *at += length;
    if (text_ends_with(module.s, ".*"))
        module.s[strlen(module.s) - 2] = '\0';
    text canonical = weights_canonical_name(text_format("%s.", module.s).s);
    canonical.s[strlen(canonical.s) - (canonical.s[0] != '\0')] = '\0';
    return canonical;
}

static bool is_within(const char *name, const char *module)
{
    const char *rest = text_after(name, module);
    return module[0] && rest && (rest[0] == '.' || rest[0] == '\0');
}

/* The module that makes this tensor unused, or "". */
static text head_of(const reader *r, const char *name)
{
    for (const char *at = r->settings->ignore_tensors; at && *at;) {
        text module = next_module(&at);
        if (is_within(name, module.s))
            return module;
    }
    static const char *const parents[] = {(PALIGEMMA "model."), PALIGEMMA, BOTH_TOWERS, SMOLVLA, ""};
    const char *inner = NULL;
    for (int i = 0; !inner; i++)
        inner = text_after(name, parents[i]);
    size_t length = strcspn(inner, ".");
    if (!is_training_head(text_format("%.*s", (int)length, inner).s))
        return (text){""};
    return text_format("%.*s", (int)(inner + length - name), name);
}

bool unused_check(reader *r, const char *name, bool *unused)
{
    text head = head_of(r, name);
    *unused = head.s[0] || is_never_read(name);
    return !head.s[0] || reader_append(r, &r->signs.unused_heads, head.s);
}

bool unused_report(reader *r)
{
    const char *const *heads = r->signs.unused_heads;
    for (const char *at = r->settings->ignore_tensors; at && *at;) {
        text module = next_module(&at);
        if (module.s[0] && !recipe_key_matches(NULL, heads, module.s))
            return fail(r->err, PIRUN_BAD_ARGUMENT, "`ignore_tensors` names %s, but the weights have no such module",
                        module.s);
    }
    return !heads || reader_note(r, "These modules are left out, as only training uses them: %s.", text_join(heads).s);
}
