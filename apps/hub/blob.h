/* One file's content in the Hugging Face cache, where its checksum is its name. */
#pragma once

#include "hub/http.h"

typedef struct {
    const char *name;     /* in the repository */
    const char *address;  /* for http_request.path */
    const char *checksum; /* SHA-256 of a large file, or Git's SHA-1 of a small one, in hexadecimal */
    size_t size;
} blob;

/* Asks the Hub for the checksum and size. */
bool blob_describe(http_client *client, blob *b, http_reply *reply, arena *memory, pirun_error *err);

/* `root` is the repository's folder in the cache. */
text blob_path(const char *root, const blob *b);

/* The bytes that a download would still have to fetch. */
size_t blob_missing_bytes(const char *root, const blob *b);

/* Downloads what is missing. The blob appears only once its checksum holds; a broken download is kept, to resume. */
bool blob_fetch(http_client *client, const char *root, const blob *b, http_reply *reply, pirun_error *err);
