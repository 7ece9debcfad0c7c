/* What python/pirun/_library.py must lay out as C does, besides the structs of pirun.h. */
#pragma once

#include "request/answer.h"

/* A message, and what became of it. */
typedef struct {
    const char *message;
    size_t message_size;
    sender from_client;

    buffer reply; /* release its `data` with pirun_free, after a failure too */
    pirun_error error;
} exchange;
