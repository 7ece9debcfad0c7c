/* Downloads from the Hugging Face Hub into the cache that huggingface_hub uses too. It reports to the console. */
#pragma once

#include "huggingface/hub_name.h"

/* What to do when a branch's newest commit cannot be had, but the cache has an earlier one. */
typedef enum { HUB_NO_FALLBACK, HUB_FALL_BACK_TO_CACHE } hub_fallback;

/* On success, hub_cache_find gives the folder. */
bool hub_download(const hub_name *name, pirun_fetch_kind kind, hub_fallback fallback, pirun_error *err);

/* For pirun_options_set_fetcher; `user` is not used. It falls back to the cache. */
pirun_fetch_fn hub_fetch;
