/* What the two readers fill, and the encoder uses. */
#pragma once

#include "formats/tokenizer.h"

enum { TOKENIZER_MAX_PIECES = 1 << 20, TOKENIZER_MAX_PIECE_BYTES = 255, UTF8_MAX_BYTES = 4, NO_TOKEN = -1 };

#define SPACE_MARK "\xE2\x96\x81" /* U+2581, which stands for a space */

typedef struct {
    const char *spelling;
    int32_t id;
    float rank;    /* where merges go by spelling: the lowest is made first */
    int32_t rules; /* where they go by rule: the first that makes this piece, or 0 */
    uint8_t length;
    bool special;
} piece;

/* Pieces by spelling. */
typedef struct {
    piece *slots;
    size_t mask;
    uint64_t seed;        /* random, so that no file can make every spelling collide */
    uint8_t longest[256]; /* by first byte */
} piece_map;

/* One way to make a piece from two. Its place among the rules, which count from 1, is its rank. */
typedef struct {
    int32_t next; /* for the same piece, or 0 */
    uint8_t left_length;
} merge_rule;

/* What a file's post-processor puts around a text. */
typedef enum { FRAMING_BOS, FRAMING_NONE, FRAMING_OTHER } framing;

struct tokenizer {
    piece_map pieces;
    piece_map raw_literals;         /* taken whole from the text as given */
    piece_map literals;             /* taken whole once its spaces are replaced */
    merge_rule *rules;              /* NULL if any two neighbours that spell a piece may merge */
    char space[UTF8_MAX_BYTES + 1]; /* the character that replaces one */
    int32_t byte_ids[256];          /* for characters that have no piece */
    int32_t unknown, bos;
    bool fuse_unknown;
    bool byte_level;    /* the text is cut into words, whose bytes are spelt in an alphabet of 256 characters */
    bool splits_digits; /* before that */
    framing framing;
    bool truncates_left;
    int size, added_from; /* ids from `added_from` on are only in a tokenizer.json's added_tokens */
};

bool piece_map_open(piece_map *map, size_t capacity, arena *memory, pirun_error *err);
piece *piece_find(const piece_map *map, bytes spelling);
const piece *piece_find_longest_prefix(const piece_map *map, bytes source);

/* Adds a copy of `spelling` with the id, rank and flag of `value`, in place of an equal one, and counts its id. */
bool tokenizer_add(tokenizer *t, piece_map *map, bytes spelling, piece value, arena *memory, pirun_error *err);

/* The link that holds the rank of the rule that makes `merged` from a left part of this length, or else holds 0. */
int32_t *tokenizer_rule(const tokenizer *t, piece *merged, size_t left_length);

/* Notes the id of a piece spelt like "<0x0A>", and ignores any other. */
void tokenizer_note_byte(tokenizer *t, bytes spelling, int32_t id);

/* `into` has room for UTF8_MAX_BYTES times the source. */
bytes tokenizer_replace_spaces(const tokenizer *t, bytes source, char *into);

static inline bytes bytes_of(const char *string)
{
    return (bytes){string, strlen(string)};
}

#define fail_unimplemented(err, format, ...)                                                                           \
    fail(err, PIRUN_UNSUPPORTED, "it uses " format ", which pirun lacks; give the tokenizer of the policy's backbone", \
         __VA_ARGS__)

bool tokenizer_from_sentencepiece(tokenizer *t, bytes source, arena *memory, pirun_error *err);
bool tokenizer_from_json(tokenizer *t, bytes source, arena *memory, pirun_error *err);
