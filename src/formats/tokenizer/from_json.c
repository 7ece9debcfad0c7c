/* Hugging Face's tokenizer.json. Its padding, truncation and post-processor are the recipe's business. */
#include "base/utf8.h"
#include "formats/json.h"
#include "formats/tokenizer/vocabulary.h"

static const char *string_field(const cJSON *object, const char *name)
{
    const char *value = cJSON_GetStringValue(json_field(object, name));
    return value ? value : "";
}

/* Whether a normalizer or pre-tokenizer is of this type, and looks for a plain space. */
static bool acts_on_spaces(const cJSON *step, const char *type)
{
    return text_equal(string_field(step, "type"), type) &&
           text_equal(string_field(json_field(step, "pattern"), "String"), " ");
}

/* Looks through a Sequence that has one step or none. */
static const cJSON *only_step(const cJSON *step, const char *list_name)
{
    const cJSON *list = json_field(step, list_name);
    return cJSON_IsArray(list) && cJSON_GetArraySize(list) <= 1 ? list->child : step;
}

static bool read_normalizer(tokenizer *t, const cJSON *root, pirun_error *err)
{
    const cJSON *step = only_step(json_field(root, "normalizer"), "normalizers");
    if (!step)
        return true;
    bytes mark = bytes_of(string_field(step, "content"));
    uint32_t code_point;
    if (!acts_on_spaces(step, "Replace") || mark.size == 0 ||
        utf8_decode(mark.data, mark.size, &code_point) != mark.size)
        return fail_unimplemented(err, "a %.80s normalizer that does more than replace spaces",
                                  string_field(step, "type"));
    memcpy(t->space, mark.data, mark.size + 1);
    return true;
}

static bool is_of_type(const cJSON *step, const char *type)
{
    return text_equal(string_field(step, "type"), type);
}

static bool is_plain_byte_level(const cJSON *step)
{
    return is_of_type(step, "ByteLevel") && cJSON_IsFalse(json_field(step, "add_prefix_space")) &&
           !cJSON_IsFalse(json_field(step, "use_regex"));
}

/* Gemma's splits at spaces, after they have all been replaced. SmolVLM's splits off digits, and is then byte-level. */
static bool read_pre_tokenizer(tokenizer *t, const cJSON *root, pirun_error *err)
{
    const cJSON *step = only_step(json_field(root, "pre_tokenizer"), "pretokenizers");
    const cJSON *steps = json_field(step, "pretokenizers");
    t->splits_digits = cJSON_GetArraySize(steps) == 2 && is_of_type(steps->child, "Digits") &&
                       cJSON_IsTrue(json_field(steps->child, "individual_digits"));
    t->byte_level = is_plain_byte_level(t->splits_digits ? steps->child->next : step);
    bool spaces_are_replaced = t->space[0] != ' ';
    if (!step || (t->byte_level && !spaces_are_replaced))
        return true;
    return (acts_on_spaces(step, "Split") && !cJSON_IsTrue(json_field(step, "invert")) && spaces_are_replaced) ||
           fail_unimplemented(err, "a %.80s pre-tokenizer", string_field(step, "type"));
}

static bool check_switched_off(const cJSON *object, const char *const *settings, pirun_error *err)
{
    for (; *settings; settings++) {
        const cJSON *value = json_field(object, *settings);
        if (cJSON_IsTrue(value) || (cJSON_IsNumber(value) && value->valuedouble != 0) ||
            *string_field(object, *settings))
            return fail_unimplemented(err, "%s", *settings);
    }
    return true;
}

static bool check_model(const cJSON *model, pirun_error *err)
{
    static const char *const settings[] = {"dropout", "continuing_subword_prefix", "end_of_word_suffix",
                                           "ignore_merges", NULL};
    const char *type = string_field(model, "type");
    if (*type && !text_equal(type, "BPE"))
        return fail_unimplemented(err, "a %.80s model", type);
    if (!cJSON_IsObject(json_field(model, "vocab")) || !cJSON_IsArray(json_field(model, "merges")))
        return fail(err, PIRUN_BAD_FILE,
                    "it has no model.vocab and model.merges; give a tokenizer.json or a .model file");
    return check_switched_off(model, settings, err);
}

static bool read_id(const cJSON *id, const char *spelling, piece *value, pirun_error *err)
{
    if (!json_is_integer(id, 0, TOKENIZER_MAX_PIECES - 1))
        return json_fail_expected(id, text_format("token \"%.80s\"", spelling).s,
                                  text_format("an id below %d", TOKENIZER_MAX_PIECES).s, err);
    value->id = id->valueint;
    return true;
}

static bool read_pieces(tokenizer *t, const cJSON *model, arena *memory, pirun_error *err)
{
    const cJSON *vocabulary = json_field(model, "vocab");
    bool byte_fallback = cJSON_IsTrue(json_field(model, "byte_fallback"));
    if (!piece_map_open(&t->pieces, (size_t)cJSON_GetArraySize(vocabulary), memory, err))
        return false;
    for (const cJSON *item = vocabulary->child; item; item = item->next) {
        piece value = {0};
        if (!read_id(item, item->string, &value, err) ||
            !tokenizer_add(t, &t->pieces, bytes_of(item->string), value, memory, err))
            return false;
        if (byte_fallback)
            tokenizer_note_byte(t, bytes_of(item->string), value.id);
    }
    const piece *unknown = piece_find(&t->pieces, bytes_of(string_field(model, "unk_token")));
    t->unknown = unknown ? unknown->id : NO_TOKEN;
    t->fuse_unknown = cJSON_IsTrue(json_field(model, "fuse_unk"));
    return true;
}

