/* Bytes that grow. A zeroed struct is empty. A lack of memory is remembered, so a writer checks once at the end. */
#pragma once

#include "base/file.h"

typedef struct {
    char *data;
    size_t size, capacity;
    bool failed;
} buffer;

/* Makes room for `extra` more bytes. */
bool buffer_reserve(buffer *b, size_t extra);

void buffer_append(buffer *b, const void *data, size_t size);

/* Appends as much as a `text` holds. */
void buffer_print(buffer *b, const char *format, ...) PRINTF_LIKE(2);

void buffer_free(buffer *b);

static inline bytes buffer_bytes(const buffer *b)
{
    return (bytes){b->data ? b->data : "", b->size};
}
