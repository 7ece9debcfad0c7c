#include "request/buffer.h"

#include "base/numbers.h"

#include <stdarg.h>
#include <stdlib.h>

bool buffer_reserve(buffer *b, size_t extra)
{
    if (b->failed || extra <= b->capacity - b->size)
        return !b->failed;
    size_t capacity = MAX(b->size + extra, MAX(2 * b->capacity, KIB));
    char *larger = extra < SIZE_MAX / 4 ? realloc(b->data, capacity) : NULL;
    b->failed = !larger;
    if (larger)
        *b = (buffer){larger, b->size, capacity};
    return larger;
}

void buffer_append(buffer *b, const void *data, size_t size)
{
    if (size > 0 && buffer_reserve(b, size)) {
        memcpy(b->data + b->size, data, size);
        b->size += size;
    }
}

void buffer_print(buffer *b, const char *format, ...)
{
    text line;
    va_list args;
    va_start(args, format);
    vsnprintf(line.s, sizeof line.s, format, args);
    va_end(args);
    buffer_append(b, line.s, strlen(line.s));
}

void buffer_free(buffer *b)
{
    free(b->data);
    *b = (buffer){0};
}
