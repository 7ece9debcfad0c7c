/* Byte-pair encoding, from a SentencePiece model or a Hugging Face tokenizer.json, which may be byte-level. */
#pragma once

#include "base/file.h"

typedef struct tokenizer tokenizer;

/* The content decides which format it is. The result is immutable, and lives as long as the arena. */
const tokenizer *tokenizer_parse(bytes source, arena *memory, pirun_error *err);
const tokenizer *tokenizer_read(const char *path, arena *memory, pirun_error *err);

/* One more than the largest id. */
int tokenizer_size(const tokenizer *t);

/* The same without the added tokens that follow the vocabulary proper. Only their literal text yields those. */
int tokenizer_size_without_added(const tokenizer *t);

/* The text of an added token, for messages; empty for any other id. */
bytes tokenizer_added_spelling(const tokenizer *t, int32_t id);

/* The file's setting by which it frames a prompt otherwise than these say; NULL if there is none. */
const char *tokenizer_other_framing(const tokenizer *t, bool starts_with_bos, bool truncates_left);

/* The id that starts a prompt, or -1 if it has none. */
int32_t tokenizer_bos(const tokenizer *t);

/* One caller's room to encode texts of up to `max_bytes`. */
typedef struct tokenizer_workspace tokenizer_workspace;

tokenizer_workspace *tokenizer_workspace_open(size_t max_bytes, arena *memory, pirun_error *err);

enum {
    ENCODE_SPECIAL_TOKENS = 1, /* a literal "<eos>" or the like becomes that token; else it is spelt out */
    ENCODE_JOINED_DIGITS = 2   /* the file's rule that each digit stands alone is ignored, as transformers 5.5 does */
};

/* Encodes valid UTF-8 that fits the workspace, without BOS, and allocates nothing. The ids hold until the workspace is
 * next used. */
const int32_t *tokenizer_encode(const tokenizer *t, bytes source, unsigned flags, tokenizer_workspace *workspace,
                                int *count);
