/* Results kept between runs: tuning choices, built kernels and packed weights. Trouble here is only ever a warning. */
#pragma once

#include "base/file.h"
#include "base/log.h"

typedef struct {
    text folder; /* empty when there is nowhere to keep things */
    const logger *log;
    bool warned;
    size_t in_use; /* by this policy's own large entries, which must not evict each other */
} cache;

/* In `folder` if it is given, else in $PIRUN_CACHE_DIR, else in the user's cache folder. */
cache cache_at(const char *folder, const logger *log);

/* `kind` is any word without a dash. `key` must say everything that the entry depends on; the library's version is
 * added. A damaged entry is a miss. */
bool cache_read(cache *c, const char *kind, const char *key, arena *memory, bytes *content);
void cache_write(cache *c, const char *kind, const char *key, bytes content);

/* Where an entry is, for the kind "weights", which is too large to pass through memory. */
text cache_path(const cache *c, const char *kind, const char *key);

/* Opens such an entry for writing. Failures of this and of the commit are for cache_warn. */
bool cache_create(const cache *c, const char *kind, const char *key, output_file *file, pirun_error *err);
void cache_warn(cache *c, const pirun_error *err);

typedef struct {
    const char *path, *kind;
    size_t size;
    int64_t used;
} cache_entry;

/* Lists the entries, unfinished ones too, least recently used first. Other files in the folder are not ours, and are
 * left out. */
bool cache_list(const cache *c, arena *memory, cache_entry **entries, int *count, pirun_error *err);