/* A merge is written "a b" or ["a", "b"]. */
static bool split_merge(const cJSON *merge, bytes *left, bytes *right)
{
    const char *space = cJSON_IsString(merge) ? strchr(merge->valuestring, ' ') : NULL;
    if (space) {
        *left = (bytes){merge->valuestring, (size_t)(space - merge->valuestring)};
        *right = bytes_of(space + 1);
        return true;
    }
    if (cJSON_GetArraySize(merge) != 2 || !cJSON_IsString(merge->child) || !cJSON_IsString(merge->child->next))
        return false;
    *left = bytes_of(merge->child->valuestring);
    *right = bytes_of(merge->child->next->valuestring);
    return true;
}

static bool add_merge(tokenizer *t, const cJSON *merge, int32_t rank)
{
    bytes first, second;
    char joined[TOKENIZER_MAX_PIECE_BYTES];
    if (!split_merge(merge, &first, &second) || first.size + second.size > sizeof joined)
        return false;
    memcpy(joined, first.data, first.size);
    memcpy(joined + first.size, second.data, second.size);
    piece *merged = piece_find(&t->pieces, (bytes){joined, first.size + second.size});
    if (!merged)
        return false;
    int32_t *link = tokenizer_rule(t, merged, first.size); /* a repeated merge takes the earlier one's place */
    t->rules[rank] = (merge_rule){t->rules[*link].next, (uint8_t)first.size};
    *link = rank;
    return true;
}

static bool read_merges(tokenizer *t, const cJSON *merges, arena *memory, pirun_error *err)
{
    t->rules = arena_alloc(memory, (size_t)cJSON_GetArraySize(merges) + 1, sizeof *t->rules, err);
    if (!t->rules)
        return false;
    int32_t index = 0;
    for (const cJSON *merge = merges->child; merge; merge = merge->next, index++)
        if (!add_merge(t, merge, index + 1))
            return fail(err, PIRUN_BAD_FILE, "model.merges[%d] is not two pieces that make a third", index);
    return true;
}

static bool add_literal(tokenizer *t, const cJSON *token, arena *memory, pirun_error *err)
{
    static const char *const settings[] = {"single_word", "lstrip", "rstrip", NULL};
    bytes spelling = bytes_of(string_field(token, "content"));
    piece value = {.special = cJSON_IsTrue(json_field(token, "special"))};
    if (!read_id(json_field(token, "id"), spelling.data, &value, err))
        return false;
    if (!check_switched_off(token, settings, err))
        return fail_in(err, "added token %.80s", spelling.data);
    if (!cJSON_IsTrue(json_field(token, "normalized")) || spelling.size > TOKENIZER_MAX_PIECE_BYTES)
        return tokenizer_add(t, &t->raw_literals, spelling, value, memory, err);
    char replaced[UTF8_MAX_BYTES * TOKENIZER_MAX_PIECE_BYTES];
    return tokenizer_add(t, &t->literals, tokenizer_replace_spaces(t, spelling, replaced), value, memory, err);
}

static bool read_added_tokens(tokenizer *t, const cJSON *tokens, arena *memory, pirun_error *err)
{
    size_t count = (size_t)cJSON_GetArraySize(tokens);
    t->added_from = t->size;
    if (!piece_map_open(&t->raw_literals, count, memory, err) || !piece_map_open(&t->literals, count, memory, err))
        return false;
    for (const cJSON *token = tokens ? tokens->child : NULL; token; token = token->next)
        if (!add_literal(t, token, memory, err))
            return false;
    return true;
}

static framing find_framing(const cJSON *root)
{
    const cJSON *processor = only_step(json_field(root, "post_processor"), "processors");
    const cJSON *pieces = json_field(processor, "single");
    if (!processor || is_of_type(processor, "ByteLevel") || cJSON_GetArraySize(pieces) == 1)
        return FRAMING_NONE;
    const char *first = string_field(json_field(cJSON_GetArrayItem(pieces, 0), "SpecialToken"), "id");
    bool starts_with_bos = text_equal(first, "<bos>") || text_equal(first, "<s>");
    return starts_with_bos && cJSON_GetArraySize(pieces) == 2 ? FRAMING_BOS : FRAMING_OTHER;
}

bool tokenizer_from_json(tokenizer *t, bytes source, arena *memory, pirun_error *err)
{
    arena scratch = {0};
    const cJSON *root = json_parse(source, &scratch, err), *model = json_field(root, "model");
    if (!root && err->code == PIRUN_BAD_FILE)
        error_prefix(err, "it is neither a SentencePiece model nor valid JSON");
    bool ok = root && check_model(model, err) && read_normalizer(t, root, err) && read_pre_tokenizer(t, root, err) &&
              read_pieces(t, model, memory, err) && read_merges(t, json_field(model, "merges"), memory, err) &&
              read_added_tokens(t, json_field(root, "added_tokens"), memory, err);
    t->framing = find_framing(root);
    t->truncates_left = text_equal(string_field(json_field(root, "truncation"), "direction"), "Left");
    arena_free(&scratch);
    return ok;
}
