/* The layout of the Hugging Face cache, which other programs fill and read too:
 *
 *     models--OWNER--NAME/refs/REVISION              a file that holds a commit
 *                         snapshots/COMMIT/PATH      the repository's files, usually as links into blobs/
 */
#pragma once

#include "huggingface/hub_name.h"

/* $HF_HOME, else huggingface/ in the user's cache folder; empty if there is no home. */
text hub_home(void);

/* $HF_HUB_CACHE, else hub/ in hub_home(); empty if there is no home. */
text hub_cache_folder(void);

/* The folder that holds refs/, snapshots/ and blobs/, whether or not it exists; empty if there is no home. */
text hub_repository_folder(const char *repository);

/* Where the cache has a name's revision. Each field is empty if it lacks that revision. */
typedef struct {
    text commit;
    text snapshot;  /* the commit's folder, which may hold only some of its files */
    text subfolder; /* of the name, now that the cache has shown where the revision ends */
    text folder;    /* the subfolder within the snapshot, whether or not it exists */
} hub_cache_entry;

hub_cache_entry hub_cache_find(const hub_name *name);
