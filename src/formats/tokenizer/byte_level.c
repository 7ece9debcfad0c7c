#include "formats/tokenizer/byte_level.h"

#include "base/numbers.h"
#include "base/utf8.h"

#include <utf8proc.h>

typedef enum { LETTER, NUMBER, WHITE_SPACE, OTHER } character_class;

typedef struct {
    character_class kind;
    size_t size;
} character;

static character_class class_of(uint32_t code_point)
{
    if ((code_point >= '\t' && code_point <= '\r') || code_point == 0x85) /* controls that count as white space */
        return WHITE_SPACE;
    switch (utf8proc_category((utf8proc_int32_t)code_point)) {
    case UTF8PROC_CATEGORY_LU:
    case UTF8PROC_CATEGORY_LL:
    case UTF8PROC_CATEGORY_LT:
    case UTF8PROC_CATEGORY_LM:
    case UTF8PROC_CATEGORY_LO: return LETTER;
    case UTF8PROC_CATEGORY_ND:
    case UTF8PROC_CATEGORY_NL:
    case UTF8PROC_CATEGORY_NO: return NUMBER;
    case UTF8PROC_CATEGORY_ZS:
    case UTF8PROC_CATEGORY_ZL:
    case UTF8PROC_CATEGORY_ZP: return WHITE_SPACE;
    default: return OTHER;
    }
}

static character character_at(bytes source, size_t at)
{
    uint32_t code_point = 0;
    size_t size = utf8_decode(source.data + at, source.size - at, &code_point);
    return (character){class_of(code_point), MAX(size, 1)};
}

/* 0 unless the text starts with one. */
static size_t contraction_size(bytes source)
{
    static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (int i = 0; i < COUNT_OF(contractions); i++) {
        size_t size = strlen(contractions[i]);
        if (size <= source.size && memcmp(source.data, contractions[i], size) == 0)
            return size;
    }
    return 0;
}

/* A word is a contraction, or a run of one class of characters with the space before it. A run of white space leaves
 * its last character to what follows. */
size_t byte_level_word(bytes source)
{
    size_t contraction = contraction_size(source);
    if (contraction > 0)
        return contraction;
    size_t end = source.data[0] == ' ' && source.size > 1 ? 1 : 0;
    character_class kind = character_at(source, end).kind;
    size_t last = 0;
    while (end < source.size && character_at(source, end).kind == kind) {
        last = end;
        end += character_at(source, end).size;
    }
    return kind == WHITE_SPACE && end < source.size && last > 0 ? last : end;
}

size_t byte_level_until_digit(bytes source)
{
    size_t end = 0;
    while (end < source.size && character_at(source, end).kind != NUMBER)
        end += character_at(source, end).size;
    return end > 0 ? end : character_at(source, 0).size;
}

/* A printable byte of Latin-1 stands for itself. The others follow one another from U+0100 on. */
static int stand_in(unsigned char byte)
{
    enum { LOW_CONTROLS = 33, HIGH_CONTROLS = 34, SOFT_HYPHEN = 173 };
    if (byte < LOW_CONTROLS)
        return 0x100 + byte;
    if (byte >= 127 && byte < 127 + HIGH_CONTROLS)
        return 0x100 + LOW_CONTROLS + byte - 127;
    return byte == SOFT_HYPHEN ? 0x100 + LOW_CONTROLS + HIGH_CONTROLS : byte;
}

size_t byte_level_spell(unsigned char byte, char into[BYTE_SPELLING_MAX])
{
    return (size_t)utf8proc_encode_char(stand_in(byte), (utf8proc_uint8_t *)into);
}
