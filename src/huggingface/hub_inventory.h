/* Whether the cache has all of a checkpoint, told without a request.
 *
 * A snapshot's folder cannot show what it lacks, so that takes the commit's list of files, which never changes.
 * huggingface_hub keeps one in trees/COMMIT.json when it downloads a snapshot, and pirun keeps its own beside that. */
#pragma once

#include "huggingface/hub_listing.h"
#include "huggingface/hub_name.h"

typedef enum {
    CACHED_NOT,        /* the revision is absent, or lacks a file that is needed */
    CACHED_UNVERIFIED, /* it has weights, but no list of files to check the rest against */
    CACHED_WHOLE,
} cached_state;

/* With CACHED_NOT, `err` says what is missing. */
cached_state inventory_check(const hub_name *name, pirun_fetch_kind kind, pirun_error *err);

/* Another commit of which the cache has all that `name` needs; empty if there is none. */
text inventory_other_commit(const hub_name *name, pirun_fetch_kind kind);

/* Keeps a commit's list of files. A failure, as in a read-only cache, only costs a request next time. */
void inventory_record(const char *repository, const listing *all);
