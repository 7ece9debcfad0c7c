/* Picks a reader by a file's content. */
#include "formats/json.h"
#include "formats/tokenizer/vocabulary.h"

/* A SentencePiece model starts with the tag of its first piece, which is a line feed, and that piece's length. */
static bool is_sentencepiece(bytes source)
{
    return source.size > 2 && source.data[0] == '\n' && source.data[2] == '\n' && source.data[1] != '{';
}

static int32_t find_bos(const tokenizer *t)
{
    static const char *const spellings[] = {"<bos>", "<s>"};
    for (int i = 0; i < COUNT_OF(spellings); i++) {
        const piece *found = piece_find(&t->raw_literals, bytes_of(spellings[i]));
        found = found ? found : piece_find(&t->pieces, bytes_of(spellings[i]));
        if (found)
            return found->id;
    }
    return NO_TOKEN;
}

/* Otherwise part of a prompt could vanish unseen. SmolVLM's byte-level vocabulary does lack a few bytes that
 * no task has, and training dropped those too. */
static bool check_covers_all_text(const tokenizer *t, pirun_error *err)
{
    for (int i = 0; !t->byte_level && t->unknown == NO_TOKEN && i < COUNT_OF(t->byte_ids); i++)
        if (t->byte_ids[i] == NO_TOKEN)
            return fail(
                err, PIRUN_UNSUPPORTED,
                "it has neither all byte tokens nor an unknown token; give the tokenizer of the policy's backbone");
    return true;
}

const tokenizer *tokenizer_parse(bytes source, arena *memory, pirun_error *err)
{
    if (source.size >= 2 && memcmp(source.data, "\x1F\x8B", 2) == 0)
        return (void)fail(err, PIRUN_BAD_FILE, "it is compressed; unpack it with gunzip"), NULL;
    tokenizer *t = arena_alloc(memory, 1, sizeof *t, err);
    if (!t)
        return NULL;
    *t = (tokenizer){.space = " ", .unknown = NO_TOKEN};
    for (int i = 0; i < COUNT_OF(t->byte_ids); i++)
        t->byte_ids[i] = NO_TOKEN;
    bool ok = (is_sentencepiece(source) ? tokenizer_from_sentencepiece : tokenizer_from_json)(t, source, memory, err);
    if (!ok || !check_covers_all_text(t, err))
        return NULL;
    t->bos = find_bos(t);
    return t;
}

const tokenizer *tokenizer_read(const char *path, arena *memory, pirun_error *err)
{
    arena scratch = {0};
    bytes source;
    const tokenizer *t = NULL;
    if (file_read(path, JSON_FILE_LIMIT, &scratch, &source, err)) {
        t = tokenizer_parse(source, memory, err);
        if (!t)
            error_prefix(err, "the tokenizer %s", path);
    }
    arena_free(&scratch);
    return t;
}

int tokenizer_size(const tokenizer *t)
{
    return t->size;
}

int tokenizer_size_without_added(const tokenizer *t)
{
    return t->added_from;
}

static bytes find_spelling(const piece_map *map, int32_t id)
{
    for (size_t i = 0; i <= map->mask; i++)
        if (map->slots[i].spelling && map->slots[i].id == id)
            return (bytes){map->slots[i].spelling, map->slots[i].length};
    return (bytes){"", 0};
}

bytes tokenizer_added_spelling(const tokenizer *t, int32_t id)
{
    bytes spelling = find_spelling(&t->raw_literals, id);
    return spelling.size > 0 ? spelling : find_spelling(&t->literals, id);
}

const char *tokenizer_other_framing(const tokenizer *t, bool starts_with_bos, bool truncates_left)
{
    if (t->framing != (starts_with_bos ? FRAMING_BOS : FRAMING_NONE))
        return "post_processor";
    return t->truncates_left && !truncates_left ? "truncation.direction" : NULL;
}

int32_t tokenizer_bos(const tokenizer *t)
{
    return t->bos;
}
