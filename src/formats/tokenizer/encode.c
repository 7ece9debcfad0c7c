/* Literals are cut out first. The text between them, or each of its words, starts as single characters, and the
 * neighbours with the lowest rank, leftmost first, are merged until none can be. A heap keeps that to O(n log n). */
#include "base/numbers.h"
#include "base/utf8.h"
#include "formats/tokenizer/byte_level.h"
#include "formats/tokenizer/vocabulary.h"

typedef struct {
    bytes spelling; /* empty once it is merged into the one before */
    int32_t id;
    int before, after; /* -1 at the ends */
} symbol;

typedef struct {
    float rank;
    int left;
    int32_t merged;
    size_t size; /* of both; it no longer fits once either has been merged with another */
} candidate;

struct tokenizer_workspace {
    char *replaced, *spelt;
    symbol *symbols;
    candidate *heap;
    int32_t *ids;
    int heap_size, id_count;
    const tokenizer *t;
    unsigned flags;
};

tokenizer_workspace *tokenizer_workspace_open(size_t max_bytes, arena *memory, pirun_error *err)
{
    /* A merge takes one candidate from the heap and adds two at most. */
    tokenizer_workspace w = {.replaced = arena_alloc(memory, max_bytes, UTF8_MAX_BYTES, err),
                             .spelt = arena_alloc(memory, max_bytes, BYTE_SPELLING_MAX, err),
                             .symbols = arena_alloc(memory, max_bytes, sizeof(symbol), err),
                             .heap = arena_alloc(memory, max_bytes, 2 * sizeof(candidate), err),
                             .ids = arena_alloc(memory, max_bytes, UTF8_MAX_BYTES * sizeof(int32_t), err)};
    return w.replaced && w.spelt && w.symbols && w.heap && w.ids ? arena_copy(memory, &w, 1, sizeof w, err) : NULL;
}

static bool goes_first(const candidate *a, const candidate *b)
{
    return a->rank != b->rank ? a->rank < b->rank : a->left < b->left;
}

static void heap_push(tokenizer_workspace *w, candidate item)
{
    int at = w->heap_size++;
    for (; at > 0 && goes_first(&item, &w->heap[(at - 1) / 2]); at = (at - 1) / 2)
        w->heap[at] = w->heap[(at - 1) / 2];
    w->heap[at] = item;
}

static candidate heap_pop(tokenizer_workspace *w)
{
    candidate first = w->heap[0], last = w->heap[--w->heap_size];
    int at = 0;
    for (int child = 1; child < w->heap_size; at = child, child = 2 * at + 1) {
        child += child + 1 < w->heap_size && goes_first(&w->heap[child + 1], &w->heap[child]);
        if (!goes_first(&w->heap[child], &last))
            break;
        w->heap[at] = w->heap[child];
    }
    w->heap[at] = last;
    return first;
}

/* Queues the merge of a symbol with the one after it, if there is such a merge. */
static void consider(tokenizer_workspace *w, int index)
{
    if (index < 0 || w->symbols[index].after < 0)
        return;
    const symbol *left = &w->symbols[index], *right = &w->symbols[left->after];
    bytes both = {left->spelling.data, left->spelling.size + right->spelling.size};
    piece *merged = piece_find(&w->t->pieces, both);
    if (!merged)
        return;
    float rank = w->t->rules ? (float)*tokenizer_rule(w->t, merged, left->spelling.size) : merged->rank;
    if (!w->t->rules || rank > 0)
        heap_push(w, (candidate){rank, index, merged->id, both.size});
}

static void merge(tokenizer_workspace *w, candidate pair)
{
    symbol *left = &w->symbols[pair.left];
    if (left->spelling.size == 0 || left->after < 0)
        return;
    symbol *right = &w->symbols[left->after];
    if (left->spelling.size + right->spelling.size != pair.size)
        return;
    *left = (symbol){{left->spelling.data, pair.size}, pair.merged, left->before, right->after};
    right->spelling.size = 0;
    if (left->after >= 0)
        w->symbols[left->after].before = pair.left;
    consider(w, left->before);
    consider(w, pair.left);
}

static size_t character_size(bytes source, size_t at)
{
    uint32_t code_point;
    size_t size = utf8_decode(source.data + at, source.size - at, &code_point);
    return MAX(size, 1);
}

