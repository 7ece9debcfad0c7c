#include "process/observation.h"
#include "process/request.h"

/* Added tokens may lie past the table, as PaliGemma's <image> does. A prompt that yields one is refused. */
static bool check_vocabulary(const tokenizer *t, int vocabulary, const logger *log, pirun_error *err)
{
    int size = tokenizer_size(t);
    if (tokenizer_size_without_added(t) > vocabulary || tokenizer_bos(t) >= vocabulary)
        return fail(err, PIRUN_BAD_FILE,
                    "the tokenizer has %d tokens, but the checkpoint's token table has only %d; give the tokenizer "
                    "that it was trained with",
                    size, vocabulary);
    if (size < vocabulary)
        log_warning(log,
                    "the tokenizer has %d tokens, but the checkpoint's token table has %d; check that it is the one "
                    "used in training",
                    size, vocabulary);
    return true;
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
            tokenizer_encode(p->tokenizer, source, p->recipe->prompt.special_tokens, workspace, &tokens->count);
        tokens->ids = arena_copy(memory, ids, (size_t)tokens->count, sizeof *ids, err);
    }
    arena_free(&scratch);
    if (!tokens->ids)
        return false;
    if (check_tokens_in_table(p, *tokens, err))
        return true;
    err->code = PIRUN_BAD_FILE;
    return fail_in(err, "the recipe's text around the state");
}

processor *processor_open(const recipe *r, const tokenizer *t, int vocabulary, const logger *log, arena *memory,
                          pirun_error *err)
{
    processor *p = arena_alloc(memory, 1, sizeof *p, err);
    if (!p || !check_vocabulary(t, vocabulary, log, err))
        return NULL;
    p->recipe = r;
    p->tokenizer = t;
    p->vocabulary = vocabulary;
    p->log = log;
    bool ok = encode_fragment(p, r->prompt.state_lead, &p->state_lead, memory, err) &&
              encode_fragment(p, r->prompt.state_trail, &p->state_trail, memory, err);
    return ok ? p : NULL;
}

token_list processor_state_lead(const processor *p)
{
    return p->state_lead;
}

token_list processor_state_trail(const processor *p)
{
    return p->state_trail;
}

static bool open_inputs(const recipe *r, network_inputs *inputs, arena *memory, pirun_error *err)
{
    size_t side = (size_t)r->images.size, horizon = (size_t)r->actions.horizon, width = (size_t)r->actions.padded_width;
    *inputs = (network_inputs){
        .pixels = arena_alloc(memory, (size_t)r->camera_count * CHANNELS * side * side, sizeof(float), err),
        .tokens = arena_alloc(memory, (size_t)r->prompt.max_tokens, sizeof(int32_t), err),
        .state = arena_alloc(memory, (size_t)r->state.padded_width, sizeof(float), err),
        .noise = arena_alloc(memory, horizon * width, sizeof(float), err),
        .previous = arena_alloc(memory, horizon * width, sizeof(float), err),
        .pull = arena_alloc(memory, horizon, sizeof(float), err),
    };
    return inputs->pixels && inputs->tokens && inputs->state && inputs->noise && inputs->previous && inputs->pull;
}

observation *observation_open(processor *p, arena *memory, pirun_error *err)
{
    const recipe *r = p->recipe;
    size_t width = (size_t)r->actions.width;
    observation o = {
        .processor = p,
        .recipe = r,
        .state = arena_alloc(memory, (size_t)r->state.padded_width, sizeof(double), err),
        .normalized_state = arena_alloc(memory, (size_t)r->state.padded_width, sizeof(double), err),
        .resizer = resizer_open(&r->images, memory, err),
        .prompt = arena_alloc(memory, prompt_capacity(r), 1, err),
        .tokenizer = tokenizer_workspace_open(prompt_capacity(r), memory, err),
        .row = arena_alloc(memory, width, sizeof(double), err),
        .actions = arena_alloc(memory, (size_t)r->actions.horizon * width, sizeof(float), err),
    };
    bool ok = o.state && o.normalized_state && o.resizer && o.prompt && o.tokenizer && o.row && o.actions &&
              open_inputs(r, &o.inputs, memory, err);
    return ok ? arena_copy(memory, &o, 1, sizeof o, err) : NULL;
}

const network_inputs *observation_prepare(observation *o, const pirun_request *request, pirun_error *err)
{
    pirun_request checked;
    o->prepared = request_read(request, &checked, err) && prepare_state(o, &checked, err) &&
                  prepare_prompt(o, &checked, err) && prepare_noise(o, &checked, err) &&
                  prepare_chunking(o, &checked, err) && prepare_cameras(o, &checked, err);
    return o->prepared ? &o->inputs : NULL;
}

text column_label(const char *const *names, int column)
{
    for (int i = 0; names && names[i]; i++)
        if (i == column)
            return text_format("%d (%.100s)", column, names[i]);
    return text_format("%d", column);
}
