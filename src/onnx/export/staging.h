/* An export's two files replace an earlier export in one step, or not at all.
 *
 * The data file is named after its content, MODEL.onnx.HASH.data, so the old one stays valid until the model is renamed
 * into place. Until then both files have no name, or where the system lacks that, one like MODEL.onnx.RANDOM.partial,
 * which the next export removes.
 */
#pragma once

#include "base/file.h"

typedef struct {
    FILE *stream;   /* NULL if it was never opened */
    text temporary; /* its name, or the one that it will briefly have */
    bool named;
} staged_file;

/* Start with only `path` set, and end with staging_close. */
typedef struct {
    const char *path;
    staged_file model, data;
    text data_path;
} staging;

/* Makes the folder, checks that it has room for `size` bytes, and opens the files. */
bool staging_open(staging *s, size_t size, bool with_data, pirun_error *err);

bool staging_write(const staging *s, const staged_file *file, const void *data, size_t size, pirun_error *err);

/* Sets `data_path`. */
void staging_name_data(staging *s, uint64_t hash);

/* Waits for the disk, so that staging_commit has only the renames left to do. */
bool staging_flush(staging *s, pirun_error *err);

bool staging_commit(staging *s, pirun_error *err);

/* Discards whatever was not committed. */
void staging_close(staging *s);
