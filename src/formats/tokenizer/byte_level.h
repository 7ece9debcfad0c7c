/* GPT-2's way from text to the strings that are merged, which SmolVLM has too. */
#pragma once

#include "base/file.h"

enum { BYTE_SPELLING_MAX = 2 };

/* The length of the first word of valid UTF-8 that is not empty. */
size_t byte_level_word(bytes source);

/* The length of its first digit, or else of all that comes before that. */
size_t byte_level_until_digit(bytes source);

/* Writes the character that stands for a byte, in UTF-8, and returns its length. */
size_t byte_level_spell(unsigned char byte, char into[BYTE_SPELLING_MAX]);
