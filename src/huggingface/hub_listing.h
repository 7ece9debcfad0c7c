/* The list of a commit's files, and which of them inference needs. Optimiser states and earlier checkpoints are often
 * most of a repository's size. */
#pragma once

#include "base/file.h"

enum { LISTING_MAX_BYTES = 32 << 20 };

typedef struct {
    const char *commit;
    const char **files; /* plain relative paths, safe to create under a folder */
    int count;
} listing;

/* `reply` is the JSON of /api/models/REPOSITORY/revision/REVISION. */
bool listing_parse(bytes reply, arena *memory, listing *all, pirun_error *err);

/* Appends a file, whose name must outlive the listing. An unsafe name is an error. */
bool listing_add(listing *to, const char *name, arena *memory, pirun_error *err);

/* Chooses the files of the checkpoint, tokenizer or backbone in `subfolder`. It is an error if there is none. */
bool listing_select(const listing *all, const char *subfolder, pirun_fetch_kind kind, arena *memory, listing *needed,
                    pirun_error *err);
