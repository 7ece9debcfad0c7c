/* Byte-pair encoding, from a SentencePiece model or a Hugging Face tokenizer.json. */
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

/* The file's setting by which a prompt is not just BOS and the text, cut at its end; NULL if there is none. */
const char *tokenizer_unusual_framing(const tokenizer *t);

/* The id that starts a prompt. */
int32_t tokenizer_bos(const tokenizer *t);

/* One caller's room to encode texts of up to `max_bytes`. */
typedef struct tokenizer_workspace tokenizer_workspace;

tokenizer_workspace *tokenizer_workspace_open(size_t max_bytes, arena *memory, pirun_error *err);

/* Encodes valid UTF-8 that fits the workspace, without BOS, and allocates nothing. The ids hold until the workspace is
 * next used. With `special_tokens`, a literal "<eos>" or the like becomes that token; else it is spelt out. */
const int32_t *tokenizer_encode(const tokenizer *t, bytes source, bool special_tokens, tokenizer_workspace *workspace,
                                int *count);
