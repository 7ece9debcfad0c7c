/* Which files may hold statistics. The search on disk and the Hub's downloader must agree on it. */
#pragma once

#include "base/text.h"

static inline bool is_named_as_statistics(const char *name)
{
    return text_ends_with(name, "stats.json") || text_ends_with(name, "statistics.json") ||
           (strstr(name, "norm_stats") && text_ends_with(name, ".json")) ||
           text_ends_with(name, "normalizer_processor.safetensors");
}
