#include "process/observation.h"

/* SmolVLM's, two before a camera's rows and one after. */
#define IMAGE_MARKERS "<fake_token_around_image><global-img><fake_token_around_image>"

/* Added tokens may lie past the table, as PaliGemma's <image> does. A prompt that yields one is refused. */
static bool check_vocabulary(const tokenizer *t, int vocabulary, guard_rules *rules, pirun_error *err)
{
    int size = tokenizer_size(t);
    if (rules->recipe->prompt.bos && tokenizer_bos(t) < 0)
        return fail(err, PIRUN_UNSUPPORTED, "the tokenizer has no <bos> token; give PaliGemma's tokenizer");
    if (tokenizer_size_without_added(t) > vocabulary || tokenizer_bos(t) >= vocabulary)
        return fail(err, PIRUN_BAD_FILE,
                    "the tokenizer has %d tokens, but the checkpoint's token table has only %d; give the tokenizer "
                    "that it was trained with",
                    size, vocabulary);
    int padding = vocabulary / 1000; /* PaliGemma's table is also found rounded up to a multiple of 64 */
    if (size + padding >= vocabulary)
        return true;
    text doubt = text_format("the tokenizer has %d tokens, but the checkpoint's token table has %d, so it is not the "
                             "one used in training; give that with `tokenizer`",
                             size, vocabulary);
    return guard_refuse_policy(rules, CHECK_TOKENIZER, doubt.s, err);
}

static bool encode_fragment(const processor *p, const char *fragment, token_list *tokens, arena *memory,
                            pirun_error *err)
{
    if (!fragment)
        return true;
    arena scratch = {0};
    bytes source = {fragment, strlen(fragment)};
    tokenizer_workspace *workspace = tokenizer_workspace_open(source.size, &scratch, err);
    if (workspace) {
        const int32_t *ids =
            tokenizer_encode(p->tokenizer, source, prompt_encoding(&p->recipe->prompt), workspace, &tokens->count);
        tokens->ids = arena_copy(memory, ids, (size_t)tokens->count, sizeof *ids, err);
    }
    arena_free(&scratch);
    if (!tokens->ids)
        return false;
    if (check_tokens_in_table(p, *tokens, err))
        return true;
    err->code = PIRUN_BAD_FILE;
    return fail_in(err, "the recipe's text around the state or the images");
}

processor *processor_open(guard_rules *rules, const tokenizer *t, int vocabulary, arena *memory, pirun_error *err)
{
    const recipe *r = rules->recipe;
    processor *p = arena_alloc(memory, 1, sizeof *p, err);
    if (!p || !check_vocabulary(t, vocabulary, rules, err))
        return NULL;
    p->recipe = r;
    p->tokenizer = t;
    p->vocabulary = vocabulary;
    bool ok = encode_fragment(p, r->prompt.state_lead, &p->fixed.state_lead, memory, err) &&
              encode_fragment(p, r->prompt.state_trail, &p->fixed.state_trail, memory, err) &&
              encode_fragment(p, r->network.image_markers ? IMAGE_MARKERS : NULL, &p->fixed.image_markers, memory, err);
    return ok ? p : NULL;
}

fixed_tokens processor_fixed_tokens(const processor *p)
{
    return p->fixed;
}

static bool open_inputs(const recipe *r, network_inputs *inputs, arena *memory, pirun_error *err)
{
    size_t side = (size_t)r->images.size, horizon = (size_t)r->actions.horizon, width = (size_t)r->actions.padded_width;
    size_t frames = (size_t)r->camera_count * (size_t)recipe_camera_frames(r, recipe_most_past(r));
    size_t states = 1 + (size_t)recipe_most_past(r);
    *inputs = (network_inputs){
        .pixels = arena_alloc(memory, frames * CHANNELS * side * side, sizeof(float), err),
        .tokens = arena_alloc(memory, (size_t)r->prompt.max_tokens, sizeof(int32_t), err),
        .states = arena_alloc(memory, states * (size_t)r->state.padded_width, sizeof(float), err),
        .noise = arena_alloc(memory, horizon * width, sizeof(float), err),
        .previous = arena_alloc(memory, horizon * width, sizeof(float), err),
        .pull = arena_alloc(memory, horizon, sizeof(float), err),
    };
    return inputs->pixels && inputs->tokens && inputs->states && inputs->noise && inputs->previous && inputs->pull;
}

observation *observation_open(const processor *p, guard *g, arena *memory, pirun_error *err)
{
    const recipe *r = p->recipe;
    size_t width = (size_t)r->actions.width;
    observation o = {
        .processor = p,
        .recipe = r,
        .guard = g,
        .before_first = arena_alloc(memory, width, sizeof(float), err),
        .before_takeover = arena_alloc(memory, width, sizeof(float), err),
        .normalized_state = arena_alloc(memory, (size_t)r->state.padded_width, sizeof(double), err),
        .resizer = resizer_open(&r->images, memory, err),
        .prompt = arena_alloc(memory, prompt_capacity(r), 1, err),
        .tokenizer = tokenizer_workspace_open(prompt_capacity(r), memory, err),
        .row = arena_alloc(memory, width, sizeof(double), err),
        .actions = arena_alloc(memory, (size_t)r->actions.horizon * width, sizeof(float), err),
    };
    bool ok = o.before_first && o.before_takeover && o.normalized_state && o.resizer && o.prompt && o.tokenizer &&
              o.row && o.actions && robot_state_open(r, memory, &o.state, err) &&
              robot_state_open(r, memory, &o.past_state, err) && open_inputs(r, &o.inputs, memory, err);
    return ok ? arena_copy(memory, &o, 1, sizeof o, err) : NULL;
}

const network_inputs *observation_prepare(observation *o, const pirun_request *request, pirun_error *err)
{
    o->prepared = prepare_past(o, request, err) && prepare_state(o, request, err) && prepare_prompt(o, request, err) &&
                  prepare_noise(o, request, err) && prepare_chunking(o, request, err) &&
                  prepare_cameras(o, request, err);
    if (!o->prepared)
        return NULL;
    prepare_steps(o, request);
    return &o->inputs;
}
