/* The ways to name a checkpoint on the Hugging Face Hub:
 *
 *     owner/name[/subfolder][@revision]
 *     owner/name@revision/subfolder
 *     https://huggingface.co/owner/name[/tree/revision[/subfolder]]
 *     https://huggingface.co/owner/name/blob/revision[/subfolder]/file      also with resolve or raw for blob
 */
#pragma once

#include "base/text.h"

enum { HUB_MAX_PATH = 1000 }; /* bytes in a revision, or in a path within a repository */

/* No part of a parsed name can lead out of the cache. */
typedef struct {
    text repository; /* owner/name */
    text revision;   /* "main" unless one is given. It may still end in the subfolder; see hub_name_reading */
    text subfolder;  /* empty for the repository's root */
} hub_name;

/* Takes any of the forms above. The error says what is wrong with `model`. */
bool hub_name_read(const char *model, hub_name *name, pirun_error *err);

/* Whether `model` has one of the first two forms, which are those that a checkpoint's files use. */
bool hub_name_parse(const char *model, hub_name *name);

/* From the two strings that a pirun_fetch_fn gets. `location` is owner/name[/subfolder]. */
bool hub_name_from_parts(const char *location, const char *revision, hub_name *name, pirun_error *err);

/* owner/name[/subfolder] */
text hub_name_location(const hub_name *name);

/* A branch's name may have slashes, so only the Hub or the cache can tell whether "a/b" is a revision, or the subfolder
 * b at the revision a. This gives each possible reading, the longest revision first, and false after the last. */
bool hub_name_reading(const hub_name *name, int index, hub_name *reading);

/* Whether `model` starts with http:// or https://. */
bool hub_is_address(const char *model);

/* Whether `revision` is a whole commit hash. */
bool hub_is_commit(const char *revision);

/* Whether `path` is relative, is not too long, and has no empty, "." or ".." part. */
bool hub_is_plain_path(const char *path);
