/* SentencePiece's .model file: a protocol buffer with the pieces in the order of their ids, and two sets of settings.
 */
#include "base/dtype.h"
#include "formats/protobuf.h"
#include "formats/tokenizer/vocabulary.h"

#include <math.h>

enum { MODEL_PIECE = 1, MODEL_TRAINER = 2, MODEL_NORMALIZER = 3 };
enum { PIECE_SPELLING = 1, PIECE_SCORE = 2, PIECE_TYPE = 3 };
enum { TRAINER_MODEL_TYPE = 3, TRAINER_SPACE_AS_SUFFIX = 24 };
enum { NORMALIZER_NAME = 1, NORMALIZER_MAP, NORMALIZER_DUMMY_PREFIX, NORMALIZER_TRIM, NORMALIZER_ESCAPE };
enum { TYPE_NORMAL = 1, TYPE_UNKNOWN, TYPE_CONTROL, TYPE_USER_DEFINED, TYPE_UNUSED, TYPE_BYTE };
enum { UNIGRAM = 1, BPE = 2 };

static bool check_used_up(bytes message, pirun_error *err)
{
    return message.size == 0 ||
           fail(err, PIRUN_BAD_FILE, "the SentencePiece model is damaged or cut off; copy or download it again");
}

static bool check_settings(bytes trainer, bytes normalizer, pirun_error *err)
{
    if (trainer.size == 0 || normalizer.size == 0)
        return fail(err, PIRUN_BAD_FILE, "the SentencePiece model has no settings, so it is cut off; copy it again");
    uint64_t type = wire_field_or(trainer, TRAINER_MODEL_TYPE, UNIGRAM).value;
    bytes name = wire_field_or(normalizer, NORMALIZER_NAME, 0).content;
    if (type != BPE)
        return fail_unimplemented(err, "a %s model", type == UNIGRAM ? "Unigram" : "word or character");
    if (wire_field_or(normalizer, NORMALIZER_MAP, 0).content.size > 0)
        return fail_unimplemented(err, "the normalizer %.*s", (int)(name.size < 80 ? name.size : 80), name.data);
    const char *setting = wire_field_or(normalizer, NORMALIZER_DUMMY_PREFIX, true).value ? "add_dummy_prefix"
                          : wire_field_or(normalizer, NORMALIZER_TRIM, true).value       ? "remove_extra_whitespaces"
                          : wire_field_or(trainer, TRAINER_SPACE_AS_SUFFIX, false).value ? "treat_whitespace_as_suffix"
                                                                                         : NULL;
    return !setting || fail_unimplemented(err, "%s", setting);
}

static uint64_t type_of(bytes entry)
{
    return wire_field_or(entry, PIECE_TYPE, TYPE_NORMAL).value;
}

static bool add_piece(tokenizer *t, bytes entry, int32_t id, arena *memory, pirun_error *err)
{
    bytes spelling = wire_field_or(entry, PIECE_SPELLING, 0).content,
          score = wire_field_or(entry, PIECE_SCORE, 0).content;
    piece value = {.id = id, .rank = score.size == 4 ? -dtype_load(DTYPE_F32, score.data, 0) : 0};
    uint64_t type = type_of(entry);
    if (isnan(value.rank) || type < TYPE_NORMAL || type > TYPE_BYTE)
        return fail(err, PIRUN_BAD_FILE, "piece %d is damaged; copy or download the file again", id);
    t->size = id + 1;
    if (type == TYPE_BYTE)
        tokenizer_note_byte(t, spelling, id);
    if (type == TYPE_UNKNOWN)
        t->unknown = id;
    if (type == TYPE_BYTE || type == TYPE_UNUSED)
        return true;
    value.special = type == TYPE_UNKNOWN || type == TYPE_CONTROL;
    piece_map *map = value.special ? &t->raw_literals : type == TYPE_USER_DEFINED ? &t->literals : &t->pieces;
    return tokenizer_add(t, map, spelling, value, memory, err);
}

/* SentencePiece merges into an unused piece and later splits it again. One that no merge can reach is harmless. */
static bool check_unreachable(const tokenizer *t, bytes spelling, pirun_error *err)
{
    for (size_t cut = 1; cut < spelling.size && cut <= TOKENIZER_MAX_PIECE_BYTES; cut++)
        if (piece_find(&t->pieces, (bytes){spelling.data, cut}) &&
            piece_find(&t->pieces, (bytes){spelling.data + cut, spelling.size - cut}))
            return fail_unimplemented(err, "%s", "a restricted vocabulary (UNUSED pieces)");
    return true;
}

static bool open_maps(tokenizer *t, bytes source, arena *memory, pirun_error *err)
{
    size_t count = 0, special = 0, user_defined = 0;
    for (wire_field f, inner; wire_next(&source, &f);) {
        bytes content = f.content;
        while (f.number <= MODEL_NORMALIZER && wire_next(&content, &inner))
            continue;
        if (f.number <= MODEL_NORMALIZER && !check_used_up(content, err))
            return false;
        uint64_t type = f.number == MODEL_PIECE ? type_of(f.content) : 0;
        count += f.number == MODEL_PIECE;
        special += type == TYPE_UNKNOWN || type == TYPE_CONTROL;
        user_defined += type == TYPE_USER_DEFINED;
    }
    return check_used_up(source, err) && piece_map_open(&t->pieces, count, memory, err) &&
           piece_map_open(&t->raw_literals, special, memory, err) &&
           piece_map_open(&t->literals, user_defined, memory, err);
}

bool tokenizer_from_sentencepiece(tokenizer *t, bytes source, arena *memory, pirun_error *err)
{
    bytes normalizer = wire_field_or(source, MODEL_NORMALIZER, 0).content;
    if (!open_maps(t, source, memory, err) ||
        !check_settings(wire_field_or(source, MODEL_TRAINER, 0).content, normalizer, err))
        return false;
    if (wire_field_or(normalizer, NORMALIZER_ESCAPE, true).value)
        memcpy(t->space, SPACE_MARK, sizeof SPACE_MARK);
    t->fuse_unknown = true;
    wire_field f;
    for (bytes rest = source; wire_next(&rest, &f);)
        if (f.number == MODEL_PIECE && !add_piece(t, f.content, t->size, memory, err))
            return false;
    t->added_from = t->size;
    for (bytes rest = source; wire_next(&rest, &f);)
        if (f.number == MODEL_PIECE && type_of(f.content) == TYPE_UNUSED &&
            !check_unreachable(t, wire_field_or(f.content, PIECE_SPELLING, 0).content, err))
            return false;
    return true;
}
