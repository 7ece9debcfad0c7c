#include "runner/parts.h"

bool parts_begin(policy_parts *p, const char *path, const pirun_options *options, bool inspecting, pirun_error *err)
{
    if (!path || !path[0])
        return fail(err, PIRUN_BAD_ARGUMENT, "no model is given; name a checkpoint's folder");
    if (!options_copy(options, &p->options, err))
        return false;
    p->options.checkpoint.inspecting = inspecting;
    return true;
}

bool parts_open_processing(policy_parts *p, pirun_error *err)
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

static bool read_tokenizer(policy_parts *p, pirun_error *err)
{
    if (!p->checkpoint.tokenizer)
        return true;
    p->tokenizer = tokenizer_read(p->checkpoint.tokenizer, &p->memory, err);
    if (!p->tokenizer)
        return false;
    const recipe_prompt *prompt = &p->checkpoint.recipe.prompt;
    const char *setting = tokenizer_other_framing(p->tokenizer, prompt->bos, prompt->truncation == TRUNCATE_LEFT);
    if (setting && p->checkpoint.trained_tokenizer)
        return fail(err, PIRUN_UNSUPPORTED,
                    "%s: by its %s a prompt is not %s, cut at its %s, and pirun lacks other forms; if training did not "
                    "use that, give the tokenizer with `tokenizer`",
                    p->checkpoint.tokenizer, setting, prompt->bos ? "BOS and the text" : "the bare text",
                    prompt->truncation == TRUNCATE_LEFT ? "start" : "end");
    return true;
}

bool parts_read_model(policy_parts *p, pirun_error *err)
{
    checkpoint *c = &p->checkpoint;
    p->model = (model){.weights = &c->weights, .recipe = &c->recipe, .max_batch = options_max_batch(&p->options)};
    if (!model_read_shape(&c->weights, &c->recipe, &p->model.shape, err))
        return fail_in(err, "%s", c->folder);
    if (!read_tokenizer(p, err) || !parts_open_processing(p, err))
        return false;
    if (p->processor)
        p->model.tokens = processor_fixed_tokens(p->processor);
    return true;
}

void parts_close(policy_parts *p)
{
    arena_free(&p->memory);
    checkpoint_close(&p->checkpoint);
    arena_free(&p->options.memory);
}
