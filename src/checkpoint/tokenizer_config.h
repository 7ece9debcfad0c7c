/* The tokenizer_config.json beside a tokenizer that training used. */
#pragma once

#include "checkpoint/reader.h"

/* Takes the side at which it truncates, and refuses settings that the recipe cannot express. */
bool tokenizer_config_read(reader *r);
