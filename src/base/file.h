/* Files and folders. Errors name the path. */
#pragma once

#include "base/arena.h"
#include "base/text.h"

#include <stdio.h>

typedef struct {
    const char *data; /* followed by a NUL when it comes from file_read */
    size_t size;
} bytes;

text path_join(const char *folder, const char *name);
text path_parent(const char *path);
const char *path_name(const char *path);

/* PATH.TAG.partial. The tag is 16 random hexadecimal digits, since containers on one disk share process ids. */
text path_temporary(const char *path);

/* Whether a path that a file supplied stays inside the folder that it is relative to. */
bool path_stays_inside(const char *relative);

bool is_file(const char *path);
bool is_folder(const char *path);
bool is_onnx_model(const char *path); /* by its name, so it need not exist */
bool folder_has(const char *folder, const char *file);

/* Lists a folder's entries in sorted order, without hidden ones, ending with NULL. An absent folder has none. */
const char **folder_list(const char *folder, arena *memory, pirun_error *err);

/* On failure errno has the cause. */
bool folder_create(const char *path, pirun_error *err);

/* An open regular file. It is refused if it is only a Git LFS pointer. */
typedef struct {
    const char *path;
    int descriptor;
    size_t size;
    int64_t modified;
    uint64_t identity; /* from its inode, size and times */
} input_file;

bool file_open(const char *path, input_file *file, pirun_error *err);
bool file_read_at(const input_file *file, size_t offset, size_t size, void *into, pirun_error *err);
bool file_check_unchanged(const input_file *file, pirun_error *err);

/* Both are 0 if they are unknown. */
typedef struct {
    uint64_t content;  /* of some bytes from each part, and so the same for every copy */
    uint64_t identity; /* of those and the file's identity, and so different whenever any byte may be */
} sample_hashes;

/* Adds bytes to both, or another pair to each. What is unknown stays so. */
sample_hashes hashes_with_bytes(sample_hashes hashes, const void *data, size_t size);
sample_hashes hashes_joined(sample_hashes a, sample_hashes b);

/* For a range of a file. The identity needs the samples too, as read-only images repeat inodes and times. */
sample_hashes file_hashes(const input_file *file, size_t offset, size_t size);

void file_close(input_file *file);

/* Opens a file that closes with the arena. */
const input_file *file_open_in(arena *memory, const char *path, pirun_error *err);

/* Reads a whole file of at most `limit` bytes. */
bool file_read(const char *path, size_t limit, arena *memory, bytes *content, pirun_error *err);

/* A file that appears whole or not at all. Write to `stream`, then commit or discard. */
typedef struct {
    FILE *stream;
    text path, temporary;
} output_file;

bool output_open(const char *path, output_file *file, pirun_error *err);
bool output_commit(output_file *file, pirun_error *err);
void output_discard(output_file *file);

bool file_write(const char *path, const void *data, size_t size, pirun_error *err);