static bool emit_bytes(tokenizer_workspace *w, bytes character)
{
    for (size_t i = 0; i < character.size; i++) {
        w->ids[w->id_count + (int)i] = w->t->byte_ids[(unsigned char)character.data[i]];
        if (w->ids[w->id_count + (int)i] == NO_TOKEN)
            return false;
    }
    w->id_count += (int)character.size;
    return true;
}

static void encode_by_merging(tokenizer_workspace *w, bytes source)
{
    int count = 0;
    for (size_t at = 0; at < source.size; count++) {
        bytes character = {source.data + at, character_size(source, at)};
        const piece *known = piece_find(&w->t->pieces, character);
        at += character.size;
        w->symbols[count] =
            (symbol){character, known ? known->id : NO_TOKEN, count - 1, at < source.size ? count + 1 : -1};
    }
    for (int i = 0; i < count; i++)
        consider(w, i);
    while (w->heap_size > 0)
        merge(w, heap_pop(w));
    bool after_unknown = false;
    for (int i = count > 0 ? 0 : -1; i >= 0; i = w->symbols[i].after) {
        const symbol *s = &w->symbols[i];
        bool unknown = s->id == NO_TOKEN && !emit_bytes(w, s->spelling);
        if (s->id != NO_TOKEN || (unknown && !(after_unknown && w->t->fuse_unknown)))
            w->ids[w->id_count++] = unknown ? w->t->unknown : s->id;
        after_unknown = unknown;
    }
}

typedef void encoder_fn(tokenizer_workspace *w, bytes source);

/* Without an unknown token, a byte that the vocabulary lacks is dropped. */
static void encode_word(tokenizer_workspace *w, bytes word)
{
    size_t size = 0;
    for (size_t i = 0; i < word.size; i++) {
        bytes letter = {w->spelt + size, byte_level_spell((unsigned char)word.data[i], w->spelt + size)};
        if (w->t->unknown != NO_TOKEN || piece_find(&w->t->pieces, letter))
            size += letter.size;
    }
    encode_by_merging(w, (bytes){w->spelt, size});
}

static void encode_in_parts(tokenizer_workspace *w, bytes source, size_t (*first_part)(bytes), encoder_fn *encode_part)
{
    while (source.size > 0) {
        size_t size = first_part(source);
        encode_part(w, (bytes){source.data, size});
        source = (bytes){source.data + size, source.size - size};
    }
}

static void encode_words(tokenizer_workspace *w, bytes source)
{
    encode_in_parts(w, source, byte_level_word, encode_word);
}

static void encode_plain_text(tokenizer_workspace *w, bytes source)
{
    if (!w->t->byte_level)
        encode_by_merging(w, source);
    else if (w->t->splits_digits && !(w->flags & ENCODE_JOINED_DIGITS))
        encode_in_parts(w, source, byte_level_until_digit, encode_words);
    else
        encode_words(w, source);
}

static void encode_around(tokenizer_workspace *w, const piece_map *literals, bytes source, encoder_fn *encode_between)
{
    size_t done = 0;
    for (size_t at = 0; at < source.size;) {
        const piece *found = piece_find_longest_prefix(literals, (bytes){source.data + at, source.size - at});
        if (found && (w->flags & ENCODE_SPECIAL_TOKENS || !found->special)) {
            encode_between(w, (bytes){source.data + done, at - done});
            w->ids[w->id_count++] = found->id;
            at = done = at + found->length;
        } else {
            at += character_size(source, at);
        }
    }
    encode_between(w, (bytes){source.data + done, source.size - done});
}

static void encode_with_spaces_replaced(tokenizer_workspace *w, bytes source)
{
    encode_around(w, &w->t->literals, tokenizer_replace_spaces(w->t, source, w->replaced), encode_plain_text);
}

const int32_t *tokenizer_encode(const tokenizer *t, bytes source, unsigned flags, tokenizer_workspace *workspace,
                                int *count)
{
    workspace->t = t;
    workspace->flags = flags;
    workspace->id_count = 0;
    encode_around(workspace, &t->raw_literals, source, encode_with_spaces_replaced);
    *count = workspace->id_count;
    return workspace->ids;
}
