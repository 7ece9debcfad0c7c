/* The settings that transformers keeps beside a tokenizer. */
#pragma once

#include "checkpoint/reader.h"

/* Where training used the tokenizer that was found, refuses the settings that would have given it other ids. */
bool tokenizer_config_check(reader *r);
