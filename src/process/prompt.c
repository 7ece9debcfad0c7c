/* Fills the template with the task and the state, and tokenises it. */
#include "base/utf8.h"
#include "process/normalize.h"
#include "process/observation.h"

#include <math.h>

size_t prompt_capacity(const recipe *r)
{
    return strlen(r->prompt.template) + RECIPE_MAX_TASK_BYTES + (size_t)r->state.padded_width * sizeof "255" +
           sizeof "\n";
}

/* As for Python's str.strip. */
static bool is_white_space(uint32_t c)
{
    return (c >= 0x09 && c <= 0x0D) || (c >= 0x1C && c <= 0x20) || c == 0x85 || c == 0xA0 || c == 0x1680 ||
           (c >= 0x2000 && c <= 0x200A) || c == 0x2028 || c == 0x2029 || c == 0x202F || c == 0x205F || c == 0x3000;
}

static bytes stripped(bytes task)
{
    size_t first = 0, end = 0;
    for (size_t at = 0, size; at < task.size; at += size) {
        uint32_t code_point = 0;
        size = utf8_decode(task.data + at, task.size - at, &code_point);
        if (!is_white_space(code_point)) {
            first = end == 0 ? at : first;
            end = at + size;
        }
    }
    return (bytes){task.data + first, end - first};
}

static char *write_task(char *out, bytes task, bool clean)
{
    task = clean ? stripped(task) : task;
    memcpy(out, task.data, task.size);
    for (size_t i = 0; clean && i < task.size; i++)
        if (out[i] == '_' || out[i] == '\n')
            out[i] = ' ';
    return out + task.size;
}

static int bin_of(const recipe *r, double value)
{
    if (r->prompt.binning == BINS_FLOOR)
        return (int)fmax(-1, fmin(255, floor(128 * value) + 128));
    return (int)fmin(255, rounded(r->float64, fmax(-1, fmin(1, value)) + 1) * 128);
}

static char *write_state(char *out, const observation *o)
{
    const recipe *r = o->recipe;
    int count = r->prompt.padded_state ? r->state.padded_width : o->state.width;
    for (int i = 0; i < count; i++) {
        bool fixed = i >= o->state.width && r->prompt.padding_bin >= 0;
        int bin = fixed ? r->prompt.padding_bin : bin_of(r, o->normalized_state[i]);
        out += snprintf(out, sizeof " 255", i > 0 ? " %d" : "%d", bin);
    }
    return out;
}

static bytes fill_template(const observation *o, bytes task)
{
    const recipe_prompt *prompt = &o->recipe->prompt;
    char *out = o->prompt;
    for (const char *at = prompt->template; *at;) {
        const char *after_task = text_after(at, "{task}"), *after_state = text_after(at, "{state}");
        if (after_task)
            out = write_task(out, task, prompt->clean);
        else if (after_state)
            out = write_state(out, o);
        else
            *out++ = *at;
        at = after_task ? after_task : after_state ? after_state : at + 1;
    }
    if (prompt->newline == NEWLINE_IF_MISSING && (out == o->prompt || out[-1] != '\n'))
        *out++ = '\n';
    return (bytes){o->prompt, (size_t)(out - o->prompt)};
}

unsigned prompt_encoding(const recipe_prompt *prompt)
{
    return (prompt->special_tokens ? ENCODE_SPECIAL_TOKENS : 0) | (prompt->split_digits ? 0 : ENCODE_JOINED_DIGITS);
}

/* Drops the earliest tokens after any BOS, until there is room for `count` more. */
static void make_room(const recipe_prompt *prompt, network_inputs *inputs, int count)
{
    int32_t *first = inputs->tokens + prompt->bos;
    int dropped = MAX(0, inputs->token_count + count - prompt->max_tokens);
    inputs->token_count -= dropped;
    memmove(first, first + dropped, (size_t)(inputs->token_count - prompt->bos) * sizeof *first);
}

/* Keeps the tokens that fit, and returns how many the text had. */
static int append_tokens(observation *o, bytes source)
{
    const recipe_prompt *prompt = &o->recipe->prompt;
    int count, first = 0;
    const int32_t *ids =
        tokenizer_encode(o->processor->tokenizer, source, prompt_encoding(prompt), o->tokenizer, &count);
    if (prompt->truncation == TRUNCATE_LEFT) {
        first = MAX(0, count - (prompt->max_tokens - prompt->bos));
        make_room(prompt, &o->inputs, count - first);
    }
    for (int i = first; i < count && o->inputs.token_count < prompt->max_tokens; i++)
        o->inputs.tokens[o->inputs.token_count++] = ids[i];
    return count;
}

bool check_tokens_in_table(const processor *p, token_list tokens, pirun_error *err)
{
    for (int i = 0; i < tokens.count; i++) {
        if (tokens.ids[i] < p->vocabulary)
            continue;
        bytes spelling = tokenizer_added_spelling(p->tokenizer, tokens.ids[i]);
        return fail_request(err,
                            "the prompt has the token %.*s (id %d), but the checkpoint's token table has only %d rows; "
                            "remove that text from the prompt",
                            (int)spelling.size, spelling.data, tokens.ids[i], p->vocabulary);
    }
    return true;
}

bool prepare_prompt(observation *o, const pirun_request *request, pirun_error *err)
{
    const recipe_prompt *prompt = &o->recipe->prompt;
    bytes task = {.data = request->prompt ? request->prompt : prompt->fallback};
    if (!task.data)
        return fail_request(err, "there is no prompt, and the policy has no default; give the task as a sentence");
    task.size = strnlen(task.data, RECIPE_MAX_TASK_BYTES + 1);
    if (task.size > RECIPE_MAX_TASK_BYTES)
        return fail_request(err, "the prompt is longer than the limit of %d bytes", RECIPE_MAX_TASK_BYTES);
    if (!utf8_is_valid(task.data, task.size))
        return fail_request(err, "the prompt is not valid UTF-8; convert it from the encoding that it has");
    if (request->prompt && stripped(task).size == 0)
        guard_warn(o->guard, CHECK_EMPTY_PROMPT, "", "the prompt is empty, so the policy acts without a task");
    o->inputs.token_count = 0;
    if (prompt->bos)
        o->inputs.tokens[o->inputs.token_count++] = tokenizer_bos(o->processor->tokenizer);
    int needed = prompt->bos + append_tokens(o, fill_template(o, task));
    if (prompt->newline == NEWLINE_SEPARATE)
        needed += append_tokens(o, (bytes){"\n", 1});
    if (needed > prompt->max_tokens &&
        !guard_refuse(o->guard, CHECK_TRUNCATED_PROMPT, "", err,
                      "the prompt is truncated from %d tokens to the policy's %d%s; shorten the task", needed,
                      prompt->max_tokens, strstr(prompt->template, "{state}") ? ", and the state is near its end" : ""))
        return false;
    return check_tokens_in_table(o->processor, (token_list){o->inputs.tokens, o->inputs.token_count}, err);
}
